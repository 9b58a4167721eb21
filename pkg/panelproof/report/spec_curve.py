"""One coefficient across many fits, sorted, over a grid of the choices that made each."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import LimitError, OptionError, counted, did_you_mean, listing
from panelproof.figures import COLOURS, GREY, add_title, new_figure, rounded, shortened, wrapped
from panelproof.formula.labels import Labeller, Naming
from panelproof.report.coefficients import add_cautions, use_ratio_axis
from panelproof.report.terms import Fits, named_fits
from panelproof.results.estimates import Estimates
from panelproof.results.fit import Fit
from panelproof.results.several import SeveralFits

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CHOICES = 150
_BLUE, _RED, _BLACK = COLOURS[0], COLOURS[1], COLOURS[-1]


def spec_curve(
    fits: Fits,
    term: str,
    *,
    labels: Mapping[str, str] | None = None,
    level: float = 0.95,
    exponentiate: bool = False,
    title: str | None = None,
) -> "Figure":
    """A specification curve: one coefficient's estimates in order of size, above the choices behind each.

    Args:
        fits: The result of a call with several outcomes, steps or samples; or any list or mapping of fits.
        term: The coefficient. Fits that lack it are left out, and counted.
        labels: Names for columns of the data or for coefficients. They add to the Panel's.
        level: The intervals' level.
        exponentiate: Show odds, risk or rate ratios, on a log axis.
        title: The plot's title.
    """
    given, naming = named_fits(fits, None), Naming(labels or {}, {})
    columns = {name: fit for name, fit in given.items() if term in fit.coef.index}
    if not columns:
        known = dict.fromkeys(name for fit in given.values() for name in fit.coef.index)
        raise OptionError(f"No fit has a coefficient {term!r}. {did_you_mean(term, known)}")
    rows = {name: fit.tidy(level, exponentiate).set_index("term").loc[term] for name, fit in columns.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values("estimate", kind="stable")
    samples = fits.samples if isinstance(fits, SeveralFits) else {}
    grid = _grid({name: _choices(fit, naming, samples.get(name)) for name, fit in columns.items()})
    kinds = _kinds(table, columns, float(exponentiate))
    below = 0.2 * (len(grid.columns) + 1.3 * len(grid.columns.unique(0))) if len(grid.columns) else 0.01
    figure, (curve, choices) = new_figure(9, 3.9 + below, nrows=2, sharex=True, height_ratios=[3, below])
    _draw_curve(curve, table, kinds, float(exponentiate))
    _draw_grid(choices, grid.loc[table.index], kinds)
    first = next(iter(columns.values()))
    quantity = (
        " or ".join(dict.fromkeys(fit.ratio_name for fit in columns.values())) if exponentiate else "estimate"
    )
    words = wrapped(first.term_labels(naming)[term], 36)
    curve.set_ylabel(f"{words}\n{quantity} and {100 * level:g}% interval")
    if exponentiate:
        use_ratio_axis(curve, "y")
    _draw_unbounded(curve, table, kinds)
    left_out = {
        "lack the term": len(given) - len(columns),
        "failed": len(fits.errors) if isinstance(fits, SeveralFits) else 0,
    }
    absent = " and ".join(f"{count:,} that {why}" for why, count in left_out.items() if count)
    caption = f"{counted(len(table), 'fit')} in order of estimate; the median is {rounded(table['estimate'].median())}"
    choices.set_xlabel(caption + (f". Not shown: {absent}" if absent else ""))
    add_cautions(figure, choices, columns, [term])
    if title:
        add_title(figure, title)
    return figure


def _choices(fit: Estimates, naming: Naming, sample: str | None) -> list[tuple[str, str]]:
    """Each under its heading."""
    found = [("Outcome", fit.outcome_label(naming)), ("Model", fit.title)]
    if isinstance(fit, Fit):
        model, words = fit.model, Labeller(fit.model, naming)
        blocks = {
            "Terms": model.regressors,
            "Instrumented": model.endogenous,
            "Instruments": model.instruments,
        }
        for heading, block in blocks.items():
            found += [
                (heading, " × ".join(map(words.variable, one))) for one in (block.terms if block else ())
            ]
        found += [("Effects", label.removesuffix(" fixed effects")) for label in fit.table_effects(naming)]
        found += [("Weights", model.options["weights"] or "none")]
        found += [("Standard errors", fit.table_facts()["Standard errors"])]
        sample = sample or model.sample_name or model.options.get("subset")
    return [*found, ("Sample", sample or "all")]


def _grid(choices: Mapping[str, list[tuple[str, str]]]) -> pd.DataFrame:
    """A row for each fit, and a column for each choice that not all of them make."""
    order = ["Outcome", "Model", "Terms", "Instrumented", "Instruments", "Effects", "Sample", "Weights"]
    made = dict.fromkeys(choice for own in choices.values() for choice in own)
    listed = sorted(made, key=lambda choice: order.index(choice[0]) if choice[0] in order else len(order))
    marks = [[choice in own for choice in listed] for own in map(set, choices.values())]
    grid = pd.DataFrame(marks, index=list(choices), columns=pd.MultiIndex.from_tuples(listed))
    grid = grid.loc[:, ~grid.all()]
    if len(grid.columns) > MAX_CHOICES:
        raise LimitError(
            f"The fits differ in {len(grid.columns):,} choices, of {listing(grid.columns.unique(0))}, and a curve "
            f"shows {MAX_CHOICES} at most. Draw some of the fits at a time."
        )
    return grid


def _kinds(
    table: pd.DataFrame, fits: Mapping[str, Estimates], null: float
) -> list[tuple[str, str, np.ndarray]]:
    """The legend's entries, each with its colour and its fits."""
    failed = np.array([bool(fits[name].failures) for name in table.index])
    low, high = table["conf_low"].to_numpy(), table["conf_high"].to_numpy()
    kinds = [
        (f"Below {null:g}", _RED, (high < null) & ~failed),
        (f"Interval covers {null:g}", GREY, (low <= null) & (high >= null) & ~failed),
        (f"Above {null:g}", _BLUE, (low > null) & ~failed),
        ("No valid interval", COLOURS[4], np.isnan(low) & ~failed),
        ("FAILED", _BLACK, failed),
    ]
    return [kind for kind in kinds if kind[2].any()]


