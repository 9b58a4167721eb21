"""The result of `forecast`, with its fan chart."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import OptionError, counted, did_you_mean, joined
from panelproof.figures import COLOURS, wrapped
from panelproof.formula.model import spell_level
from panelproof.predict.board.plots.parts import finish, small_panels
from panelproof.predict.inputs.targets import YES_NO
from panelproof.results.described import Described, software
from panelproof.results.summary import Summarised, Summary, lay_out

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_ROWS, SHOWN_UNITS, MOST_UNITS = 20, 6, 60
INNER_SHARE = 5 / 9  # of the level, so that a 90% band holds a 50% one


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Summarised, Described):
    """Forecasts of the periods after the data.

    Attributes:
        predictions: A row for each unit and period: unit, time, predicted, low, high.
        observed: The targets that were trained on: unit, time, period (0 is the origin), actual.
        settings: What the model chose, such as the weights of `auto`.
        about: The call's options, notes on the data, and package versions.
        inner_band: For each row of `predictions`, the `low` and `high` of the fan chart's darker band.
    """

    predictions: pd.DataFrame
    observed: pd.DataFrame
    settings: Mapping[str, Any]
    about: Mapping[str, Any]
    inner_band: pd.DataFrame

    @property
    def _is_yes_no(self) -> bool:
        return self.about.get("target_kind") == YES_NO.name

    def plot(self, units: Any = None) -> "Figure":
        """A fan chart: each unit's recent past, its forecast, and its intervals.

        Args:
            units: One unit or a list. By default six, from the smallest forecast to the largest.
        """
        chosen, horizon, level = self._chosen(units), self.about["horizon"], self.about["level"]
        recent = self.observed[self.observed["period"] > -max(4 * horizon, 15)]
        figure, axes = small_panels([spell_level(unit) for unit in chosen], sharey=self._is_yes_no)
        steps = np.arange(1, horizon + 1)
        names = dict(recent.drop_duplicates("period")[["period", "time"]].to_numpy())
        names |= dict(zip(steps.tolist(), self.predictions["time"], strict=False))
        ticks = sorted(names)[:: -max(len(names) // 3, 1)]
        for axis, unit in zip(axes, chosen, strict=True):
            past, is_own = recent[recent["unit"] == unit], self.predictions["unit"] == unit
            # The fan opens from the last value, where the unit has one at the origin.
            start = past.loc[past["period"] == 0, "actual"].to_numpy()
            at = np.append(np.zeros(len(start)), steps)
            legend = [
                (axis.plot(past["period"], past["actual"], ".-k", markersize=3, linewidth=1)[0], "observed")
            ]
            line = axis.plot(at, np.append(start, self.predictions["predicted"][is_own]), color=COLOURS[0])
            legend.append((line[0], "forecast probability" if self._is_yes_no else "forecast"))
            bands = [(self.inner_band, level * INNER_SHARE, 0.35), (self.predictions, level, 0.18)]
            for band, share, alpha in [] if self._is_yes_no else bands:
                ends = (np.append(start, band[end][is_own]) for end in ("low", "high"))
                drawn = axis.fill_between(at, *ends, color=COLOURS[0], alpha=alpha, linewidth=0)
                legend.append((drawn, f"{100 * share:.3g}% interval"))
            axis.set_xticks(
                ticks, [wrapped(spell_level(names[tick])) for tick in ticks], rotation=30, ha="right"
            )
        figure.supylabel(wrapped(self.about["target"], 50), fontsize=10)
        return finish(figure, f"Forecasts by {self.about['model']}", legend)

    def _chosen(self, units: Any) -> list[Any]:
        sizes = self.predictions.groupby("unit", observed=True, sort=False)["predicted"].mean()
        if units is None:
            ranked = sizes.sort_values(kind="stable").index
            return list(ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), SHOWN_UNITS)).astype(int)])
        wanted = list(units) if np.iterable(units) and not isinstance(units, str) else [units]
        if not 0 < len(wanted) <= MOST_UNITS:
            raise OptionError(
                f"A fan chart shows from 1 to {MOST_UNITS} units, and {len(wanted):,} were given."
            )
        known = {spell_level(unit): unit for unit in sizes.index}
        for name in map(spell_level, wanted):
            if name not in known:
                raise OptionError(f"There is no forecast for the unit {name!r}. {did_you_mean(name, known)}")
        return [known[spell_level(unit)] for unit in wanted]

    def sentences(self) -> Iterator[str]:
        """What was forecast, how, and with which versions."""
        about = self.about
        features = f", with {joined(about['features'])}" if about["features"] else ""
        yield (
            f"We forecast {about['target']} {counted(about['horizon'], 'period')} ahead by the model "
            f"{about['model']}{features}, on a panel of {about['panel'].removeprefix('Panel: ')}."
        )
        if about["remark"]:
            yield f"That model {about['remark']}."
        if about["known"]:
            yield f"The future values of {joined(about['known'])} were taken as known."
        if self._is_yes_no:
            yield (
                "Each forecast is a probability. Its interval holds the one outcome whose chance reaches "
                f"{100 * about['level']:g}%, or else both."
            )
        elif self.predictions["low"].notna().any():
            yield (
                f"The {100 * about['level']:g}% intervals are conformal, from {about['backtests']:,} backtest "
                "errors, scaled by each unit's size and volatility and by the horizon, and widened as far as "
                "the latest errors exceed the usual ones and the units share the errors of few periods."
            )
        yield from about["notes"]
        yield software(about["versions"])

    def summary(self) -> Summary:
        """The first forecasts, and the notes on the data."""
        about, rows = self.about, self.predictions
        title = (
            f"Forecasts of {about['target']} by {about['model']}, with {100 * about['level']:g}% intervals"
        )
        if self._is_yes_no:
            title = f"Forecast probabilities of {about['target']} by {about['model']}"
            rows = rows.drop(columns=["low", "high"])
        shown = rows.head(SHOWN_ROWS).astype({"unit": object})
        shown = shown.assign(unit=shown["unit"].map(spell_level), time=shown["time"].map(_spelt))
        more = f", of which the first {SHOWN_ROWS} are shown" if len(rows) > SHOWN_ROWS else ""
        return lay_out(title, shown.set_index("unit"), {"Rows": f"{len(rows):,}{more}"}, about["notes"])

    def as_table(self) -> pd.DataFrame:
        """The `predictions`."""
        return self.predictions

    def figures(self) -> list[Any]:
        """The fan chart."""
        return [self.plot()]


def _spelt(time: Any) -> str:
    return spell_level(time).removesuffix(" 00:00:00")
