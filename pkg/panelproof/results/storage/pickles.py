"""Fits that release 0.1.0 pickled, as its manual allowed. Only the classes listed here are admitted."""

import pickle
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd

from panelproof.data.pandas_versions import text_dtype
from panelproof.errors import DataError
from panelproof.results.storage import records
from panelproof.results.storage.archive import explaining_damage

OPENINGS = (b"\x80", b"ccopy_reg\n")

# The module in 0.1.0, the module in the first zip files, and the classes. Later moves are in migrations.py.
_MOVES = (
    ("data.timegrid", "data.timegrid", "TimeGrid"),
    ("engines.bayes.problem", "estimators.bayes.in_python.problem", "Draws"),
    ("engines.bayes.sampling", "estimators.bayes.in_python.sampling", "Run Settings"),
    ("formula.model", "formula.model", "Block Grouping RandomBlock RawColumn Source Variable"),
    ("formula.spec", "formula.spec", "RandomEffect Spec Terms"),
    ("formula.syntax", "formula.syntax", "Binary Call Group Literal Name Sum Unary"),
    ("inference.bayes_layout", "estimators.bayes.layout", "BlockLayout Layout"),
    ("inference.bootstrap_results", "estimators.linear.bootstrap_results", "Bootstrap Bootstraps"),
    ("inference.gee", "estimators.gee.fit", "GeeFit"),
    ("inference.glm_fit", "estimators.common.glm_fit", "SelectedFormula"),
    ("inference.glmm_fit", "estimators.mixed.fit", "GlmmFit"),
    ("inference.lasso", "estimators.lasso.api", "LassoSelection"),
    ("inference.linear_fit", "estimators.linear.fit", "LinearFit"),
    ("inference.posterior", "estimators.bayes.fit", "Posterior"),
    ("results.draws", "estimators.linear.draws", "Draws"),
    ("results.glm", "estimators.common.records", "Design"),
    ("results.glm", "estimators.gee.records", "GeeEstimate"),
    ("results.glm", "estimators.mixed.records", "Component MixedEstimate"),
    ("results.linear", "estimators.linear.records", "Covariance CovarianceRequest Estimate Values"),
    ("results.verification", "results.verification", "Check Provenance Verification"),
    ("results.wald", "results.wald", "Test"),
)
_RECORDS = {
    f"panelproof.{old}.{name}": f"{new}.{name}" for old, new, names in _MOVES for name in names.split()
} | {"panelproof.formula.model.Model": "formula.model.BoundModel"}

_NUMBERS = "Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float32 Float64"
_LIBRARIES = {
    "_codecs": "encode",
    "builtins": "bytearray bytes frozenset object range set slice str tuple",
    "datetime": "date datetime time timedelta timezone",
    "dateutil.tz.tz": "tzfile tzoffset tzutc _ttinfo",
    "decimal": "Decimal",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "pandas": "ArrowDtype BooleanDtype Categorical CategoricalDtype CategoricalIndex DataFrame DatetimeIndex "
    "DatetimeTZDtype Index Interval IntervalDtype IntervalIndex MultiIndex NA Period PeriodDtype PeriodIndex "
    "RangeIndex Series TimedeltaIndex " + " ".join(f"{name}Dtype" for name in _NUMBERS.split()),
    "pandas._libs.internals": "_unpickle_block",
    "pandas._libs.interval": "__pyx_unpickle_IntervalMixin",
    "pandas._libs.tslibs.nattype": "_nat_unpickle",
    "pandas._libs.tslibs.offsets": " ".join(pd.offsets.__all__),
    "pandas._libs.tslibs.timedeltas": "_timedelta_unpickle",
    "pandas._libs.tslibs.timestamps": "_unpickle_timestamp",
    "pandas.arrays": "ArrowExtensionArray BooleanArray DatetimeArray FloatingArray "
    "IntegerArray IntervalArray PeriodArray StringArray TimedeltaArray",
    "pandas.core.indexes.base": "_new_Index",
    "pandas.core.indexes.datetimes": "_new_DatetimeIndex",
    "pandas.core.indexes.interval": "_new_IntervalIndex",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "pyarrow.lib": "_restore_array decimal128 dictionary duration py_buffer timestamp type_for_alias",
    "pytz": "FixedOffset _UTC _p",
    "zoneinfo": "ZoneInfo",
}
# Protocols before 3 use the names of Python 2.
_OLD_SPELLINGS = {"__builtin__": "builtins", "xrange": "range", "unicode": "str"}


