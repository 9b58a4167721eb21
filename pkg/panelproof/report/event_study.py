"""The event-study figure: effects along time, with pointwise intervals and a uniform band."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from panelproof.errors import check_level
from panelproof.figures import COLOURS, GREY, plain, wrapped
from panelproof.formula.labels import Labeller, Naming
from panelproof.formula.model import spell_level
from panelproof.results.distributions import critical_value
from panelproof.results.estimates import Estimates
from panelproof.results.fit import Fit

MARKERS = "osD^v"
_DRAWS = 40_000
_MOST_TICKS = 25
_FEW_DF = 4  # below this a uniform band is so wide that it would flatten the rest of the figure


class Timeline(NamedTuple):
    places: dict[str, float]  # of terms
    references: tuple[float, ...]  # where the effect is zero by construction
    ticks: dict[float, str]
    label: str
    onset: float | None = None  # where treatment starts, if that is known


class OverTime:
    """For a result whose terms may lie along time."""

    def timeline(self) -> Timeline | None:
        raise NotImplementedError


def timeline_of(result: Estimates, naming: Naming) -> Timeline | None:
    """A regression has one if it has one i() of the panel's time times a variable, or of an event time."""
    if isinstance(result, OverTime):
        return result.timeline()
    if not isinstance(result, Fit) or result.model.periods is None:
        return None
    model, found = result.model, []
    for position, variable in enumerate(model.variables):
        if variable.levels is None or not variable.indicators:
            continue
        is_calendar = model.source_names([position]) == [model.source.time] and variable.by is not None
        is_numeric = pd.api.types.is_numeric_dtype(variable.levels)
        is_relative = is_numeric and any(variable.levels[at] < 0 for at in variable.references)
        places = np.asarray(variable.levels, dtype=float) if is_numeric else np.arange(len(variable.levels))
        if is_calendar and not is_numeric and model.source.grid:
            places = np.array([model.source.grid.position(level) for level in variable.levels])
        keys = zip(result.coef.index, result.keys, strict=True)
        levels: dict[str, Any] = {
            name: key[0][1] for name, key in keys if len(key) == 1 and key[0][0] == position
        }
        if levels and (is_calendar or is_relative):
            drawn = places[list(levels.values())]
            left_out = [at for at in range(len(places)) if at not in levels.values()]
            # A far-off level, such as -1000, only marks the units that are never treated.
            reach = np.ptp(drawn) + 2 if is_relative else np.inf
            references = [at for at in left_out if np.abs(drawn - places[at]).min() <= reach]
            found.append(
                Timeline(
                    dict(zip(levels, drawn, strict=True)),
                    tuple(places[references]),
                    {
                        float(places[at]): spell_level(variable.levels[at])
                        for at in (*levels.values(), *references)
                    },
                    Labeller(model, naming).variable(position),
                    None if is_calendar else 0,
                )
            )
    return found[0] if len(found) == 1 else None


def uniform_band(result: Estimates, terms: Sequence[str], level: float) -> pd.DataFrame:
    """Intervals that cover all these terms at once: the sup-t band of Montiel Olea and Plagborg-Møller (2019).

    The draws have a fixed seed. Their critical value sets a level at which each term gets its own t interval.
    """
    table = result.tidy(check_level(level)).set_index("term").loc[list(terms)]
    tested = table[table["conf_low"].notna() & (table["std_error"] > 0)]
    if len(tested) > 1:
        errors = tested["std_error"].to_numpy()
        correlations = result.vcov.loc[tested.index, tested.index].to_numpy() / np.outer(errors, errors)
        spectrum, axes = np.linalg.eigh(correlations)
        # The symmetric root is unique, so that the band does not depend on the eigenvectors' signs.
        root = (axes * np.sqrt(spectrum.clip(min=0))) @ axes.T
        draws = root @ np.random.default_rng(0).standard_normal((len(root), _DRAWS))
        level = max(level, float(2 * special.ndtr(np.quantile(np.abs(draws).max(axis=0), level)) - 1))
    margin = critical_value(level, result.df[tested.index].to_numpy()) * tested["std_error"]
    return pd.DataFrame({"conf_low": table["estimate"] - margin, "conf_high": table["estimate"] + margin})


