"""Averages over a fit's rows, with their covariance, computed in Python and checked in R."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from panelproof.effects.absorbed import Absorbed
from panelproof.effects.in_python import Averager, absorbed_part, integrates
from panelproof.effects.in_r import averages_by_marginaleffects, averages_in_r, marginaleffects_serves
from panelproof.effects.incidental import Incidental, averaged_rows, is_corrected
from panelproof.effects.inputs import check_count
from panelproof.effects.records import Answer, Average, Averaged, Question
from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, LimitError, OptionError, check_choice, counted
from panelproof.estimators.common.checking import check_engine, run_checked
from panelproof.estimators.common.checks import close_estimates
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.common.prediction import Request, read_request
from panelproof.progress import showing_time
from panelproof.results.derived import delta_covariance
from panelproof.results.verification import Check, Provenance, Verification

MAX_CELLS = 10**8  # rows times averages, where there are absorbed effects
_TOLERANCE = 1e-5  # R's derivatives are numerical
_PACKAGE_TOLERANCE = 1e-3  # marginaleffects takes differences of differences


class Computed(NamedTuple):
    averaged: Averaged
    level_vcov: np.ndarray | None  # where the clusters hide the noise of a level: with them as a sample
    fields: dict[str, Any]  # of the result: how it was made and checked


_ValuesAndCovariance = tuple[np.ndarray, np.ndarray]


class _Found(NamedTuple):
    answer: Answer
    vcov: np.ndarray
    by_package: _ValuesAndCovariance | None = None


def read_options(fit: RegressionFit, scale: str, effects: str, verify: bool) -> tuple[str, str]:
    check_engine("python", verify)
    effects = check_choice("effects", effects, ("population", "zero", "fitted"))
    if effects != "population" and not fit.random_keys:
        raise OptionError("effects= concerns random effects, and this fit has none. Leave it out.")
    return check_choice("scale", scale, ("response", "link")), effects


def compute(
    fit: RegressionFit,
    averages: Sequence[Average],
    groups: np.ndarray,
    *,
    scale: str,
    effects: str,
    verify: bool,
    logged: bool = False,
    levels: bool = False,
) -> Computed:
    """`groups` is for each of `averaged_rows`, and -1 in a row to leave out.

    `levels` says that the averages are reported, and not only compared.
    """
    count = len(averages) * (int(groups.max()) + 1)
    check_count(count)
    if fit.model.absorbed_groupings() and count * fit.nobs > MAX_CELLS:
        raise LimitError(
            f"With fixed effects, rows times averages are limited to {MAX_CELLS:,}, and there are "
            f"{counted(count, 'average')}. Ask for fewer at once."
        )
    rows = read_request(fit, Request(population=not fit.model.absorbed_groupings() and effects != "fitted"))[
        0
    ]
    incidental = Incidental(fit, rows, logged) if is_corrected(fit, scale) else None
    everyone = Sample(fit.model, averaged_rows(fit, scale)) if incidental else rows.sample
    is_fitted, (outcome, weights) = fit.used[everyone.used], outcome_and_weights(everyone)
    weights, groups = weights * (groups >= 0), groups.clip(min=0)
    link = fit.link if scale == "response" else "identity"
    shares = weights / np.bincount(groups, weights)[groups]
    settled = np.bincount(groups, shares * outcome * ~is_fitted) if incidental else 0.0
    question = Question(tuple(averages), groups[is_fitted], shares[is_fitted], link, logged, effects, settled)
    absorbed = Absorbed(fit, rows, everyone) if fit.model.absorbed_groupings() else None
    keeps_spread = bool(levels and absorbed and absorbed.hides_noise)
    averager = Averager(fit, rows, question, keeps_spread, incidental)
    versions = dict(fit.provenance.versions)

    def covariance(answer: Answer) -> np.ndarray:
        if absorbed and incidental:
            return (
                absorbed.covariance(answer)
                + absorbed.hidden_covariance(answer)
                + incidental.allowance(answer)
            )
        if absorbed:
            return absorbed.covariance(answer)
        if integrates(fit, question) and fit.coef_draws is None:
            return delta_covariance(answer.gradient, fit.parameter_covariance)
        return delta_covariance(answer.gradient[:, : len(fit.keys)], fit.vcov.to_numpy())

    def in_python() -> _Found:
        answer = absorbed.profiled(averager.answer()) if absorbed else averager.answer()
        if absorbed and incidental:
            answer = incidental.corrected(answer, absorbed.information)
        if not (np.isfinite(answer.values).all() and np.isfinite(answer.gradient).all()):
            raise EstimationError("Some predictions are not finite. Choose values nearer the data with at=.")
        return _Found(answer, covariance(answer))

    def in_r() -> _Found:
        answer, used = averages_in_r(
            fit,
            rows,
            question,
            integrates=integrates(fit, question),
            absorbed=absorbed_part(fit, rows),
            information=absorbed.information if absorbed else None,
            correction=incidental.glm if incidental else None,
        )
        versions.update(used)
        if not marginaleffects_serves(fit, rows, question, integrates(fit, question)):
            return _Found(answer, covariance(answer))
        values, vcov, used = averages_by_marginaleffects(fit, rows, question)
        versions.update(used)
        return _Found(answer, covariance(answer), (values, vcov))

    def compare(r: _Found, python: _Found) -> list[Check]:
        kept, ours = averager.identified, (python.answer.values, python.vcov)
        checks = _compare("averages", (r.answer.values, r.vcov), ours, kept, _TOLERANCE)
        if r.by_package:
            checks += _compare("marginaleffects' averages", r.by_package, ours, kept, _PACKAGE_TOLERANCE)
        return checks

    checks = verify and fit.verification.ok
    is_quick = fit.nobs < 20_000 and not checks and fit.coef_draws is None
    with contextlib.nullcontext() if is_quick else showing_time("averaging"):
        checked = run_checked("python", checks, in_r=in_r, in_python=in_python, compare=compare)
    answer, vcov, _ = checked.answer
    level_vcov = None
    if absorbed and averager.spread is not None:
        spread = np.empty((everyone.n, count))
        spread[is_fitted] = averager.spread
        spread[~is_fitted] = shares[~is_fitted, None] * (outcome[~is_fitted, None] - answer.values)
        level_vcov = absorbed.covariance(answer, spread) + (incidental.allowance(answer) if incidental else 0)
    fields = {
        "verification": _with_the_fits(checked.verification, fit.verification),
        "provenance": Provenance("python", "the Python engine", versions),
        "scale": scale,
        "effects": effects,
        "n_averaged": int(np.count_nonzero(weights)),
    }
    averaged = Averaged(answer.values, answer.gradient[:, : len(fit.keys)], vcov, averager.identified)
    return Computed(averaged, level_vcov, fields)


def _compare(
    label: str,
    r: _ValuesAndCovariance,
    python: _ValuesAndCovariance,
    identified: np.ndarray,
    tolerance: float,
) -> list[Check]:
    kept = np.flatnonzero(identified)
    sides = [(values[kept], vcov[np.ix_(kept, kept)]) for values, vcov in (r, python)]
    names, noise = [f"average {at + 1}" for at in kept], 1e-3 * np.abs(sides[1][0])
    values, spread = close_estimates(names, sides[0], sides[1], (tolerance, tolerance), noise)
    return [values._replace(quantity=label), spread._replace(quantity=f"{label}' covariance")]


def _with_the_fits(own: Verification, of_fit: Verification) -> Verification:
    if not of_fit.ok:
        return of_fit
    return replace(own, checks=(*of_fit.checks, *own.checks)) if own.checks else own
