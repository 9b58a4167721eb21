"""Arrow tables in pandas, with every digit of an id, and with categories in an order that no row decides."""

import contextlib
from typing import Any

import pandas as pd

from panelproof.data.coding import EXACT, factor_order


def from_arrow(table: Any) -> pd.DataFrame:
    """Also the way in for Polars frames and Parquet files."""
    import pyarrow as pa

    # pandas and R write categories in the order that the user gave them, and sign the table.
    described = (table.schema.pandas_metadata or {}).get("columns", ())
    declared = {one.get("field_name") for one in described if one["pandas_type"] == "categorical"}
    from_r = b"r" in (table.schema.metadata or {})
    for place, name in enumerate(table.column_names):
        held = table.column(place)
        if (plain := _plain(held, from_r or name in declared)) is not held:
            table = table.set_column(place, name, plain)
    # By default, one gap turns a column of integers into floats.
    if any(pa.types.is_integer(held.type) and held.null_count and _is_long(held) for held in table.columns):
        return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get)
    return table.to_pandas()


def _plain(held: Any, has_declared_order: bool) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_run_end_encoded(held.type):
        held = pc.run_end_decode(held)
    if pa.types.is_dictionary(held.type):
        return _categories(held, has_declared_order or held.type.ordered)
    if pa.types.is_decimal(held.type) and _is_long(held):
        # Databases export ids as decimals.
        for whole in (pa.int64(), pa.uint64()):
            with contextlib.suppress(pa.ArrowInvalid):
                return held.cast(whole)
    return held


def _is_long(numbers: Any) -> bool:
    import pyarrow.compute as pc

    return any(abs(end or 0) >= EXACT for end in pc.min_max(numbers).as_py().values())


def _categories(held: Any, keep_order: bool) -> Any:
    """One dictionary for all chunks, without nulls or repeats. Left alone, it lists values as they came."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = pa.large_string() if pa.types.is_string_view(held.type.value_type) else held.type.value_type
    dictionaries = [chunk.dictionary.cast(kind) for chunk in held.chunks]
    levels = pa.chunked_array(dictionaries, kind).unique()
    levels = levels.filter(pc.invert(levels.is_null(nan_is_null=True)))
    if not keep_order:
        levels = levels.take(factor_order(pd.Index(levels.to_pandas())))
    places = [
        pc.index_in(dictionary, levels).take(chunk.indices)
        for dictionary, chunk in zip(dictionaries, held.chunks, strict=True)
    ]
    indices = pa.chunked_array(places, pa.int32()).combine_chunks()
    return pa.DictionaryArray.from_arrays(indices, levels, ordered=held.type.ordered)
