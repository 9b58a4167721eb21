"""A plot of coefficients and their intervals."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import LimitError, OptionError, warn
from panelproof.figures import COLOURS, GREY, add_title, count_lines, new_figure, plain, wrapped
from panelproof.formula.labels import Naming, ValueLabels
from panelproof.report.event_study import MARKERS, Timeline, draw_event_study, timeline_of
from panelproof.report.terms import Fits, Names, choose_terms, named_fits
from panelproof.results.cautions import pooled
from panelproof.results.estimates import Estimates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_POINTS = 1000
_MOST_SEPARATE = 15
_MOST_FITS = 20
_MOST_CAUTIONS = 4


def coefplot(
    fits: Fits,
    *,
    names: Names = None,
    labels: Mapping[str, str] | None = None,
    value_labels: ValueLabels | None = None,
    keep: Names = None,
    drop: Names = None,
    level: float = 0.95,
    exponentiate: bool = False,
    separate: bool | None = None,
    title: str | None = None,
) -> "Figure":
    """Each coefficient with its interval, for one fit or several.

    Effects along time, as from `i(year, treated)` or `did(...).by("event")`, make an event-study figure, which
    leaves out the other terms. To list them instead, name one of those in `keep`, or give `separate`.

    Args:
        fits: One fit, a list, or a mapping from names to fits.
        names: The fits' names in the legend.
        labels: Names for columns of the data or for coefficients. They add to the Panel's.
        value_labels: For a coded column, the name of each code.
        keep: The coefficients, terms or columns to show, in order. By default all but the intercept
            and the dummies of `lsdv`.
        drop: Those to leave out.
        level: The intervals' level.
        exponentiate: Show odds, risk or rate ratios, on a log axis.
        separate: Give each coefficient its own axis. By default, where up to 15 differ in size over 30-fold.
        title: The plot's title.
    """
    columns = named_fits(fits, names)
    terms = choose_terms(list(columns.values()), keep, drop, intercept=False)
    if not terms:
        raise OptionError("There is no coefficient to plot. The intercept is shown only if keep= names it.")
    if len(terms) * len(columns) > MAX_POINTS:
        raise LimitError(
            f"The plot would have over {MAX_POINTS:,} estimates. Choose some with keep= or drop=."
        )
    if len(columns) > _MOST_FITS:
        warn(f"{len(columns):,} fits are too many for a legend. pp.spec_curve(fits, term) draws them.")
    naming = Naming(labels or {}, value_labels or {})
    if separate is None and (timelines := _timelines(columns, terms, naming, keep is not None)):
        return _event_study(columns, timelines, naming, level, exponentiate, title)
    tables = [fit.tidy(level, exponentiate).set_index("term").reindex(terms) for fit in columns.values()]
    words: dict[str, str] = {}
    for fit in columns.values():
        words = fit.term_labels(naming) | words
    if separate is None:
        separate = len(terms) <= _MOST_SEPARATE and _differ_in_size(tables, exponentiate)
    panels = [[term] for term in terms] if separate else [terms]
    ticks = {term: wrapped(words[term], 38, 5) for term in terms}
    row_height = max(0.42, 0.16 + 0.13 * len(columns), 0.1 + 0.17 * count_lines(ticks.values()))
    row_height += 0.35 * separate
    figure, axes = new_figure(7.5, 1.3 + row_height * len(terms), nrows=len(panels), squeeze=False)
    for axis, shown in zip(axes.flat, panels, strict=True):
        handles = [_draw(axis, table.loc[shown], at, len(tables)) for at, table in enumerate(tables)]
        for null in {1.0 if exponentiate else fit.null_value for fit in columns.values()}:
            axis.axvline(null, color=GREY, linewidth=1, linestyle="--", zorder=0)
        if exponentiate:
            use_ratio_axis(axis)
        _draw_unbounded(axis, [table.loc[shown] for table in tables], exponentiate)
        axis.set_yticks(range(len(shown)), [ticks[term] for term in shown])
        axis.set_ylim(len(shown) - 0.5, -0.5)
        axis.tick_params(axis="y", length=0)
    kinds = dict.fromkeys(
        "credible" if fit.interval_kind == "credible" else "confidence" for fit in columns.values()
    )
    ratios = " or ".join(dict.fromkeys(fit.ratio_name for fit in columns.values()))
    quantity = ratios.capitalize() if exponentiate else "Estimate"
    axis.set_xlabel(f"{quantity} and {100 * level:g}% {' or '.join(kinds)} interval")
    add_cautions(figure, axis, columns, terms)
    return _with_legend(figure, handles, columns, title)


def _timelines(
    columns: Mapping[str, Estimates], terms: Sequence[str], naming: Naming, needs_all: bool
) -> list[Timeline]:
    """Each fit's, cut to the chosen terms. None at all unless every fit has one."""
    found = []
    for fit in columns.values():
        timeline = timeline_of(fit, naming)
        if timeline is None or not (places := {t: at for t, at in timeline.places.items() if t in terms}):
            return []
        ticks = {at: timeline.ticks[at] for at in (*places.values(), *timeline.references)}
        found.append(timeline._replace(places=places, ticks=ticks))
    drawn = {term for timeline in found for term in timeline.places}
    return [] if needs_all and drawn != set(terms) else found