def _ends_in_view(table: pd.DataFrame, band: pd.DataFrame, df: pd.Series) -> pd.Series:
    """What the vertical axis must hold: each estimate with room around it, and the bands that are well measured."""
    is_measured = df >= _FEW_DF
    margin = 2 * table["std_error"].fillna(0)
    ends = band[is_measured] if is_measured.any() else table
    return pd.concat(
        [table["estimate"] - margin, table["estimate"] + margin, ends["conf_low"], ends["conf_high"]]
    )


def draw_event_study(
    axis: Any,
    results: Mapping[str, Estimates],
    timelines: Sequence[Timeline],
    level: float,
    exponentiate: bool,
) -> list[Any]:
    """Returns a handle for each result's legend entry."""
    scale: Any = np.exp if exponentiate else np.asarray
    ticks = dict(sorted(tick for timeline in timelines for tick in timeline.ticks.items()))
    step = min(np.diff(list(ticks)), default=1)
    spacing, handles = step * min(0.2, 0.7 / len(results)), []
    in_view: list[pd.Series] = []
    width = float(np.clip(330 * spacing / (max(ticks) - min(ticks) + step), 2, 6))
    for at, (result, timeline) in enumerate(zip(results.values(), timelines, strict=True)):
        terms, shift = list(timeline.places), (at - (len(results) - 1) / 2) * spacing
        places, colour = np.array(list(timeline.places.values())) + shift, COLOURS[at % len(COLOURS)]
        table, band = result.tidy(level).set_index("term").loc[terms], uniform_band(result, terms, level)
        in_view.append(_ends_in_view(table, band, result.df[terms]))
        for ends, style in ((band, {"linewidth": width, "alpha": 0.25}), (table, {"linewidth": 1.3})):
            ends = ends.reindex(terms)
            axis.vlines(places, scale(ends["conf_low"]), scale(ends["conf_high"]), color=colour, **style)
        points: dict[str, Any] = {
            "marker": MARKERS[at % len(MARKERS)],
            "color": colour,
            "markersize": 4.5,
            "linestyle": "",
        }
        handles += axis.plot(places, scale(table["estimate"].to_numpy()), **points)
        references = np.array(timeline.references, dtype=float)
        axis.plot(references + shift, scale(0 * references), markerfacecolor="white", **points)
    axis.axhline(float(exponentiate), color=GREY, linewidth=0.8, zorder=0)
    if (onset := timelines[0].onset) is not None:
        axis.axvline(onset - step / 2, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    room = _MOST_TICKS * 3 // max(3, *(len(name) + 1 for name in ticks.values()))
    every, anchor = -(-len(ticks) // max(room, 2)), list(ticks).index(onset) if onset in ticks else 0
    shown = list(ticks)[anchor % every :: every]
    axis.set_xticks(shown, [plain(ticks[place]) for place in shown])
    axis.set_xlabel(wrapped(timelines[0].label, 70))
    key = f"Lines: {100 * level:g}% intervals. Shaded: uniform {100 * level:g}% band."
    if any(timeline.references for timeline in timelines):
        key += " Hollow: the reference period."
    if any(
        (result.df[list(line.places)] < _FEW_DF).any()
        for result, line in zip(results.values(), timelines, strict=True)
    ):
        low, high = pd.concat([*in_view, pd.Series(0.0)]).agg(["min", "max"])
        axis.set_ylim(scale([low - 0.05 * (high - low), high + 0.05 * (high - low)]))
        key += " The widest run off the figure."
    axis.set_title(key, loc="left", size=8, color=GREY)
    return handles
