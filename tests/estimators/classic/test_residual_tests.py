import itertools

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import EstimationError, OptionError, UnsupportedError
from support.panels import as_panel, dummies, simulate

PYTHON = {"engine": "python", "verify": False}


def test_wooldridge_respects_gaps_and_year_effects():
    frame = simulate(units=30, periods=9)

    def with_previous(rows):
        return rows.merge(rows.assign(year=rows.year + 1), on=["id", "year"], suffixes=("", "0"))

    pairs = with_previous(frame[["id", "year", "x", "y"]])
    design, change = np.column_stack([pairs.x - pairs.x0, dummies(pairs, "year")]), pairs.y - pairs.y0
    pairs = pairs[["id", "year"]].assign(e=change - design @ np.linalg.lstsq(design, change)[0])
    expected = pp.feols("e ~ e0", with_previous(pairs), cluster="id", vcov="CR2", **PYTHON).wald("e0 = -0.5")
    test = pp.feols("y ~ x | id + year", as_panel(frame.sample(frac=1, random_state=0))).serial_correlation()
    assert test.verification.ok
    assert (test.statistic, test.p_value) == pytest.approx((expected.statistic, expected.p_value))


def test_pesaran_equals_a_sum_over_pairs():
    frame = simulate(units=15, periods=12)
    fit = pp.feols("y ~ x | id", as_panel(frame))
    wide = frame.assign(e=fit.residuals).pivot(index="year", columns="id", values="e")
    shared = [wide[list(pair)].dropna() for pair in itertools.combinations(wide, 2)]
    terms = [np.sqrt(len(both)) * np.corrcoef(both.T)[0, 1] for both in shared]
    test = fit.cross_dependence()
    assert test.verification.ok
    assert test.statistic == pytest.approx(sum(terms) / np.sqrt(len(terms)))


def test_both_find_what_is_there():
    frame = simulate(units=60, periods=10, missing=0)
    frame["y"] = frame.groupby("id").inst.cumsum() + 3 * np.sin(frame.year)
    fit = pp.feols("y ~ x | id", as_panel(frame), **PYTHON)
    assert max(fit.serial_correlation().p_value, fit.cross_dependence().p_value) < 1e-4


def test_sizes_with_eight_units():
    rejected = []
    for seed in range(50):
        frame = simulate(units=8, periods=10, seed=seed, missing=0)
        panel = as_panel(
            frame.assign(y=frame.inst * (1 + frame.id / 4) + frame.groupby("id").inst2.transform("first"))
        )
        fixed, random = pp.feols("y ~ x | id", panel, **PYTHON), pp.random_effects("y ~ x", panel, **PYTHON)
        tests = [fixed.serial_correlation(), fixed.cross_dependence(), pp.hausman(fixed, random)]
        rejected.append([test.p_value < 0.05 for test in tests])
    # A test of size 5% passes this bound 99.7% of the time.
    assert (np.sum(rejected, axis=0) <= 7).all()


@pytest.mark.parametrize("formula", ["y ~ x | id + year", "y ~ x + factor(year) | id", "y ~ x | region^year"])
def test_pesaran_is_refused_after_time_effects(formula):
    with pytest.raises(UnsupportedError, match="time effects"):
        pp.feols(formula, as_panel(simulate(units=40)), **PYTHON).cross_dependence()


def test_other_refusals():
    frame = simulate(units=40)
    with pytest.raises(EstimationError, match="too few periods"):
        pp.feols("y ~ x | id", as_panel(frame[frame.year < 2004]), **PYTHON).cross_dependence()
    with pytest.raises(EstimationError, match="three consecutive"):
        pp.feols("y ~ x | id", as_panel(frame[frame.year < 2003]), **PYTHON).serial_correlation()
    with pytest.raises(UnsupportedError, match=r"pp\.gmm"):
        pp.feols("y ~ l(y) | id", as_panel(frame), **PYTHON).serial_correlation()
    with pytest.raises(OptionError, match="Panel"):
        pp.feols("y ~ x | id", frame, **PYTHON).serial_correlation()


@pytest.mark.parametrize("estimator", [pp.random_effects, pp.between, pp.first_difference])
def test_a_lagged_outcome_gets_no_test(estimator):
    fit = estimator("y ~ l(y) + x", as_panel(simulate(units=40, periods=6)), **PYTHON)
    assert np.isnan(fit.pvalue["l(y)"]) and np.isfinite(fit.coef["l(y)"])
