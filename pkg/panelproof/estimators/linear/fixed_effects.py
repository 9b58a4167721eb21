"""Estimated fixed effects, and the predictions that they identify."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.least_squares import least_squares
from panelproof.engines.python.sample import Groups, Sample
from panelproof.engines.python.slopes import slope_of
from panelproof.errors import listing, warn
from panelproof.estimators.common.checks import close
from panelproof.estimators.common.prediction import Rows, group_labels
from panelproof.estimators.linear.records import Values
from panelproof.results.verification import Check

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit


def compare_values(sample: Sample, in_r: Values, in_python: Values) -> list[Check]:
    """The engines may split the effects differently, so it is their sums that must agree."""
    scale = np.std(in_r.fitted + in_r.residuals) + 1e-4 * np.abs(in_r.fitted)
    checks = [close("fitted values", in_r.fitted, in_python.fitted, scale)]
    if effects := sample.effects():
        r, python = (_on_sample(values.effects, effects) for values in (in_r, in_python))
        checks.append(close("fixed effects", r, python, np.abs(r).max() + 1e-3 * in_r.fitted.std()))
    return checks


def _on_sample(values: list[np.ndarray], effects: list[Groups]) -> np.ndarray:
    total = np.zeros(len(effects[0].codes))
    for levels, effect in zip(values, effects, strict=True):
        by = slope_of(effect)
        total += levels[effect.codes] * (1 if by is None else by)
    return total


def _on_rows(values: list[np.ndarray], rows: Rows) -> np.ndarray:
    terms = zip(values, rows.terms, strict=True)
    return np.sum([levels[rows.groups[by]] * columns[:, 0] for levels, (by, columns) in terms], axis=0)


def _anchored(values: list[np.ndarray], n_fixed: int) -> list[np.ndarray]:
    """The same sums, with each fixed effect after the first at zero in its first level."""
    if not n_fixed:
        return values
    later = values[1:n_fixed]
    first = values[0] + sum(levels[0] for levels in later)
    return [first, *(levels - levels[0] for levels in later), *values[n_fixed:]]


def _spread(effect: Groups) -> float:
    """How far a unit of this effect moves the fitted values."""
    by = slope_of(effect)
    return 1.0 if by is None else float(by.std() or abs(by[0]) or 1)


def _free_direction(effects: list[Groups]) -> list[np.ndarray]:
    """A generic change to the effects that moves no fitted value. Whatever it moves is not identified."""
    generator = np.random.default_rng(0)
    drawn = [generator.normal(size=effect.n) / _spread(effect) for effect in effects]
    recovered = Absorber(effects, None).remove(_on_sample(drawn, effects)[:, None])
    return [levels - again[:, 0] for levels, again in zip(drawn, recovered, strict=True)]


def label_effects(sample: Sample, values: list[np.ndarray]) -> dict[str, pd.Series]:
    model, effects = sample.model, sample.effects()
    if not effects:
        return {}
    labels, n_fixed = (
        [one.label for one in model.fixed_effects + model.varying_slopes],
        len(model.fixed_effects),
    )
    free = zip(labels, effects, _anchored(_free_direction(effects), n_fixed), strict=True)
    if loose := [label for label, effect, levels in free if np.abs(levels).max() * _spread(effect) > 1e-6]:
        cause = "some levels are nested or share no rows. Compare only levels that the data connect"
        if model.varying_slopes:
            cause = "other effects can take up a common slope, or a group has too few values. Compare only differences"
        warn(f"The effects of {listing(loose)} are not unique: {cause}.")
    found = zip(labels, model.absorbed_groupings(), _anchored(values, n_fixed), strict=True)
    return {
        label: pd.Series(levels, index=group_labels(sample, by), name="effect") for label, by, levels in found
    }


def identified_rows(fit: "LinearFit", rows: Rows) -> Rows:
    """The rows whose prediction is the same under every solution of the fit."""
    model, fitted = fit.model, Sample(fit.model, fit.used)
    groups = fitted.effects()
    for by in model.absorbed_groupings():
        rows = rows.give_up(rows.groups[by] < 0, f"a level of {by.label} that has no estimated effect")
    if groups:
        moved = _on_rows(_free_direction(groups), rows)
        cause = "effects or slopes that the data do not determine"
        rows = rows.give_up(
            np.abs(moved) > 1e-6,
            cause if model.varying_slopes else "fixed effects that the data do not connect",
        )
    for key in fit.estimate.collinear:
        # A dropped column is harmless only where it is the same combination of the others as in the fit.
        old = fill_columns(fitted, [*fit.keys, key])
        solution = least_squares(old.copy("F"), groups, None, () in fit.keys)
        weights = np.append(np.zeros(len(fit.keys)), 1)
        weights[solution.kept] = -solution.coef
        departure = fill_columns(rows.sample, [*fit.keys, key]) @ weights
        if groups:
            absorbed = Absorber(groups, None).remove((old @ weights)[:, None])
            departure -= _on_rows([levels[:, 0] for levels in absorbed], rows)
        broken = np.abs(departure) > 1e-5 * np.abs(old[:, -1]).max()
        cause = f"a value of {model.column_name(key)} that matters, though it has no estimate"
        rows = rows.give_up(broken, cause)
    return rows
