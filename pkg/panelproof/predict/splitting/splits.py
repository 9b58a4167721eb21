"""Ways to split a panel, for `compare` and for scikit-learn."""

import numbers
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from panelproof.data.coding import encode
from panelproof.data.panel import Panel
from panelproof.data.timegrid import TimeGrid, declared_order, infer_grid
from panelproof.errors import DataError, OptionError, counted, whole
from panelproof.formula.model import spell_level
from panelproof.predict.splitting.folds import Fold, Kind, deal

MAX_FOLDS = 10_000


class Layout(NamedTuple):
    """What a split needs to know of a panel."""

    n_rows: int
    n_units: int
    periods: np.ndarray  # of each wave
    times: pd.Index  # of each wave, as the user wrote them
    grid: TimeGrid | None

    def wave_until(self, time: Any) -> int:
        """The last wave at or before a time, or -1."""
        assert self.grid is not None
        position = self.grid.position(time)
        wave = int(np.searchsorted(self.periods, position + 1e-6, side="right")) - 1
        # The 15th lies in the same month as a row dated the 31st, but comes before it.
        return wave - 1 if wave >= 0 and self.grid.is_after(self.times[wave], time) else wave

    def require_order(self) -> None:
        if self.grid is not None and not self.grid.ordered:
            self.grid.require_step("A split by time")

    def span(self) -> str:
        return f"{spell_level(self.times[0])} to {spell_level(self.times[-1])}"