def _event_study(
    columns: Mapping[str, Estimates],
    timelines: list[Timeline],
    naming: Naming,
    level: float,
    exponentiate: bool,
    title: str | None,
) -> "Figure":
    figure, axis = new_figure(7.5, 4.2)
    handles = draw_event_study(axis, columns, timelines, level, exponentiate)
    outcomes = " or ".join(dict.fromkeys(fit.outcome_label(naming) for fit in columns.values()))
    quantity = next(iter(columns.values())).ratio_name.capitalize() + " for" if exponentiate else "Effect on"
    axis.set_ylabel(wrapped(f"{quantity} {outcomes}", 40))
    if exponentiate:
        use_ratio_axis(axis, "y")
    add_cautions(figure, axis, columns, [term for timeline in timelines for term in timeline.places])
    return _with_legend(figure, handles, columns, title)


def _with_legend(
    figure: "Figure", handles: list[Any], columns: Mapping[str, Estimates], title: str | None
) -> "Figure":
    if len(columns) > _MOST_FITS:
        # So many repeat their colours. Only those that must not be trusted are still named.
        handles = [handle for handle, fit in zip(handles, columns.values(), strict=True) if _caution(fit)]
        columns = {name: fit for name, fit in columns.items() if _caution(fit)}
    entries = [wrapped(name + _caution(fit), 80, 5) for name, fit in columns.items()]
    if len(columns) > 1 or any(map(_caution, columns.values())):
        across = max(1, 70 // (max(map(len, entries)) + 8))
        figure.legend(handles, entries, loc="outside lower center", ncols=across, frameon=False)
    if title:
        add_title(figure, title)
    return figure


def add_cautions(figure: "Figure", axis: Any, columns: Mapping[str, Estimates], terms: Sequence[str]) -> None:
    """Under the lowest axis, the cautions about the terms that are drawn."""
    notes = pooled({name: fit.cautions_about(terms) for name, fit in columns.items()})
    if len(notes) > _MOST_CAUTIONS:
        notes[_MOST_CAUTIONS:] = [
            f"The results' summaries have {len(notes) - _MOST_CAUTIONS:,} more cautions."
        ]
    if lines := [line for note in notes for line in textwrap.wrap(note, int(15 * figure.get_figwidth()))]:
        text = plain("\n".join(lines))
        axis.annotate(
            text,
            (0.5, 0),
            (0, -6),
            (figure, axis.xaxis.label),
            "offset points",
            ha="center",
            va="top",
            size=8,
        )
        figure.set_figheight(figure.get_figheight() + 0.1 + 0.14 * len(lines))


def _differ_in_size(tables: list[pd.DataFrame], exponentiate: bool) -> bool:
    ends = pd.concat([table[["conf_low", "conf_high"]] for table in tables], axis=1)
    ends = ends.where(np.isfinite(ends))
    reach = (np.log(ends) if exponentiate else ends).abs().max(axis=1)
    return bool(reach.max() > 30 * reach.min())


def _places(n_terms: int, position: int, n_fits: int) -> np.ndarray:
    return np.arange(n_terms) + (position - (n_fits - 1) / 2) * min(0.25, 0.75 / n_fits)


def _draw_unbounded(axis: Any, tables: list[pd.DataFrame], exponentiate: bool) -> None:
    """An infinite interval runs to the edge of the panel. A ratio that overflows is named there."""
    for position, table in enumerate(tables):
        ends = table[["conf_low", "conf_high"]].to_numpy()
        places, colour = _places(len(table), position, len(tables)), COLOURS[position % len(COLOURS)]
        if (is_open := np.isinf(ends).any(axis=1)).any():
            limits = axis.set_xlim(axis.get_xlim())
            axis.hlines(places[is_open], *ends[is_open].clip(*limits).T, color=colour, linewidth=1.6)
        if exponentiate:
            look = {"transform": axis.get_yaxis_transform(), "color": colour, "size": 8, "va": "bottom"}
            for place in places[table["estimate"] == 0]:
                axis.text(0.01, place, "Too small to draw", **look)
            for place in places[np.isinf(table["estimate"])]:
                axis.text(0.99, place, "Too large to draw", ha="right", **look)


def _draw(axis: Any, table: pd.DataFrame, position: int, n_fits: int) -> Any:
    places = _places(len(table), position, n_fits)
    colour, marker = COLOURS[position % len(COLOURS)], MARKERS[position % len(MARKERS)]
    axis.hlines(places, table["conf_low"], table["conf_high"], color=colour, linewidth=1.6)
    return axis.plot(table["estimate"].to_numpy(), places, marker, color=colour, markersize=5)[0]


def use_ratio_axis(axis: Any, side: str = "x") -> None:
    from matplotlib import ticker

    axis.set(**{f"{side}scale": "log"})
    ruler = axis.xaxis if side == "x" else axis.yaxis
    low, high = ruler.get_view_interval()
    steps = (1, 2, 5) if high < 1000 * low else (1,)
    ruler.set_major_locator(ticker.MaxNLocator(6) if high < 8 * low else ticker.LogLocator(subs=steps))
    ruler.set_major_formatter("{x:.10g}")
    ruler.set_minor_locator(ticker.NullLocator())


def _caution(fit: Estimates) -> str:
    return f" ({'; '.join(fit.failures).upper()})" if fit.failures else ""
