"""The values that simulated the data lie within the posterior, and the diagnostics pass."""

import numpy as np
import pytest

import panelproof as pp

COUNTS = "y ~ x + offset(log(exposure))"
INTERCEPT, SLOPE = "sd((Intercept) | id)", "sd(x | id)"
CASES = {
    "gaussian, correlated slopes and crossed": (
        "gaussian",
        "y ~ x + (1 + x | id) + (1 | year)",
        {"units": 120, "periods": 15, "slope_sd": 0.4, "cor": 0.6, "year_sd": 0.5},
        {SLOPE: 0.4, "cor((Intercept), x | id)": 0.6, "sd((Intercept) | year)": 0.5, "sigma": 0.8},
    ),
    "binomial, nested": (
        "binomial",
        "cbind(y, trials - y) ~ x + (1 | school/id)",
        {"units": 120, "school_sd": 0.6},
        {"sd((Intercept) | id:school)": 0.7, "sd((Intercept) | school)": 0.6},
    ),
    "bernoulli": (
        "bernoulli",
        "y ~ x + (1 | id)",
        {"units": 100, "periods": 12, "sd": 1.2},
        {INTERCEPT: 1.2},
    ),
    "poisson, uncorrelated slopes": (
        "poisson",
        COUNTS + " + (1 + x || id)",
        {"units": 80, "slope_sd": 0.3},
        {INTERCEPT: 0.7, SLOPE: 0.3},
    ),
    "negative binomial": (
        "negative_binomial",
        COUNTS + " + (1 | id)",
        {"units": 100},
        {INTERCEPT: 0.7, "size": 3},
    ),
    "poisson, no random effect": ("poisson", COUNTS, {"sd": 0}, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_recovery(name, simulate):
    family, formula, design, truth = CASES[name]
    frame = simulate(family, **design)
    post = pp.bayes(formula, frame, family=family, draws=700, tune=150, seed=1, n_jobs=1)
    assert post.converged
    for parameter, value in {"(Intercept)": 0.5, "x": 0.3, **truth}.items():
        low, high = post.draws[parameter].quantile([0.002, 0.998])
        assert low < value < high, parameter
        assert post.draws[parameter].std() < 0.4 * value, parameter
    if INTERCEPT in truth:
        effects = post.shrinkage("id", "(Intercept)")
        true = frame.groupby("id").effect.first()
        assert true.between(effects.conf_low, effects.conf_high).mean() > 0.87
        assert np.corrcoef(true, effects.estimate)[0, 1] > 0.8


def test_recovery_of_a_trend_in_calendar_years(simulate, short_run):
    """Uncentred years make the true coefficients huge in standard units. The defaults must not shrink them."""
    frame = simulate("gaussian", units=60, periods=10)
    frame["treated"], time = frame.id % 2, frame.year - 2004.5
    frame["y"] += (
        0.2 * frame.treated * time
        + 0.05 * time**2
        + np.random.default_rng(0).normal(0, 0.1, 61)[frame.id] * time
    )
    post = short_run("y ~ x + treated * year + I(year^2) + (1 + year | id)", frame, draws=300, tune=100)
    assert post.coef["treated:year"] == pytest.approx(0.2, abs=3 * 0.035)
    assert post.coef["I(year^2)"] == pytest.approx(0.05, abs=3 * 0.0045)
    assert post.draws["sd(year | id)"].median() == pytest.approx(0.1, abs=0.05)