def _width(n_fits: int) -> float:
    """Of one fit's place, in points."""
    return 480 / n_fits


def _draw_curve(
    axis: Any, table: pd.DataFrame, kinds: list[tuple[str, str, np.ndarray]], null: float
) -> None:
    places, width = np.arange(1, len(table) + 1), _width(len(table))
    for name, colour, chosen in kinds:
        own = table[chosen]
        axis.vlines(places[chosen], own["conf_low"], own["conf_high"], colour, lw=min(2, width), alpha=0.45)
        size = float(np.clip(0.8 * width, 2, 5))
        axis.plot(places[chosen], own["estimate"], "o", color=colour, ms=size, label=f"{name} ({len(own):,})")
    axis.axhline(null, color=GREY, linewidth=1, linestyle="--", zorder=0)
    axis.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=len(kinds),
        frameon=False,
        markerscale=6 / size,
        fontsize=9,
    )
    axis.set_xlim(0.5 - 0.005 * len(table), 0.5 + 1.005 * len(table))
    axis.xaxis.get_major_locator().set_params(integer=True)
    axis.tick_params(axis="x", length=0)


def _draw_unbounded(axis: Any, table: pd.DataFrame, kinds: list[tuple[str, str, np.ndarray]]) -> None:
    """Infinite intervals, as weak instruments give, run to the edge that the finite ones have set."""
    ends, limits = table[["conf_low", "conf_high"]].to_numpy(dtype=float), axis.get_ylim()
    places, is_open = np.arange(1, len(table) + 1), np.isinf(ends).any(axis=1)
    for _, colour, chosen in kinds:
        if (own := chosen & is_open).any():
            axis.vlines(
                places[own], *ends[own].clip(*limits).T, colour, lw=min(2, _width(len(table))), alpha=0.45
            )
    axis.set_ylim(limits)


def _draw_grid(axis: Any, grid: pd.DataFrame, kinds: list[tuple[str, str, np.ndarray]]) -> None:
    places, width = np.arange(1, len(grid) + 1), min(6, 0.9 * _width(len(grid)))
    ticks: dict[float, str] = {}
    height, headings = 0.0, []
    for heading in grid.columns.unique(0):
        headings.append(len(ticks))
        ticks[height] = heading
        for label, marks in grid[heading].items():
            height += 1
            ticks[height] = shortened(label, 44)
            axis.axhspan(height - 0.4, height + 0.4, color="#F2F2F2", lw=0, zorder=0)
            for _, colour, chosen in kinds:
                axis.vlines(places[chosen & marks.to_numpy()], height - 0.32, height + 0.32, colour, lw=width)
        height += 1.3
    axis.set_yticks(list(ticks), list(ticks.values()), fontsize=9)
    for at in headings:
        axis.get_yticklabels()[at].set_fontweight("bold")
    axis.set_ylim(height - 0.6, -0.7)
    axis.tick_params(axis="y", length=0)
    axis.spines["left"].set_visible(False)
