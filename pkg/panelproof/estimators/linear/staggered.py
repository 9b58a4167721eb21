"""Regressors that are a treatment which units start at different times."""

from collections.abc import Iterator

import numpy as np

from panelproof.engines.python.expressions import Evaluator
from panelproof.results.cautions import Caution
from panelproof.results.fit import Fit

_GLANCE = 1000  # rows, which rule out nearly every other regressor


def staggered_treatment(fit: Fit) -> Iterator[Caution]:
    model = fit.model
    if model.periods is None or model.unit_codes is None or not (model.fixed_effects or fit.effect_dummies):
        return
    evaluator, terms = Evaluator(model), []
    for name, key in zip(fit.coef.index, fit.keys, strict=True):
        levels = model.variables[key[0][0]].levels if len(key) == 1 else ()
        if levels is not None and len(levels) != 2:
            continue
        values = evaluator.values(key[0][0])
        if _is_binary(values[:_GLANCE][fit.used[:_GLANCE]]) and _is_binary(values := values[fit.used]):
            is_on = values == (1 if key[0][1] is None else key[0][1])
            if _is_staggered(is_on, model.unit_codes[fit.used], model.periods[fit.used]):
                terms.append(name)
    if terms:
        yield Caution(
            "Units start {terms} at different times and keep it, so fixed effects use treated units as controls. "
            "That biases the estimate if effects change over time; pp.did avoids it, and pp.bacon measures it.",
            tuple(terms),
        )


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _is_staggered(is_on: np.ndarray, units: np.ndarray, periods: np.ndarray) -> bool:
    """No unit switches off, and one has switched on at a time when another has yet to."""
    end = periods.max() + 1
    first_on, last_off = np.full(units.max() + 1, end), np.full(units.max() + 1, periods.min() - 1)
    np.minimum.at(first_on, units, np.where(is_on, periods, end))
    np.maximum.at(last_off, units, np.where(is_on, periods.min() - 1, periods))
    switches = (first_on < end) & (last_off >= periods.min())
    if not switches.any() or (last_off > first_on).any():
        return False
    return bool(first_on[switches].min() <= last_off[switches].max())
