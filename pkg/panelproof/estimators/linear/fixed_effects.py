"""Estimated fixed effects, and the predictions that they identify."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.least_squares import least_squares
from panelproof.engines.python.sample import Groups, Sample
from panelproof.errors import listing, warn
from panelproof.estimators.common.checks import close
from panelproof.estimators.common.prediction import Rows, group_labels
from panelproof.estimators.linear.records import Values
from panelproof.results.verification import Check

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit


def compare_values(sample: Sample, in_r: Values, in_python: Values) -> list[Check]:
    """The engines may split the effects differently, so it is their sums that must agree."""
    codes = [sample.groups(grouping).codes for grouping in sample.model.fixed_effects]
    scale = np.std(in_r.fitted + in_r.residuals) + 1e-4 * np.abs(in_r.fitted)
    checks = [close("fitted values", in_r.fitted, in_python.fitted, scale)]
    if codes:
        r, python = (_add_up(values.effects, codes) for values in (in_r, in_python))
        checks.append(close("fixed effects", r, python, np.abs(r).max() + 1e-3 * in_r.fitted.std()))
    return checks


def _add_up(effects: list[np.ndarray], codes: list[np.ndarray]) -> np.ndarray:
    return np.sum([levels[at] for levels, at in zip(effects, codes, strict=True)], axis=0)


def _anchored(effects: list[np.ndarray]) -> list[np.ndarray]:
    """The same sums, with each effect after the first at zero in its first level."""
    return [
        effects[0] + sum(levels[0] for levels in effects[1:]),
        *(levels - levels[0] for levels in effects[1:]),
    ]


def _free_direction(groups: list[Groups]) -> list[np.ndarray]:
    """A generic change to the effects that moves no fitted value. Whatever it moves is not identified."""
    generator = np.random.default_rng(0)
    drawn = [generator.normal(size=effect.n) for effect in groups]
    recovered = Absorber(groups, None).remove(_add_up(drawn, [effect.codes for effect in groups])[:, None])
    return [levels - again[:, 0] for levels, again in zip(drawn, recovered, strict=True)]


def label_effects(sample: Sample, effects: list[np.ndarray]) -> dict[str, pd.Series]:
    groupings = sample.model.fixed_effects
    if not groupings:
        return {}
    free = _anchored(_free_direction([sample.groups(grouping) for grouping in groupings]))
    if loose := [g.label for g, levels in zip(groupings, free, strict=True) if np.abs(levels).max() > 1e-6]:
        warn(
            f"The effects of {listing(loose)} are not unique: some levels are nested or share no rows. "
            "Compare only levels that the data connect."
        )
    return {
        grouping.label: pd.Series(levels, index=group_labels(sample, grouping), name="effect")
        for grouping, levels in zip(groupings, _anchored(effects), strict=True)
    }


def identified_rows(fit: "LinearFit", rows: Rows) -> Rows:
    """The rows whose prediction is the same under every solution of the fit."""
    model, fitted = fit.model, Sample(fit.model, fit.used)
    groups = [fitted.groups(grouping) for grouping in model.fixed_effects]
    for by in model.fixed_effects:
        rows = rows.give_up(rows.groups[by] < 0, f"a level of {by.label} that has no estimated effect")
    if groups:
        moved = _add_up(_free_direction(groups), [rows.groups[by] for by in model.fixed_effects])
        rows = rows.give_up(np.abs(moved) > 1e-6, "fixed effects that the data do not connect")
    for key in fit.estimate.collinear:
        # A dropped column is harmless only where it is the same combination of the others as in the fit.
        old = fill_columns(fitted, [*fit.keys, key])
        solution = least_squares(old.copy("F"), groups, None, () in fit.keys)
        weights = np.append(np.zeros(len(fit.keys)), 1)
        weights[solution.kept] = -solution.coef
        departure = fill_columns(rows.sample, [*fit.keys, key]) @ weights
        if groups:
            absorbed = Absorber(groups, None).remove((old @ weights)[:, None])
            departure -= _add_up(absorbed, [rows.groups[by] for by in model.fixed_effects])[:, 0]
        broken = np.abs(departure) > 1e-5 * np.abs(old[:, -1]).max()
        cause = f"a value of {model.column_name(key)} that matters, though it has no estimate"
        rows = rows.give_up(broken, cause)
    return rows
