"""A specification bound to raw columns: all that the engines share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.timegrid import TimeGrid
from panelproof.errors import FormulaError
from panelproof.formula.spec import Spec

MAX_COLUMNS = 5000
MAX_CELLS = 2 * 10**9
INTERCEPT = "(Intercept)"

# A closed arithmetic on the raw columns, which each engine interprets:
#   ("column", position)   ("constant", number)   ("apply", operation, *operands)
#   ("shift", k, operand): the operand's value for the same unit, k periods earlier
#   ("change", k, operand): the operand less that earlier value
# `formula.calculator` lists the operations. Those of poly, bs, ns, cut and recode take a variable, then constants.
Expression = tuple[Any, ...]

# One column of a design matrix: the (variable, level) pairs whose product it is. The level of
# a numeric variable is None, and the intercept has no pairs.
ColumnKey = tuple[tuple[int, int | None], ...]


class RawColumn(NamedTuple):
    name: str
    values: np.ndarray  # float64 with NaN for missing, or int32 codes into `labels` with -1 for missing
    labels: pd.Index | None = None
    joins: tuple[str, ...] = ()  # for interaction(a, b), the columns whose labels it combines

    @property
    def sources(self) -> tuple[str, ...]:
        return self.joins or (self.name,)


@dataclass(frozen=True, eq=False)
class Variable:
    """Numbers or, where there are `levels`, codes into them."""

    label: str
    expression: Expression
    levels: pd.Index | None = None
    references: tuple[int, ...] = ()  # the levels that the user chose to leave out
    indicators: bool = False  # from i(): a column for each level, whatever the other terms are
    by: int | None = None  # the numeric variable that i() multiplies them by
    omits_first: bool | None = None  # whether i() leaves out its first level; None: if there is an intercept
    omitted: tuple[int, ...] = ()  # more levels that i() leaves out, which need not have rows
    basis: str | None = None  # the poly(), bs() or ns() of which this is one column
    learned: bool = False  # whether it holds constants that were computed from the data, such as knots

    @property
    def term(self) -> str:
        """As the formula has it."""
        return self.basis or self.label

    @property
    def is_logical(self) -> bool:
        return self.levels is not None and self.levels.dtype == bool and list(self.levels) == [False, True]


class Block(NamedTuple):
    """The terms of one design matrix, as positions in `BoundModel.variables`."""

    terms: tuple[tuple[int, ...], ...] = ()
    intercept: bool = True
    variables: tuple[int, ...] = ()
    true_first: bool = False  # within a term, columns for FALSE come last, so collinearity drops them


class Grouping(NamedTuple):
    """Groups formed by combining the levels of variables."""

    label: str
    variables: tuple[int, ...]


class VaryingSlope(NamedTuple):
    """A slope of one variable in each group, absorbed as a fixed effect is."""

    grouping: Grouping
    variable: int
    label: str  # as fixest has it: id[[year]]


class RandomBlock(NamedTuple):
    effects: Block
    grouping: Grouping


class Source(NamedTuple):
    """The frame that a model was bound to, and its panel structure if it has one."""

    frame: pd.DataFrame
    unit: str | None = None
    time: str | None = None
    grid: TimeGrid | None = None
    labels: dict[str, str] | None = None
    value_labels: dict[str, dict[Any, str]] | None = None


@dataclass
class Reading:
    """The formula that R is to read for itself. A model's variations share it, and so R's verdict."""

    text: str
    objection: str | None = None  # None until R has been asked, and empty if it agrees


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundModel:
    """What to fit. Each engine drops rows, expands factors and builds lags from it for itself."""

    spec: Spec
    source: Source
    columns: tuple[RawColumn, ...]
    variables: tuple[Variable, ...]
    unit_codes: np.ndarray | None
    periods: np.ndarray | None
    response: int
    regressors: Block
    failures: int | None = None
    offsets: tuple[int, ...] = ()
    weights: int | None = None
    fixed_effects: tuple[Grouping, ...] = ()
    varying_slopes: tuple[VaryingSlope, ...] = ()
    clusters: tuple[Grouping, ...] = ()
    endogenous: Block | None = None
    instruments: Block | None = None
    random_effects: tuple[RandomBlock, ...] = ()
    options: dict[str, Any]  # cluster, weights, offset and any others given, as `bind` takes them again
    condition: int | None = None  # from subset=: the variable that is true in the rows to fit
    sample_name: str = ""  # from split=: those rows in words, such as "region = South"
    keeps_singletons: bool = False
    subset: np.ndarray | None = None  # where given, only these rows are candidates; all still serve as lags
    same_fit_as: "BoundModel | None" = None  # a model whose rows and fit these are, under other clusters
    reading: Reading | None = None
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # the engines' working state

    @property
    def n_rows(self) -> int:
        return len(self.source.frame)

    def blocks(self) -> list[Block]:
        found = [
            self.endogenous,
            self.regressors,
            self.instruments,
            *(r.effects for r in self.random_effects),
        ]
        return [block for block in found if block]

    def absorbed_groupings(self) -> list[Grouping]:
        """Of the fixed effects and then the varying slopes, which is the order of all that is absorbed."""
        return [*self.fixed_effects, *(slope.grouping for slope in self.varying_slopes)]

    def required(self) -> list[int]:
        """The variables that a row must have, in the order in which a missing one takes the blame."""
        groupings = [*self.absorbed_groupings(), *(r.grouping for r in self.random_effects), *self.clusters]
        in_blocks = [variable for block in self.blocks() for variable in block.variables]
        found = [self.response, self.failures, *in_blocks, *(self.variables[v].by for v in in_blocks)]
        found += [slope.variable for slope in self.varying_slopes]
        found += [*self.offsets, self.weights, *(v for grouping in groupings for v in grouping.variables)]
        return [variable for variable in dict.fromkeys(found) if variable is not None]

    def with_only_cluster(self, grouping: Grouping | None) -> "BoundModel":
        """The same fit on the same rows, under one of its clusterings or none."""
        clusters = () if grouping is None else (grouping,)
        return (
            self
            if clusters == self.clusters
            else replace(self, clusters=clusters, same_fit_as=self.same_fit_as or self)
        )

    def source_names(self, variables: Iterable[int]) -> list[str]:
        """The user's columns that these variables are built from."""
        steps = [part for v in variables for part in parts(self.variables[v].expression)]
        return [name for part in steps if part[0] == "column" for name in self.columns[part[1]].sources]

    def has_shifts(self) -> bool:
        """Whether any variable is built from a lag, a lead or a difference."""
        return any(part[0] in ("shift", "change") for v in self.variables for part in parts(v.expression))

    def column_names(self, keys: Sequence[ColumnKey]) -> list[str]:
        names = [self.column_name(key) for key in keys]
        if len(set(names)) < len(names):
            twice = next(name for name, count in Counter(names).items() if count > 1)
            raise FormulaError(
                f"Two coefficients would both be named {twice!r}. Rename a column, or wrap a factor in factor()."
            )
        return names

    def column_name(self, key: ColumnKey) -> str:
        """R's name for a column of the design matrix."""
        return ":".join(self._part_name(self.variables[v], level) for v, level in key) or INTERCEPT

    def term_name(self, key: ColumnKey) -> str:
        """The formula term that a column belongs to: one name for all of a factor's dummies."""
        return ":".join(self.variables[v].term for v, _ in key) or INTERCEPT

    def _part_name(self, variable: Variable, level: int | None) -> str:
        if level is None or variable.levels is None:
            return variable.label
        if not variable.indicators:
            return variable.label + spell_level(variable.levels[level])
        by = "" if variable.by is None else ":" + self.variables[variable.by].label
        return f"{variable.label}::{spell_level(variable.levels[level])}{by}"

    def __getstate__(self) -> dict[str, Any]:
        # A saved fit must not carry off the user's other columns, nor the index, which may name people.
        needed = {
            self.source.unit,
            self.source.time,
            *(name for column in self.columns for name in column.sources),
        }
        frame = self.source.frame.loc[:, self.source.frame.columns.isin(needed)].reset_index(drop=True)
        codes = {name: labels for name, labels in (self.source.value_labels or {}).items() if name in needed}
        labels = {name: label for name, label in (self.source.labels or {}).items() if name in needed}
        return {
            **vars(self),
            "source": self.source._replace(frame=frame, labels=labels, value_labels=codes),
            "cache": {},
            "same_fit_as": None,
        }


def applied(operation: str, *operands: Expression | float) -> Expression:
    """An operation on expressions and plain numbers."""
    return ("apply", operation, *(x if isinstance(x, tuple) else ("constant", float(x)) for x in operands))


def parts(expression: Expression) -> list[Expression]:
    """The expression and all those within it."""
    return [expression, *(part for inner in expression if isinstance(inner, tuple) for part in parts(inner))]


def spell_level(level: Any) -> str:
    if isinstance(level, bool | np.bool_):
        return "TRUE" if level else "FALSE"
    if isinstance(level, float):
        return str(int(level)) if level.is_integer() else format(level, ".15g")
    return str(level).removesuffix(" 00:00:00") if isinstance(level, pd.Timestamp) else str(level)
