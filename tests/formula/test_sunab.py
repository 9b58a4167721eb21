"""sunab() against fixest, and the data on which fixest goes wrong without a word."""

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import DataError, EstimationError, FormulaError, PanelproofWarning
from support.direct_r import run_r
from support.panels import as_panel
from support.random_formulas import simulate

DATA = simulate(2).assign(first=lambda d: np.array([2003, 2005, 2006, 10000])[d.id % 4])
DATA["y"] += (DATA.year - DATA["first"] + 1).clip(0) * (DATA["first"] - 2002)
QUICK = {"engine": "python", "verify": False, "vcov": "CR1"}
TEXT = "y ~ gappy + sunab(first, year) | id + year"
ENDS = "bin.rel = list('-3' = -4:-3, '2' = 2:4)"
MORE = ["ref.p = c(.F + 0:1, -1)", "2006", ENDS, "bin.rel = 'bin::2', att = TRUE"]
TEXTS = [TEXT, *(TEXT.replace("year)", f"year, {more})") for more in MORE)]


def test_the_averages_are_fixests(tmp_path):
    lines = [
        f"fit <- feols({text}, d, weights = ~w, cluster = ~id, fixef.tol = 1e-10)\n"
        f'found <- coeftable(summary(fit, agg = "{"att" if "att =" in text else "period"}"))\n'
        f'emit("table{at}", as.matrix(found)); emit("names{at}", rownames(found))'
        for at, text in enumerate(TEXTS)
    ]
    in_r = run_r("\n".join(["library(fixest)", *lines]), d=DATA)
    for at, text in enumerate(TEXTS):
        fit = pp.feols(text, as_panel(DATA), weights="w", vcov="CR1")
        assert fit.verification.ok, fit.verification
        assert list(fit.coef.index) == in_r[f"names{at}"]
        np.testing.assert_allclose(
            np.c_[fit.coef, fit.se, fit.statistic, fit.pvalue], in_r[f"table{at}"], rtol=1e-6
        )
    assert "year::0:first::2003" in fit.source.coef.index and "bin::2" in str(fit.summary())
    assert "Sun and Abraham" in str(pp.methods(fit)) and pp.table(fit).to_frame().size
    fit.save(tmp_path / "fit.zip")
    pd.testing.assert_series_equal(pp.load(tmp_path / "fit.zip").predict(DATA), fit.predict(DATA))


def test_a_bin_with_a_name_in_words_counts_in_the_mean():
    numbered = pp.feols(f"y ~ sunab(first, year, {ENDS}, att = TRUE) | id + year", DATA, **QUICK)
    in_words = "y ~ sunab_att(first, year, bin.rel = list(early = -4:-3, `2: on` = 2:9)) | id + year"
    pd.testing.assert_frame_equal(pp.feols(in_words, DATA, **QUICK).tidy(), numbered.tidy())


@pytest.mark.parametrize("never", [0, np.inf, 2008])
def test_units_that_are_always_treated_are_no_controls(never):
    data = DATA.assign(first=DATA["first"].replace(10000, never).mask(DATA.id < 4, 1998 + DATA.id))
    with pytest.warns(PanelproofWarning, match="treated from the first period"):
        fit = pp.feols(TEXT, as_panel(data.sample(frac=1, random_state=0)), subset="id != 9", vcov="CR1")
    assert fit.verification.ok, fit.verification
    pd.testing.assert_frame_equal(
        fit.tidy(), pp.feols(TEXT, as_panel(DATA.query("id >= 4 & id != 9")), **QUICK).tidy()
    )


@pytest.mark.filterwarnings("ignore:Dropped")
def test_what_would_be_silently_wrong_is_refused():
    never = DATA["first"] == 10000
    with pytest.raises(DataError, match="never treated"):
        pp.feols(TEXT, as_panel(DATA.assign(first=DATA["first"].mask(never))), **QUICK)
    with pytest.raises(EstimationError, match="not identified"):
        pp.feols(TEXT, as_panel(DATA[~never]), **QUICK)
    assert "year::0" in pp.feols(TEXT, as_panel(DATA[~never]), subset="year < 2006", **QUICK).coef
    for more, why in {"bin.c = 2005:2006": "moves the start", "bin.rel = -2:0": "before and after"}.items():
        with pytest.raises(FormulaError, match=why):
            pp.feols(TEXT.replace("year)", f"year, {more})"), DATA, **QUICK)
    with pytest.raises(FormulaError, match="by itself"):
        pp.feols("y ~ x:sunab(first, year)", DATA)
    with pytest.raises(FormulaError, match="feols"):
        pp.gee("y ~ sunab(first, year)", as_panel(DATA))
