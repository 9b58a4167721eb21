"""Labels to integer codes, in an order that depends neither on the rows nor on the labels' type."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.pandas_versions import TEXT
from panelproof.errors import DataError

EXACT = 2**53  # from here on, a float stands for several whole numbers


class Coded(NamedTuple):
    codes: np.ndarray  # int32 positions in `labels`; -1 is missing
    labels: pd.Index


def encode(values: pd.Series) -> Coded:
    """Code the labels in natural order (u2 before u10). Blank text is missing."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(values):
        whole = values.to_numpy().astype(np.int64, copy=False)
        low, high = int(whole.min()), int(whole.max())
        if high - low <= 4 * len(whole):
            # A table of the range is several times faster than hashing.
            offsets = whole - low
            seen = np.zeros(high - low + 1, dtype=bool)
            seen[offsets] = True
            ranks = np.cumsum(seen, dtype=np.int32) - np.int32(1)
            return Coded(ranks[offsets], pd.Index(np.flatnonzero(seen) + low))
    try:
        codes, found = pd.factorize(values)
    except TypeError:
        raise DataError(f"Column {values.name!r} holds lists or other containers, not labels.") from None
    if isinstance(found, pd.CategoricalIndex):
        found = found.categories[found.codes]
    found = found.infer_objects()
    refuse_rounded_ids(values.name, found)
    return reorder(Coded(codes, found), _natural_order(found, values.name))


def refuse_rounded_ids(name: object, labels: pd.Index) -> None:
    """Stop floats from serving as labels where they are too coarse to tell whole numbers apart."""
    if labels.dtype == object:
        labels = pd.Index([label for label in labels if isinstance(label, float)], dtype=float)
    if labels.dtype.kind != "f":
        return
    limit, digits = (2**24, 8) if labels.dtype.itemsize == 4 else (EXACT, 16)
    sizes = np.abs(labels.to_numpy(dtype=float, na_value=np.nan))
    if ((sizes >= limit) & np.isfinite(sizes)).any():
        raise DataError(
            f"Column {name!r} holds ids of {digits} or more digits as floating-point numbers, which round "
            "neighbouring ids to one. Take it from its source again, as integers or as text."
        )


def has_long_ids(values: pd.Series | pd.Index) -> bool:
    """Whether these are integers that floats would round."""
    return values.dtype.kind in "iu" and bool((np.abs(values.dropna().to_numpy(dtype=float)) >= EXACT).any())


def with_room_for_gaps(values: pd.Series) -> pd.Series:
    """In a type that keeps every digit when a cell goes missing."""
    return values.convert_dtypes() if has_long_ids(values) else values


def factor_order(labels: pd.Index) -> np.ndarray:
    """The order that R gives text, alphabetical with lower case first. Numbers and digits go by size."""
    if not pd.api.types.is_string_dtype(labels) or all(str(label).isdigit() for label in labels):
        return _natural_order(labels, labels.name)
    decomposed = [unicodedata.normalize("NFD", str(label)) for label in labels]
    keys = [
        ("".join(c for c in text if not unicodedata.combining(c)).casefold(), text.swapcase())
        for text in decomposed
    ]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)


def reorder(coded: Coded, order: np.ndarray) -> Coded:
    """Recode so that the labels stand in `order`. Labels left out of it become missing."""
    ranks = np.full(len(coded.labels) + 1, -1, dtype=np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return Coded(ranks[coded.codes], coded.labels[order])


def _natural_order(labels: pd.Index, name: object) -> np.ndarray:
    if not pd.api.types.is_string_dtype(labels.dtype):
        return labels.argsort()
    text = pd.Series(labels.map(str) if labels.dtype == object else labels, dtype=TEXT)
    if labels.dtype == object and not text.is_unique:
        twice = text[text.duplicated()].iloc[0]
        raise DataError(
            f"Column {name!r} holds {twice} both as text and as another type. Convert it to one type."
        )
    import pyarrow as pa
    import pyarrow.compute as pc

    spelt = pa.array(text)
    stems = pc.utf8_lower(pc.ascii_rtrim(spelt, "0123456789"))
    # Ranks are quicker to sort by than text, and ids seldom have more than a few stems.
    distinct = pc.unique(stems)
    ranks = pc.rank(distinct).take(pc.index_in(stems, distinct))
    keys = pa.table({"stem": ranks, "size": pc.utf8_length(spelt), "text": spelt})
    order = pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names])
    return order.filter(pc.not_equal(pc.utf8_trim_whitespace(spelt), "").take(order)).to_numpy()
