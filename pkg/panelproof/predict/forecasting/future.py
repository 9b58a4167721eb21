"""A panel's rows to come: their times, and the values of the features that are known ahead."""

from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.frames import column, to_pandas
from panelproof.data.keys import build_keys
from panelproof.data.panel import Panel
from panelproof.errors import DataError, counted, listing
from panelproof.formula.model import spell_level


def times_of(panel: Panel, periods: np.ndarray) -> pd.Index:
    """These periods' times, in the panel's own form where that can be continued, and else as periods or dates."""
    keys = panel.keys
    own, grid, end = pd.Index(keys.times), keys.grid, int(keys.times.index[-1])
    if np.isin(periods, keys.times.index).all():
        return pd.Index(keys.times[periods])
    found = grid.times_at(np.append(periods, end))
    if found is None:
        # Waves have no dates to continue.
        names = {period: spell_level(time) for period, time in keys.times.items()}
        return pd.Index([names.get(period, f"{names[end]} + {period - end}") for period in periods])
    found, last = found[:-1], found[-1]
    if isinstance(own, pd.PeriodIndex):
        return found.to_period(own.freq)
    if grid.clock == "number":
        return found.astype(np.int64) if own.dtype.kind != "f" and (found % 1 == 0).all() else found
    months = {"year": 12, "quarter": 3, "month": 1}.get(grid.clock)
    if not isinstance(own, pd.DatetimeIndex):
        frequency = {12: "Y", 3: "Q"}.get(int(grid.step * (months or 0)), "M")
        return found.to_period(frequency) if months else found
    if not months:
        return own[-1] + (found - last)
    counts = ((periods - end) * grid.step * months).astype(int).tolist()
    offsets = [pd.offsets.MonthEnd(n) if own.is_month_end.all() else pd.DateOffset(months=n) for n in counts]
    return pd.DatetimeIndex([own[-1] + offset for offset in offsets])


def extended(panel: Panel, units: np.ndarray, periods: np.ndarray, needed: list[str], future: Any) -> Panel:
    """The panel before `periods`, and a row for each of these and of `units`.

    A new row repeats the unit's last one, but for the `needed` columns. The time column holds the panel's own
    numbers or, where it has none, the periods.
    """
    keys, data = panel.keys, panel.data.reset_index(drop=True)
    past = keys.order[keys.periods[keys.order] < periods[0]]
    last = pd.Series(past).groupby(keys.unit_codes[past]).last()[units].to_numpy()
    coming = data.take(last.repeat(len(periods))).reset_index(drop=True)
    cells = pd.MultiIndex.from_product([units, periods])
    sources = [data.set_axis(pd.MultiIndex.from_arrays([keys.unit_codes, keys.periods]))]
    if future is not None:
        sources.insert(0, _keyed(panel, to_pandas(future)))
    for name in needed:
        given = pd.concat([source[name].dropna() for source in sources if name in source])
        given = given[~given.index.duplicated()].reindex(cells).reset_index(drop=True)
        if (lacking := given.isna()).any() and name not in panel.static_columns:
            unit, period = cells[int(lacking.argmax())]
            raise DataError(
                f"{name} is known ahead, and has no value in {counted(int(lacking.sum()), 'row')} to forecast, "
                f"first ({keys.units[unit]}, {spell_level(times_of(panel, np.array([period]))[0])}). Give it in "
                "future=, shorten the horizon, or take it out of known=."
            )
        coming[name] = given.where(~lacking, coming[name]).infer_objects()
    frame = pd.concat([data.take(past), coming], ignore_index=True)
    every = np.append(keys.periods[past], cells.get_level_values(1))
    if keys.grid.clock == "number" and not keys.grid.waves:
        frame[panel.time] = keys.grid.origin + keys.grid.step * every
        return Panel(frame, panel.unit, panel.time, step=keys.grid.step)
    frame[panel.time] = every
    return Panel(frame, panel.unit, panel.time, step=1)


def _keyed(panel: Panel, future: pd.DataFrame) -> pd.DataFrame:
    """The frame, indexed by the panel's unit codes and periods."""
    own = build_keys(future, panel.unit, panel.time, panel.keys.grid)
    labels = column(future, panel.unit)
    codes = panel.keys.units.map(spell_level).get_indexer(own.units.map(spell_level))[own.unit_codes]
    if (codes < 0).any():
        raise DataError(f"future= names units that the panel lacks: {listing(labels[codes < 0].unique())}.")
    return future.set_axis(pd.MultiIndex.from_arrays([codes, own.periods]))
