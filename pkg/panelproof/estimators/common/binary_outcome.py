"""A binary outcome that is stored as a category."""

from typing import Any

from panelproof.data.coding import encode
from panelproof.data.frames import column, kind_of, to_pandas
from panelproof.data.panel import Panel
from panelproof.errors import DataError, listing
from panelproof.formula.columns import event_condition, in_factor_order
from panelproof.formula.parser import parse
from panelproof.formula.spec import Spec, parse_formula, split_at
from panelproof.formula.syntax import Call, Name, spell
from panelproof.results.families import family_named


def with_binary_outcome(spec: Spec, data: Any, family: str) -> Spec:
    """As in R, the second of two levels is the event. The formula then says so, as I(y == "yes")."""
    match spec.response:
        case Name(name) | Call("factor" | "as.factor", (Name(name),), ()) if family_named(family).has_trials:
            values = column(data.data if isinstance(data, Panel) else to_pandas(data), name)
        case _:
            return spec
    if spec.failures or (isinstance(spec.response, Name) and kind_of(values) != "category"):
        return spec
    levels = in_factor_order(encode(values), values).labels
    if len(levels) != 2:
        raise DataError(
            f"A binary outcome has two levels, and {name} has {listing(levels)}. "
            f'Say which is the event, as in I({spell(Name(name))} == "{levels[-1]}").'
        )
    outcome = spell(event_condition(name, levels))
    return parse_formula(" ~ ".join([outcome, *map(spell, split_at(parse(spec.text), "~")[1:])]))