def _zone_maker(owner: Any, name: str) -> Any:
    """Stands in for `getattr`, by which a time zone is pickled."""
    if owner is not ZoneInfo or name != "_unpickle":
        raise pickle.UnpicklingError(f"it asks for the attribute {name}")
    return lambda key, _: ZoneInfo(key)


def _reconstruct(kind: Any, base: type, content: Any) -> Any:
    """Stands in for the function by which protocols 0 and 1 make an object."""
    if base is object:
        return kind.__new__(kind)
    return kind.__new__(kind, *content) if base is tuple else kind.__new__(kind, content)


class _ArrowText(pd.arrays.ArrowStringArray):
    """Becomes the class that its dtype asks for, since pandas 2.2 has one for each kind of missing value."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = state["_dtype"].construct_array_type()
        self.__setstate__(state)


def _backed_array(kind: Any, *_: Any) -> Any:
    """Dates, periods or categories. pandas 3 leaves out their empty attributes, which pandas 2.2 insists on."""

    def set_state(array: Any, state: tuple[Any, ...]) -> None:
        dtype, values, attributes = state if len(state) == 3 else (*state, {})
        if values.dtype.kind in "mM":
            # NumPy 2.0 misreads the metadata in a later release's dtype of times, and then cannot save it.
            values = values.view(values.dtype.str)
        array.__class__ = kind
        array.__setstate__((dtype, values, attributes))

    return kind.__new__(type(kind.__name__, (kind,), {"__setstate__": set_state}))


_STAND_INS = {
    "builtins.getattr": _zone_maker,
    "copy_reg._reconstructor": _reconstruct,
    "pandas.StringDtype": text_dtype,
    "pandas._libs.arrays.__pyx_unpickle_NDArrayBacked": _backed_array,
    "pandas.arrays.ArrowStringArray": _ArrowText,
}


class _Unpickler(pickle.Unpickler):
    path: Path
    unfinished: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        module, name = _OLD_SPELLINGS.get(module, module), _OLD_SPELLINGS.get(name, name)
        full_name = f"{module}.{name}"
        if full_name in _RECORDS:
            return self._maker(records.class_named(_RECORDS[full_name]))
        if full_name in _STAND_INS:
            return _STAND_INS[full_name]
        if name in _LIBRARIES.get(module, "").split():
            return super().find_class(module, name)
        raise DataError(
            f"{self.path} is not a fit that panelproof 0.1.0 pickled: it names {full_name}. "
            "If you made it and trust it, open it with pickle.load, and keep it with .save()."
        )

    def _maker(self, kind: Any) -> type:
        """A class that makes one of `kind`, and notes the dataclasses, whose fields arrive later."""

        def make(_: type, *content: Any) -> Any:
            if issubclass(kind, tuple | str):
                return kind(*content)
            self.unfinished.append(object.__new__(kind))
            return self.unfinished[-1]

        return type(kind.__name__, (), {"__new__": make})


def read(path: Path) -> Any:
    with explaining_damage(path), path.open("rb") as file:
        unpickler = _Unpickler(file)
        unpickler.path, unpickler.unfinished = path, []
        result = unpickler.load()
        if not unpickler.unfinished:
            raise DataError(f"{path} is a pickle that holds no fit. Give a file that .save() wrote.")
        for record in unpickler.unfinished:
            fields = records.upgraded(type(record), dict(vars(record)))
            # Cached properties stay behind, as today's may differ.
            vars(record).clear()
            records.fill(record, fields)
        return result
