"""From a panel, or from the rows of a comparison, to a network's inputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.panel import Panel
from panelproof.errors import DataError, OptionError, whole
from panelproof.formula.model import spell_level
from panelproof.predict.deep.examples import Sequences, wave_labels
from panelproof.predict.deep.settings import MOST_WAVES
from panelproof.predict.inputs.rows import Rows, pose
from panelproof.predict.inputs.table import Observations, pick
from panelproof.predict.inputs.variables import read_table
from panelproof.predict.splitting.splits import layout_of


def from_rows(
    rows: Rows, target: str, waves: int, *, has_past: bool, varying: np.ndarray, beside: np.ndarray
) -> Sequences:
    """The features marked `varying` form the sequence, and those marked `beside` the static vector."""
    earlier = rows.sequences(waves)
    names = [feature.name for feature, wanted in zip(rows.features, varying, strict=True) if wanted]
    values = earlier.features[:, :, varying]
    if has_past or not names:
        names, values = [target, *names], np.concatenate([earlier.target[:, :, None], values], axis=2)
    return Sequences(
        values=values,
        seen=earlier.mask,
        static=rows.x[:, beside],
        names=tuple(names),
        static_names=tuple(
            feature.name for feature, wanted in zip(rows.features, beside, strict=True) if wanted
        ),
        waves=wave_labels(waves),
        levels={feature.name: feature.levels for feature in rows.features if feature.levels is not None},
        target=target,
        has_past=has_past,
        rows=pd.DataFrame({"unit": rows.unit, "period": rows.period}),
        unit_codes=rows.unit,
        periods=rows.period,
    )


def sequences(
    panel: Panel,
    target: str,
    features: Sequence[str] = (),
    *,
    history: int = 3,
    horizon: int = 1,
    known: Sequence[str] | str = (),
    at: Any = "last",
) -> tuple[Sequences, np.ndarray]:
    """The X and y of a network: each row's earlier waves, and its outcome, by unit and then time.

    Args:
        panel: The data. A wave that a unit missed is masked.
        target: The column or expression to predict. Its earlier values are always an input.
        features: Other columns or expressions. Those that never change in training become the static vector.
        history: The number of waves in each sequence.
        horizon: The number of waves from the last of them to the outcome.
        known: Features whose value at the outcome's own date may be used, or "all".
        at: Which outcomes: "last" for each unit's last, "all", a time or a list of times, or "next" for the
            one `horizon` waves after the panel ends. With times or "next", y is NaN where it is not known.
    """
    if not isinstance(panel, Panel):
        raise DataError(
            f"Expected a Panel, not {type(panel).__name__}. Wrap the data in pp.Panel(data, unit, time)."
        )
    history, horizon = whole("history", history, 1, MOST_WAVES), whole("horizon", horizon, 1, MOST_WAVES)
    table, _ = read_table(panel, target, features, known)
    times = list(panel.keys.times)
    if isinstance(at, str) and at == "next":
        table = _extended(table, horizon)
        unit = np.unique(table.unit)
        wave, actual = np.full(len(unit), len(table.periods) - 1), np.full(len(unit), np.nan)
        times += [f"{spell_level(times[-1])} + {ahead}" for ahead in range(1, horizon + 1)]
    else:
        chosen = _outcomes(panel, table, at)
        unit, wave, actual = table.unit[chosen], table.wave[chosen], table.y[chosen]
    usable = pick(table.wave, table.latest(unit, wave - horizon)) > wave - horizon - history
    if not usable.any():
        raise DataError(
            f"No outcome at={at!r} has an earlier wave within history={history} and horizon={horizon}. "
            "Choose later times, a longer history or a shorter horizon."
        )
    unit, wave = unit[usable], wave[usable]
    data = from_rows(
        pose(table, table, unit, wave, wave - horizon, history),
        target,
        history,
        has_past=True,
        varying=np.ones(len(table.features), dtype=bool),
        beside=np.array([feature.known or feature.delay > 0 for feature in table.features], dtype=bool),
    )
    rows = pd.DataFrame({panel.unit: panel.keys.units[unit], panel.time: pd.Index(times)[wave]})
    return replace(data, rows=rows, waves=wave_labels(history, horizon)), actual[usable]


def _extended(table: Observations, waves: int) -> Observations:
    if needed := [feature.name for feature in table.features if feature.known]:
        raise OptionError(
            f"at='next' has no values of the known feature {needed[0]!r}. Add rows for the coming time, "
            "with the target blank, and give that time as at=."
        )
    return replace(table, periods=np.append(table.periods, table.periods[-1] + np.arange(1, waves + 1)))


def _outcomes(panel: Panel, table: Observations, at: Any) -> np.ndarray:
    """The positions in `table` of the rows to predict."""
    observed = np.flatnonzero(~np.isnan(table.y))
    if isinstance(at, str) and at in ("all", "last"):
        return observed if at == "all" else observed[np.diff(table.unit[observed], append=-1) != 0]
    _, layout = layout_of(panel)
    waves = []
    for time in at if np.ndim(at) else [at]:
        waves.append(layout.wave_until(time))
        if waves[-1] < 0 or abs(panel.keys.grid.position(time) - layout.periods[waves[-1]]) > 1e-6:
            raise OptionError(f"at={time!r} is not a time in the panel, which runs from {layout.span()}.")
    return np.flatnonzero(np.isin(table.wave, waves))
