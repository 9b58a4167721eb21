"""Long names and wide numbers stay inside a figure, and off each other."""

from itertools import pairwise

import numpy as np
import pytest

import panelproof as pp
from panelproof.figures import new_figure, shortened, wrapped
from support.panels import as_panel, simulate

QUICK = {"engine": "python", "verify": False}
X, Z = (
    "public_health_expenditure_per_capita_constant_2015_usd",
    "share_of_population_aged_65_and_over_living_alone",
)
DATA = simulate(units=12).rename(columns={"x": X, "z": Z})
DATA["id"] = "United Kingdom of Great Britain and Northern Ireland, district " + DATA["id"].astype(str)
PANEL = as_panel(DATA)
PLOTS = {
    "coefficients": lambda: pp.coefplot(pp.feols(f"y ~ {X} * {Z} * g", PANEL, **QUICK), title=f"{X} and {Z}"),
    "influence": lambda: pp.feols(f"y ~ {X} + {Z} | id", PANEL, **QUICK).influence().plot(),
    "coverage": PANEL.plot_coverage,
    "errors": lambda: pp.compare(PANEL, "y", [X], ["ols"], split=pp.UnitSplit(2)).plot("errors"),
}


def overlap(labels):
    return any(one.get_window_extent().overlaps(other.get_window_extent()) for one, other in pairwise(labels))


@pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
@pytest.mark.parametrize("kind", PLOTS)
def test_rows_keep_distinct_labels_within_the_figure(kind):
    figure = PLOTS[kind]()
    figure.draw_without_rendering()
    drawn, labels = figure.get_tightbbox(), figure.axes[0].get_yticklabels()
    assert drawn.x0 >= 0 and drawn.x1 <= figure.get_figwidth()
    assert len({label.get_text() for label in labels}) == len(labels) > 1
    assert not overlap(labels) and not overlap([axis.xaxis.label for axis in figure.axes])


@pytest.mark.parametrize("limits", [(75_000, 225_000), (-0.0001, 0.0001), (0, 1)])
def test_wide_numbers_get_fewer_ticks(limits):
    figure, axis = new_figure(4, 2)
    axis.set_xlim(limits)
    figure.draw_without_rendering()
    assert len(axis.get_xticklabels()) > 2 and not overlap(axis.get_xticklabels())


def test_labels_break_between_words_and_keep_their_ends():
    assert wrapped("income_per_head in $", 12) == "income_per_\nhead in \\$"
    assert wrapped("one two three four five", 9, 2) == "one two\nthre…five"
    assert shortened("North district 12", 9) == "Nort…t 12"


def test_a_ratio_that_overflows_is_named():
    data = simulate()
    fit = pp.fepois("count ~ I(x / 1e6) + z", data, **QUICK)
    with np.errstate(over="ignore"):
        figure = pp.coefplot(fit, exponentiate=True, separate=False)
    assert fit.coef.iloc[1] > 1000
    assert [text.get_text() for text in figure.axes[0].texts] == ["Too large to draw"]
