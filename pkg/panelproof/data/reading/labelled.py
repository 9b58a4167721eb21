"""Value labels: which codes are categories, which are amounts, and which stand for no answer."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from panelproof.data.frames import kind_of
from panelproof.data.missing import blank_codes
from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading.table import Table, tidy_name
from panelproof.errors import DataError, listing

_NO_ANSWER = re.compile(
    r"(\W*-?\d+\W+)?\W*("
    r"(don['’`]?t|do not|does not|doesn['’]?t) (know|apply)|dk|rf|n/?a|refus(al|ed)( to answer)?"
    r"|missing( value| data)?|no (answer|response|information)"
    r"|not (applicable|asked|answered|ascertained|available|stated|in universe)"
    r"|inapplicable|non-?response|prefer not to (say|answer)|implausible( value)?(/suspected wrong)?"
    r"|keine angabe|wei(ß|ss) nicht|trifft nicht zu|ne sait pas|no sabe|no contesta"
    r")\s*($|[/;,(:]| or | - )",
    re.IGNORECASE,
)


def apply_labels(
    table: Table,
    groups: Sequence[Sequence[str]],
    keep_codes: Collection[str],
    keep_nonresponse: bool,
    unit: str,
) -> None:
    """Turn labelled columns into categories where their codes are not amounts.

    The columns of one group are one variable in several waves, and are treated alike.
    """
    labels = {
        name: held for name, held in table.value_labels.items() if any(name in group for group in groups)
    }
    unanswered = {
        name: [code for code, label in held.items() if _NO_ANSWER.match(label)]
        for name, held in labels.items()
        if name != unit and not keep_nonresponse
    }
    # Next to "Partial response", "No response" may be an outcome, so it waits to see if it is a category.
    _blank(table, {name: _set_apart(codes, labels[name]) for name, codes in unanswered.items()})
    made: list[str] = []
    amounts: dict[str, list[Any]] = {}
    doubtful = {}
    for group in groups:
        known = {code: label for name in group for code, label in labels.get(name, {}).items()}
        if not known:
            continue
        seen = {code for name in group for code in table.frame[name].dropna().unique().tolist()}
        is_number = all(kind_of(table.frame[name]) == "number" for name in group)
        is_kept = any(name in keep_codes for name in group)
        is_named = seen <= known.keys() if unit in group else not is_number or _are_categories(seen, known)
        if is_named and not is_kept:
            for name in group:
                table.frame[name] = _categorical(table.frame[name], known | labels.get(name, {}))
            made += group
            continue
        if not seen <= {0, 1}:
            amounts |= {name: unanswered.get(name, []) for name in group}
            seen -= {code for name in group for code in amounts[name]}
        _refuse_recoding({name: labels.get(name, {}) for name in group}, seen)
        if unit not in group and not (is_kept or keep_nonresponse) and (odd := _off_the_scale(seen, known)):
            doubtful[group[0]] = {tidy_name(code): known[code] for code in odd}
    if doubtful:
        raise _doubt(doubtful)
    _blank(table, amounts)
    if made:
        table.notes.append(
            f"Read {listing(made)} as categories, by their value labels; codes= keeps the numbers."
        )


def _set_apart(codes: list[Any], labels: Mapping[Any, str]) -> list[Any]:
    """Those of `codes` that do not continue the run of the other labelled codes."""
    others = labels.keys() - codes
    return [code for code in codes if isinstance(code, str) or code < 0 or not {code - 1, code + 1} & others]


def _blank(table: Table, codes: Mapping[str, list[Any]]) -> None:
    table.frame, notes = blank_codes(table.frame, codes, "labelled as no answer")
    table.notes += notes


def _are_categories(seen: set[Any], labels: Mapping[Any, str]) -> bool:
    # A label that repeats its number, as "3" or "10 or more" does, names an amount.
    named = [code for code in seen & labels.keys() if labels[code] != tidy_name(code)]
    amounts = [code for code in named if re.match(rf"{re.escape(tidy_name(code))}(\+| [a-z])", labels[code])]
    if seen <= {0, 1} or len(amounts) > len(named) / 2:
        return False
    return len(named) == len(seen) or (len(named) >= 3 and len(named) > len(seen) / 2)


def _off_the_scale(seen: set[Any], labels: Mapping[Any, str]) -> list[Any]:
    """Labelled codes such as -3 or 998 among amounts that never come near them."""
    amounts = seen - labels.keys()
    if not amounts:
        return []
    low, high = min(amounts), max(amounts)
    return [
        code
        for code in sorted(seen & labels.keys())
        if (code < 0 <= low or (code > high + 1 and re.fullmatch(r"9+\d|[789]|7{2,}|8{2,}", tidy_name(code))))
        and not re.search(rf"(^|\s){tidy_name(code)}(\+| or | and |$)", labels[code])
    ]


def _refuse_recoding(waves: Mapping[str, Mapping[Any, str]], seen: set[Any]) -> None:
    """As numbers, a 1 that means yes in one wave and no in the next would be one value."""
    for (name, labels), (other, others) in itertools.pairwise(waves.items()):
        codes = {label.casefold(): code for code, label in others.items()}
        for code, label in labels.items():
            if (
                code in seen
                and others.get(code, "").casefold() != label.casefold()
                and label.casefold() in codes
            ):
                raise DataError(
                    f"{label!r} is coded {code} in {name!r} but {codes[label.casefold()]} in {other!r}. "
                    "Recode one wave, or leave the variable out with columns=."
                )


def _categorical(codes: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    coded = pd.Categorical(codes)
    names = pd.Series([labels.get(code) or tidy_name(code) for code in coded.categories], dtype=TEXT)
    for place in names.index[names.duplicated(keep=False)]:
        names[place] = f"{names[place]} ({tidy_name(coded.categories[place])})"
    return pd.Series(coded.rename_categories(names.tolist()), index=codes.index)


def _doubt(doubtful: Mapping[str, Mapping[str, str]]) -> DataError:
    (name, codes), *others = doubtful.items()
    code, label = next(iter(codes.items()))
    also = f" So do {listing(name for name, _ in others)}." if others else ""
    return DataError(
        f"Column {name!r} holds amounts, but also a code off their scale: {code} ({label!r}).{also} "
        f"Declare such codes with missing={{{name!r}: [{', '.join(codes)}]}}, "
        f"or keep them as amounts with codes=[{name!r}]."
    )
