"""A panel whose unit is a pair of columns, as in trade data."""

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import DataError

QUICK = {"engine": "python", "verify": False}
TRADE = pd.MultiIndex.from_product(
    [list("abcde"), [1, 2, 10], range(2001, 2007)], names=["origin", "to", "year"]
)
TRADE = TRADE.to_frame(index=False).sample(frac=0.9, random_state=0)
TRADE[["x", "y"]] = np.random.default_rng(0).normal(size=(len(TRADE), 2))


def test_it_is_the_panel_of_the_pairs():
    panel = pp.Panel(TRADE, unit=["origin", "to"], time="year")
    by_hand = pp.Panel(TRADE.assign(pair=TRADE.groupby(["origin", "to"]).ngroup()), "pair", "year")
    assert (panel.unit, panel.n_units) == ("origin^to", 15) and "origin^to" not in TRADE
    fit = pp.feols("y ~ l(x) + l(y) | origin^to + origin^year", panel, vcov="CR1")
    expected = pp.feols("y ~ l(x) + l(y) | pair + origin^year", by_hand, vcov="CR1", **QUICK)
    assert fit.verification.ok
    pd.testing.assert_frame_equal(fit.tidy(), expected.tidy())
    assert any("Nickell" in caution.text for caution in fit.cautions)
    pd.testing.assert_series_equal(fit.predict(TRADE).loc[fit.fitted.index], fit.fitted, check_names=False)


def test_the_pairs_follow_their_columns_and_may_come_from_the_index():
    panel = pp.Panel(TRADE.set_index(["origin", "to", "year"]), ("origin", "to"), "year")
    renamed = panel.assign(origin=lambda d: d.origin.str.upper())
    assert renamed.keys.units[0] == "A_1" and panel.keys.units[0] == "a_1"


def test_pairs_that_are_incomplete_or_would_share_a_label_are_refused():
    with pytest.raises(DataError, match="'to' is empty"):
        pp.Panel(TRADE.assign(to=TRADE.to.mask(TRADE.year == 2002)), ["origin", "to"], "year")
    alike = pd.DataFrame({"a": ["x_y", "x"], "b": ["z", "y_z"], "year": [1, 2]})
    with pytest.raises(DataError, match="x_y_z"):
        pp.Panel(alike, ["a", "b"], "year")