class Split(BaseCrossValidator):
    """Base of the splits."""

    kind: ClassVar[Kind]
    horizon: int | None = None
    __metadata_request__split: ClassVar = {"groups": True}

    def cut(self, layout: Layout, seed: int) -> list[Fold]:
        raise NotImplementedError

    @property
    def label(self) -> str:
        """Its name on a board."""
        raise NotImplementedError

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the positions of each fold's training rows and test rows.

        Args:
            X: A `Panel`, a frame indexed by unit and time, or anything else together with `groups`.
            y: Not used.
            groups: Two columns, each row's unit and time; or only the one that this split cuts by.
        """
        unit, wave, layout = _read_rows(self.kind, X, groups)
        order = np.lexsort((wave, unit))
        for fold in self.cut(layout, 0):
            train, test = fold.masks(unit[order], wave[order])
            yield np.sort(order[train]), np.sort(order[test])

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        folds = getattr(self, "folds", 1)
        if folds is None:
            return len(self.cut(_read_rows(self.kind, X, groups)[2], 0))
        return max(int(folds), 1)


class TimeSplit(Split):
    """Train up to a date, and forecast what follows.

    Args:
        last_train: The last time to train on, which is the origin of every forecast.
        last_test: The last time to test on. By default, the panel's last.
    """

    kind = "time"

    def __init__(self, last_train: Any, last_test: Any = None) -> None:
        self.last_train, self.last_test = last_train, last_test

    @property
    def label(self) -> str:
        until = "" if self.last_test is None else f" to {spell_level(self.last_test)}"
        return f"time: after {spell_level(self.last_train)}{until}"

    def cut(self, layout: Layout, seed: int) -> list[Fold]:
        layout.require_order()
        origin = layout.wave_until(self.last_train)
        last = len(layout.periods) - 1 if self.last_test is None else layout.wave_until(self.last_test)
        if not 0 <= origin < last:
            raise OptionError(
                f"{self!r} leaves nothing to {'train' if origin < 0 else 'test'} on: the data run from "
                f"{layout.span()}. Choose a last_train within them, and before any last_test."
            )
        return [Fold(origin, last=last)]


class RollingSplit(Split):
    """Forecast from several origins in turn. A period is never cut in two.

    Args:
        folds: The number of origins. By default 3, or with `first_origin` all that fit.
        horizon: The number of waves tested after each origin.
        window: Train on only this many waves up to the origin. By default, on all of them.
        step: The number of waves between origins. By default `horizon`, so that no row is tested twice.
        first_origin: The time of the first origin. By default, the last fold ends with the panel.
    """

    kind = "time"
    horizon: int

    def __init__(
        self,
        folds: int | None = None,
        horizon: int = 1,
        window: int | None = None,
        step: int | None = None,
        first_origin: Any = None,
    ) -> None:
        folds = 3 if folds is None and first_origin is None else folds
        self.folds = None if folds is None else whole("folds", folds, 1, MAX_FOLDS)
        self.horizon = whole("horizon", horizon)
        self.window = None if window is None else whole("window", window)
        self.step = None if step is None else whole("step", step)
        self.first_origin = first_origin

    @property
    def label(self) -> str:
        parts = [
            self.folds and counted(self.folds, "origin"),
            self.first_origin is not None and f"from {spell_level(self.first_origin)}",
            self.step and f"every {self.step}",
            f"{self.horizon} ahead",
            self.window and f"window of {self.window}",
        ]
        return "rolling: " + ", ".join(part for part in parts if part)

    def cut(self, layout: Layout, seed: int) -> list[Fold]:
        layout.require_order()
        step, end = self.step or self.horizon, len(layout.periods) - 1
        if self.first_origin is None:
            first = end - self.horizon - step * ((self.folds or 1) - 1)
        else:
            first = layout.wave_until(self.first_origin)
        origins = range(first, end, step)[: self.folds]
        if first < (self.window or 1) - 1 or len(origins) < (self.folds or 1):
            raise OptionError(
                f"The split ({self.label}) does not fit in the {counted(end + 1, 'period')} from "
                f"{layout.span()}. Use fewer folds, a shorter horizon or window, or another first_origin."
            )
        return [
            Fold(origin, origin - self.window + 1 if self.window else 0, min(origin + self.horizon, end))
            for origin in origins
        ]


class _Shuffled(Split):
    def __init__(self, folds: int | float = 5, seed: int | None = None) -> None:
        is_share = isinstance(folds, float) and 0 < folds < 1
        if not is_share and not (isinstance(folds, numbers.Integral) and 2 <= folds <= MAX_FOLDS):
            raise OptionError(
                f"folds={folds!r} must be a number of folds from 2 to {MAX_FOLDS:,}, "
                "or a share to hold out, such as 0.2."
            )
        self.folds = folds
        self.seed = None if seed is None else whole("seed", seed, 0)

    def _size(self) -> str:
        size = f"{100 * self.folds:g}% held out" if self.folds < 1 else f"{self.folds} folds"
        return size if self.seed is None else f"{size}, seed {self.seed}"

    def groups_of(self, n: int, noun: str, seed: int) -> list[np.ndarray]:
        if n < max(self.folds, 2):
            raise OptionError(
                f"The split ({self.label}) needs {max(int(self.folds), 2)} {noun}s or more, and the data "
                f"have {n}. Use fewer folds, or a TimeSplit."
            )
        return deal(np.arange(n), self.folds, seed if self.seed is None else self.seed)


class UnitSplit(_Shuffled):
    """Test on units that the model has never seen.

    Args:
        folds: The number of folds, or the share of units to hold out once, such as 0.2.
        seed: Decides which units go together. By default, the seed of `compare`, or else 0.
    """

    kind = "unit"

    @property
    def label(self) -> str:
        return f"unseen units: {self._size()}"

    def cut(self, layout: Layout, seed: int) -> list[Fold]:
        return [Fold(units=units) for units in self.groups_of(layout.n_units, "unit", seed)]


class RandomSplit(_Shuffled):
    """Test on random rows. The model has seen the same units before and after, so this is interpolation.

    Args:
        folds: The number of folds, or the share of rows to hold out once, such as 0.2.
        seed: Decides which rows go together. By default, the seed of `compare`, or else 0.
    """

    kind = "random"

    @property
    def label(self) -> str:
        return f"random rows (interpolation): {self._size()}"

    def cut(self, layout: Layout, seed: int) -> list[Fold]:
        return [Fold(rows=rows) for rows in self.groups_of(layout.n_rows, "row", seed)]


class UnitTimeSplit(_Shuffled):
    """Train on some units up to a date, and test on the other units after it.

    Args:
        last_train: The last time to train on.
        folds: The number of folds of units, or the share of units to hold out once.
        last_test: The last time to test on. By default, the panel's last.
        seed: Decides which units go together. By default, the seed of `compare`, or else 0.
    """

    kind = "unit_time"

    def __init__(
        self, last_train: Any, folds: int | float = 5, last_test: Any = None, seed: int | None = None
    ) -> None:
        super().__init__(folds, seed)
        self.last_train, self.last_test = last_train, last_test

    @property
    def label(self) -> str:
        when = TimeSplit(self.last_train, self.last_test).label.removeprefix("time: ")
        return f"unseen units {when}: {self._size()}"

    def cut(self, layout: Layout, seed: int) -> list[Fold]:
        (when,) = TimeSplit(self.last_train, self.last_test).cut(layout, seed)
        groups = self.groups_of(layout.n_units, "unit", seed)
        return [Fold(when.origin, last=when.last, units=units) for units in groups]


def layout_of(panel: Panel) -> tuple[np.ndarray, Layout]:
    """Each row's wave, and the panel's layout."""
    keys = panel.keys
    periods = keys.times.index.to_numpy()
    layout = Layout(len(panel), len(keys.units), periods, pd.Index(keys.times), keys.grid)
    return np.searchsorted(periods, keys.periods), layout


def _read_rows(kind: Kind, X: Any, groups: Any) -> tuple[np.ndarray, np.ndarray, Layout]:
    """Unit codes, wave numbers and layout, from whatever scikit-learn passes on."""
    if isinstance(X, Panel):
        return X.keys.unit_codes, *layout_of(X)
    if groups is None and isinstance(getattr(X, "index", None), pd.MultiIndex):
        groups = X.index
    if groups is None and kind == "random":
        groups = np.arange(np.shape(X)[0])
    given = groups.to_frame(index=False) if isinstance(groups, pd.Index) else pd.DataFrame(groups)
    if given.shape[1] == 2:
        return _read_rows(kind, Panel(given.set_axis(["unit", "time"], axis=1), "unit", "time"), None)
    if given.shape[1] != 1 or kind == "unit_time":
        raise OptionError(
            "This split needs each row's unit and time. Pass groups=data[[unit, time]], "
            "or use cv=list(split.split(panel))."
        )
    codes, labels = encode(given.iloc[:, 0])
    if codes.min() < 0:
        raise DataError("groups= has missing values. Every row needs its unit or time.")
    zeros = np.zeros(len(codes), dtype=int)
    if kind != "time":
        return codes, zeros, Layout(len(codes), len(labels), zeros[:1], labels[:1], None)
    grid = infer_grid(labels, None, "groups", declared_order(given.iloc[:, 0]))
    periods, first, waves = np.unique(grid.periods(labels), return_index=True, return_inverse=True)
    return zeros, waves[codes], Layout(len(codes), 1, periods, labels[first], grid)
