"""Priors under the user's names and in the user's units."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from panelproof.errors import OptionError, did_you_mean
from panelproof.estimators.bayes.in_python.priors import (
    FOR_COEFFICIENTS,
    FOR_CORRELATIONS,
    FOR_SCALES,
    Prior,
    Priors,
    parse_prior,
)
from panelproof.estimators.bayes.in_python.scaling import Columns, Scaling
from panelproof.estimators.bayes.layout import Layout

_AT_MEANS = "with the other terms at their means"


class _Slot(NamedTuple):
    names: tuple[str, ...]  # its own, then those that it shares with others, from narrow to wide
    kinds: tuple[str, ...]
    default: Prior  # in standard units
    shift: float = 0.0
    unit: float = 1.0
    note: str = ""


def choose_priors(
    layout: Layout, scaling: Scaling, given: Mapping[str, str] | None
) -> tuple[Priors, pd.DataFrame]:
    """The priors in standard units, and a table of them in the user's."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise OptionError('priors= takes a dictionary, such as {"age": "normal(0, 0.1)"}.')
    defaults = scaling.default_priors()
    slots = _slots(layout, scaling, defaults)
    known = {_spelling(name): name for slot in slots for name in slot.names}
    for name in given:
        if _spelling(name) not in known:
            raise OptionError(
                f"priors= names {name!r}, which is no parameter. {did_you_mean(name, known.values())}"
            )
    texts = {known[_spelling(name)]: text for name, text in given.items()}
    chosen, rows = [], []
    for slot in slots:
        own = next((name for name in slot.names if name in texts), None)
        if own is None:
            shown, prior = slot.default.moved(slot.shift, slot.unit), slot.default
        else:
            shown = parse_prior(own, texts[own], slot.kinds)
            prior = shown.moved(-slot.shift / slot.unit, 1 / slot.unit)
        chosen.append(prior)
        rows.append((slot.names[0], str(shown), "default" if own is None else "user", slot.note))
    taken = iter(chosen)
    priors = Priors(
        tuple(next(taken) for _ in defaults.coef),
        tuple(tuple(next(taken) for _ in sds) for sds in defaults.sds),
        tuple(
            next(taken) if len(sds) > 1 else lkj
            for sds, lkj in zip(defaults.sds, defaults.correlations, strict=True)
        ),
        next(taken, None),
    )
    return priors, pd.DataFrame(rows, columns=["parameter", "prior", "source", "note"]).set_index("parameter")


def _spelling(name: object) -> str:
    return str(name).replace(" ", "").replace("(Intercept)", "Intercept")


def _note(columns: Columns, position: int) -> str:
    return _AT_MEANS if columns.intercepts[position] and not columns.intercepts.all() else ""


def _slots(layout: Layout, scaling: Scaling, defaults: Priors) -> list[_Slot]:
    model, fixed, slots = layout.model, scaling.fixed, []
    for at, (key, unit) in enumerate(zip(layout.keys, scaling.units(fixed), strict=True)):
        names = (model.column_name(key), model.term_name(key))
        shift = scaling.centre * fixed.intercepts[at]
        slots.append(_Slot(names, FOR_COEFFICIENTS, defaults.coef[at], shift, unit, _note(fixed, at)))
    for block, columns, sds in zip(layout.blocks, scaling.random, defaults.sds, strict=True):
        for at, unit in enumerate(scaling.units(columns)):
            names = (block.sd_name(at), f"sd({block.label})")
            slots.append(_Slot(names, FOR_SCALES, sds[at], 0.0, unit, _note(columns, at)))
    for block, columns, lkj in zip(layout.blocks, scaling.random, defaults.correlations, strict=True):
        if len(block.terms) > 1:
            names = (f"cor({', '.join(block.terms)} | {block.label})", f"cor({block.label})")
            slots.append(_Slot(names, FOR_CORRELATIONS, lkj, note=_note(columns, 0)))
    if defaults.dispersion:
        name = layout.dispersion_name()
        slots.append(_Slot((name,), FOR_SCALES, defaults.dispersion, 0.0, scaling.spread))
    return slots
