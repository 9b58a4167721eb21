"""A data frame whose rows are identified by a unit and a time."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.data import joining, preparation
from panelproof.data.description import Description, count_gaps, describe, plot_coverage
from panelproof.data.frames import as_numbers, column, kind_of, to_pandas
from panelproof.data.keys import Keys, build_keys, joint_units
from panelproof.data.missing import MissingCodes
from panelproof.data.pandas_versions import apart
from panelproof.data.preparation import Names
from panelproof.data.timegrid import Step, TimeGrid
from panelproof.data.wide import find_waves, lengthen
from panelproof.errors import DataError, counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Panel:
    """Units observed over time.

    Args:
        data: A pandas, Polars or Arrow frame. Its rows keep their order and index in `panel.data`.
        unit: The column that names the unit, or a list such as ["origin", "destination"]. A list adds the column
            "origin^destination", which is then `panel.unit`.
        time: The column of years, dates, quarters, months or numbered waves.
        step: The distance that counts as one lag. By default it is inferred from the times. Also a number;
            for dates "year", "quarter", "month", "week", "day", "business day", "hour", "minute", "second"
            or a timedelta; "waves" to treat the times that occur as consecutive; or a list of labels in order.
        labels: A readable label for each column, used in tables and plots.
        value_labels: For each coded column, the label of each code.
        notes: What was done to the data on the way here, shown by `describe`.
    """

    join_report: joining.JoinReport | None = None  # set on the result of `join`
    _unit_parts: tuple[str, ...] = ()  # the columns of a unit that has several

    def __init__(
        self,
        data: Any,
        unit: str | Sequence[str],
        time: str,
        *,
        step: Step | TimeGrid = None,
        labels: Mapping[str, str] | None = None,
        value_labels: Mapping[str, Mapping[Any, str]] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        names: list[Any] = list(dict.fromkeys(unit)) if isinstance(unit, list | tuple) else [unit]
        if time in names:
            raise DataError(f"unit and time are both {time!r}. They must be two columns.")
        if not names:
            raise DataError("unit= is an empty list. Name one column or more.")
        self.unit: str = "^".join(map(str, names)) if len(names) > 1 else names[0]
        self.time = time
        frame = to_pandas(data)
        # The name of a joint unit stands for its columns, so that new rows need only those.
        if isinstance(unit, str) and unit not in (*frame.columns, *frame.index.names):
            names = unit.split("^")
        self._unit_parts = tuple(names) if len(names) > 1 else ()
        self.data: pd.DataFrame = self._with_keys(frame)
        self.labels = dict(labels or {})
        self.value_labels = {name: dict(codes) for name, codes in (value_labels or {}).items()}
        self.notes = tuple(notes)
        self._step = step
        self._index_rows()

    @classmethod
    def from_wide(
        cls, data: Any, unit: str, time: str = "wave", *, form: str | None = None, step: Step = None
    ) -> "Panel":
        """From a frame with a row for each unit, and a column for each variable and wave.

        Args:
            data: A pandas, Polars or Arrow frame. Columns without a wave in their name are repeated in each.
            unit: The column that names the unit.
            time: The name to give the column of waves.
            form: The form of the names, such as "r{wave}{name}". By default `bmi_w5`, `gdp_2001` or `2001`.
            step: As in `Panel`.
        """
        frame = _with_key_columns(data, unit)
        waves = find_waves([name for name in frame.columns if name != unit], form or True)
        frame, notes = lengthen(frame, unit, time, waves)
        return cls(frame, unit, time, step=step, notes=notes)

    def _with_keys(self, data: Any) -> pd.DataFrame:
        frame = _with_key_columns(data, *(self._unit_parts or [self.unit]), self.time)
        if not self._unit_parts or (self.unit in frame and not set(self._unit_parts) <= set(frame)):
            return frame
        return frame.assign(**{self.unit: joint_units(frame, self._unit_parts)})

    def _index_rows(self) -> None:
        self._keys = build_keys(self.data, self.unit, self.time, self._step)
        self._indexed = apart(self.data[[self.unit, self.time]])

    @property
    def keys(self) -> Keys:
        """Each row's unit code and period. They follow any edit of `panel.data`."""
        if not all(column(self.data, name).equals(seen) for name, seen in self._indexed.items()):
            self._index_rows()
        return self._keys

    @property
    def n_units(self) -> int:
        return len(self.keys.units)

    @property
    def n_periods(self) -> int:
        """The number of periods in which any unit is observed."""
        return len(self.keys.times)

    @property
    def balanced(self) -> bool:
        return len(self) == self.n_units * self.n_periods

    @property
    def n_gaps(self) -> int:
        """The periods missing between a unit's first and last row, summed over units."""
        return int(count_gaps(self.keys).sum())

    def with_data(self, data: Any, *notes: str) -> "Panel":
        """Other rows or columns under this panel's keys, labels and time step."""
        other = copy.copy(self)
        other.data = self._with_keys(data)
        other.notes, other._step = (*self.notes, *notes), self.keys.grid
        other.labels, other.value_labels = dict(self.labels), dict(self.value_labels)
        other._index_rows()
        return other

    def with_step(self, step: Step) -> "Panel":
        """The same rows, with another distance counting as one lag."""
        other = self.with_data(self.data)
        other._step = step
        other._index_rows()
        return other

    def filter(self, keep: Any) -> "Panel":
        """The rows where `keep` is true: a mask, or a function from `panel.data` to one."""
        mask = keep(self.data) if callable(keep) else keep
        if not isinstance(mask, pd.Series):
            mask = pd.Series(np.ravel(mask))
        elif (
            not mask.index.equals(self.data.index)
            and mask.index.is_unique
            and self.data.index.isin(mask.index).all()
        ):
            mask = mask.loc[self.data.index]
        elif not mask.index.equals(self.data.index):
            raise DataError("The mask's index is not that of panel.data. Compute it from panel.data.")
        if len(mask) != len(self) or kind_of(mask) != "logical":
            raise DataError(f"filter needs true or false for each of the {counted(len(self), 'row')}.")
        return self.with_data(self.data[as_numbers(mask) == 1])

    def assign(self, **columns: Any) -> "Panel":
        """With columns added or replaced, as by `DataFrame.assign`."""
        return self.with_data(self.data.assign(**columns))

    def join(self, other: "Panel", how: str = "outer", suffix: str = "_right") -> "Panel":
        """Both panels' columns, matched on unit and time. Its `join_report` lists what did not match.

        Countries match across ISO's two- and three-letter codes, the publishers' own codes and English names.

        Args:
            other: A panel of the same frequency. Its unit and time may have other names.
            how: Keep the rows of either panel ("outer"), of both ("inner") or of this one ("left").
            suffix: Added to the other panel's name for a column that both have.
        """
        return joining.join(self, other, how, suffix)

    @property
    def static_columns(self) -> list[str]:
        """The columns whose values never change within a unit."""
        return preparation.static_columns(self)

    @property
    def varying_columns(self) -> list[str]:
        """The columns whose values change within some unit."""
        static = set(self.static_columns)
        return [name for name in preparation.chosen_columns(self, None) if name not in static]

    def declare_missing(self, codes: MissingCodes) -> "Panel":
        """With these codes made missing: a list for all columns but the keys, or `{"column": [codes]}`."""
        return preparation.declare_missing(self, codes)

    def drop_sparse(self, max_missing: float = 0.1, columns: Names = None) -> "Panel":
        """Without those of `columns`, by default all, of which a greater share than this is missing."""
        return preparation.drop_sparse(self, max_missing, columns)

    def drop_incomplete(self, columns: Names = None, whole_units: bool = False) -> "Panel":
        """The rows with all of `columns` filled; with `whole_units`, the units that have one each period."""
        return preparation.drop_incomplete(self, columns, whole_units)

    def dummies(self, columns: Names = None) -> "Panel":
        """With `columns`, by default all categories, as a 0/1 column for each level but the first."""
        return preparation.add_dummies(self, columns)

    def trim(
        self, column: str, quantile: float = 0.99, *, time: Any = None, units: Sequence[Any] | None = None
    ) -> "Panel":
        """Without the rows above a quantile of `column`. Trimming test outcomes changes what a score means.

        Args:
            column: The outcome.
            quantile: Values above it are dropped.
            time: Judge only the values at this time, and drop the whole unit.
            units: Judge only these units, such as the training units. The others all stay.
        """
        return preparation.trim(self, column, quantile, time, units)

    def prepare_waves(
        self,
        target: str,
        inputs: Sequence[Any],
        at: Any,
        *,
        features: Names = None,
        max_missing: float = 0.1,
        complete: bool = True,
    ) -> "Panel":
        """The panel for predicting one wave's outcome from earlier waves, which become consecutive.

        It keeps the units seen in all these waves and the features asked in every input wave, drops sparse
        features and then incomplete units, and makes dummies. No feature has a value from the target wave.

        Args:
            target: The outcome. Its values in the input waves stay.
            inputs: The input waves.
            at: The target wave.
            features: The columns to consider; by default all.
            max_missing: The largest share of a feature that may be missing in the input waves.
            complete: False keeps units with missing inputs, for imputation inside each training fold.
        """
        return preparation.prepare_waves(self, target, inputs, at, features, max_missing, complete)

    def describe(self) -> Description:
        """Balance, gaps, and each column's variation within and between units."""
        frame = self.data.drop(columns=[self.unit, self.time])
        return describe(frame, self.keys, str(self), self.notes, self.static_columns, self.labels)

    def plot_coverage(self, columns: Names = None) -> "Figure":
        """For each unit and period, whether all, some or none of `columns` are filled, or there is no row."""
        chosen = preparation.chosen_columns(self, columns)
        return plot_coverage([column(self.data, name) for name in chosen], self.keys, self.unit)

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        keys = self.keys
        step = "not clear" if keys.grid.doubt else keys.grid
        span = f"{self.time}: {keys.times.iloc[0]} to {keys.times.iloc[-1]}, step {step}"
        return (
            f"Panel: {counted(len(self), 'row')}, {counted(self.n_units, 'unit')} ({self.unit}), "
            f"{counted(self.n_periods, 'period')} ({span.replace(' 00:00:00', '')}), "
            f"{'balanced' if self.balanced else 'unbalanced'}, {counted(self.n_gaps, 'gap')}"
        )


def _with_key_columns(data: Any, *keys: str) -> pd.DataFrame:
    """A pandas frame, with any key that stood in its index moved to a column."""
    frame = to_pandas(data)
    in_index = {name: column(frame, name) for name in keys if name is not None and name in frame.index.names}
    return frame.assign(**in_index).reset_index(drop=True) if in_index else frame
