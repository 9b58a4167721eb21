"""From averages to their differences and ratios, and from those to the fields of a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from panelproof.effects.inputs import Setting
from panelproof.effects.records import Averaged
from panelproof.errors import EstimationError, listing, warn
from panelproof.estimators.common.fit import RegressionFit
from panelproof.formula.model import spell_level
from panelproof.results.derived import derived_fields
from panelproof.results.estimates import Estimates

RATIOS = ("ratio", "log_ratio")


def compare(averaged: Averaged, pairs: Sequence[tuple[int, int | None]], effect: str) -> Averaged:
    """The first of each pair against the second, if there is one."""
    matrix = np.zeros((len(pairs), len(averaged.identified)))
    for row, (first, second) in zip(matrix, pairs, strict=True):
        row[first] = 1
        if second is not None:
            row[second] = -1
    if effect not in RATIOS:
        return averaged.combined(matrix)
    values = np.where(averaged.identified, averaged.values, 1)
    if not (values > 0).all():
        raise EstimationError("A ratio needs means above zero, and some are not. Use effect='difference'.")
    logs = averaged.mapped(np.log(values), 1 / values).combined(matrix)
    return logs if effect == "log_ratio" else logs.mapped(np.exp(logs.values), np.exp(logs.values))


def needs_median(fit: RegressionFit, scale: str, effect: str) -> bool:
    """A ratio may have no posterior mean, and nor has exp(variance / 2) where there are few groups."""
    return effect == "ratio" or (fit.link == "log" and scale == "response" and bool(fit.random_keys))


def spelt(setting: Setting) -> str:
    return ", ".join(f"{name}={spell_level(value)}" for name, value in setting.items())


def within(name: str, setting: Setting) -> str:
    return f"{name} [{spelt(setting)}]" if setting else name


def result_fields(
    fit: Estimates,
    averaged: Averaged,
    names: Sequence[str],
    settings: Sequence[Setting],
    comparisons: Sequence[tuple[str, str]] = (),
    *,
    is_median: bool,
) -> dict[str, Any]:
    """Those of `Effects`, without the estimates that the fit does not determine."""
    kept: list[int] = np.flatnonzero(averaged.identified).tolist()
    lost = tuple(name for name, known in zip(names, averaged.identified, strict=True) if not known)
    cause = (
        f"The fit does not determine {listing(lost)}: that needs a term which it dropped as collinear, "
        "or a level which it never saw."
    )
    if not kept:
        raise EstimationError(f"{cause} A column that is constant within a fixed effect is the usual cause.")
    if lost:
        warn(f"{cause} It is left out.")
    values, jacobian, vcov, _ = averaged.take(np.array(kept))
    fields = derived_fields(fit, [names[at] for at in kept], values, jacobian, (vcov + vcov.T) / 2, is_median)
    return fields | {
        "collinear": lost,
        "grid": pd.DataFrame([settings[at] for at in kept], index=fields["coef"].index),
        "comparisons": tuple(comparisons[at] for at in kept) if comparisons else (),
    }
