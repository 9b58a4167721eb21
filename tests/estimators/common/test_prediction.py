"""Predictions of mixed models, against integration and the textbook's best linear predictor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import panelproof as pp
from panelproof.errors import DataError, UnsupportedError
from panelproof.estimators.common.prediction import Request, read_request
from support.glm_panels import panel_of, simulate

FRAME = simulate(6, units=80, waves=6, sd=1.2, slope_sd=0.6)
OLD, NEW = FRAME[FRAME["id"] <= 70], FRAME[FRAME["id"] > 70]
FAMILIES = ["gaussian", "binomial", "poisson", "negative_binomial"]


def fit_to(formula, family="gaussian", frame=OLD):
    return pp.glmm(formula, panel_of(frame), family=family, engine="python", verify=False)


def posterior_mean(fit, row, history):
    """By the trapezoid rule on a fine grid."""
    effects = np.linspace(-12, 12, 4001) * fit.re_sd
    inverse = {"identity": np.positive, "logit": special.expit, "log": np.exp}[fit.link]
    density = stats.norm.pdf(effects, scale=fit.re_sd)
    for x, y in zip(history["x"], history[fit.family], strict=True):
        mean = inverse(fit.coef.iloc[0] + fit.coef["x"] * x + effects)
        if fit.family == "negative_binomial":
            density *= stats.nbinom.pmf(y, fit.size, fit.size / (fit.size + mean))
        elif fit.family == "gaussian":
            density *= stats.norm.pdf(y, mean, fit.sigma)
        else:
            density *= (stats.poisson if fit.family == "poisson" else stats.bernoulli).pmf(y, mean)
    means = inverse(fit.coef.iloc[0] + fit.coef["x"] * row.x + effects)
    return integrate.trapezoid(means * density) / integrate.trapezoid(density)


@pytest.mark.parametrize("family", FAMILIES)
def test_means_over_the_random_effect(family):
    fit = fit_to(f"{family} ~ x + (1 | id)", family)
    history = NEW[(NEW["year"] < 2009) & (NEW["id"] < 78)]
    rows = pd.concat([OLD.head(2), NEW[NEW["year"] == 2009]]).drop(columns=family)
    seen = pd.concat([OLD, history])
    population = [posterior_mean(fit, row, seen[:0]) for row in rows.itertuples()]
    assert_allclose(fit.predict(rows)[2:], population[2:], rtol=1e-9)
    assert_allclose(fit.predict(rows[["x"]], effects="population"), population, rtol=1e-9)
    informed = [posterior_mean(fit, row, seen[seen["id"] == row.id]) for row in rows.itertuples()]
    predicted = fit.predict(rows, history=history, effects="mean")
    assert predicted.index.equals(rows.index)
    assert_allclose(predicted, informed, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("random", ["(1 | id)", "(x | id) + (1 | rater)", "(1 | region/id)"])
def test_a_new_subject_with_a_known_subjects_history_gets_its_prediction(family, random):
    fit = fit_to(f"{family} ~ x + offset(log(exposure)) + {random}", family)
    assert_allclose(fit.predict(OLD), fit.fitted, rtol=1e-12)
    twins = OLD.assign(id="twin of " + OLD["id"].astype(str))
    assert_allclose(fit.predict(twins, history=twins[::-1]), fit.fitted, rtol=1e-5, atol=1e-7)


def test_new_slopes_and_nested_groups_get_the_best_linear_predictor():
    fit = fit_to("gaussian ~ x + (x | id) + (1 | region)")
    rows = NEW.assign(region=100 + NEW["id"] % 2)
    past = (rows["year"] < 2009).to_numpy() & (rows["id"] < 79).to_numpy()
    a, b, ab, region, residual = fit.variance_components()["covariance"]
    columns = np.column_stack([np.ones(len(rows)), rows["x"]])
    same_unit, same_region = (np.equal.outer(*[rows[key].to_numpy()] * 2) for key in ("id", "region"))
    covariance = columns @ [[a, ab], [ab, b]] @ columns.T * same_unit + region * same_region
    fixed = columns @ fit.coef.to_numpy()
    weights = np.linalg.solve(
        covariance[past][:, past] + residual * np.eye(past.sum()), (rows["gaussian"] - fixed)[past]
    )
    assert_allclose(
        fit.predict(rows[~past], history=rows[past]), (fixed + covariance[:, past] @ weights)[~past]
    )


def test_a_new_subjects_slope_is_averaged_too():
    fit = fit_to("poisson ~ x + (x | id)", "poisson")
    a, b, ab = fit.variance_components()["covariance"]
    variance = a + 2 * ab * NEW["x"] + b * NEW["x"] ** 2
    assert_allclose(fit.predict(NEW), np.exp(fit.coef.iloc[0] + fit.coef["x"] * NEW["x"] + variance / 2))
    with pytest.raises(UnsupportedError, match="single random intercept"):
        fit.predict(NEW, effects="mean")


def test_the_new_rows_own_outcomes_are_never_used():
    fit = fit_to("poisson ~ x + (1 | id)", "poisson")
    history, rows = NEW[NEW["year"] < 2009], NEW[NEW["year"] == 2009]
    assert fit.predict(rows.assign(poisson=999), history=history).equals(fit.predict(rows, history=history))


def test_history_supplies_lags_and_may_have_holes():
    frame = FRAME.assign(year=FRAME["year"].rank(method="dense").astype(int))
    lags = frame[["id", "year", "x"]].assign(year=frame["year"] + 1).rename(columns={"x": "lagged"})
    frame = frame.merge(lags, how="left")
    frame.loc[frame["year"] == 3, "poisson"] = np.nan
    old, history, rows = (
        frame.query("id <= 70"),
        frame.query("id > 70 and year < 6"),
        frame.query("id > 70 and year == 6"),
    )
    by_lag = fit_to("poisson ~ l(x) + (1 | id)", "poisson", old).predict(rows, history=panel_of(history))
    by_column = fit_to("poisson ~ lagged + (1 | id)", "poisson", old).predict(rows, history=history)
    assert by_lag.notna().any()
    assert_allclose(by_lag, by_column)


def test_history_that_cannot_be_used_is_reported():
    fit = fit_to("poisson ~ x + (1 | id)", "poisson")
    with pytest.warns(pp.PanelproofWarning, match="Ignored 3 rows"):
        assert fit.predict(OLD, history=OLD.head(3)).equals(fit.predict(OLD))
    with pytest.raises(DataError, match="'poisson' is not in the data"):
        fit.predict(NEW, history=NEW.drop(columns="poisson"))
    with pytest.raises(DataError, match="whole numbers"):
        fit.predict(NEW, history=NEW.assign(poisson=-1))
    assert fit.predict(NEW, history=NEW[:0]).equals(fit.predict(NEW))


def test_history_without_trials_leaves_a_group_new():
    fit = fit_to("cbind(successes, trials - successes) ~ x + (1 | id)", "binomial")
    assert fit.predict(NEW, history=NEW.assign(successes=0, trials=0)).equals(fit.predict(NEW))
    with pytest.raises(DataError, match="whole numbers"):
        fit.predict(NEW, history=NEW.assign(successes=-1, trials=-1))


def test_the_mean_takes_its_variances_from_the_parameters_given():
    fit = fit_to("poisson ~ x + (1 | id)", "poisson")
    rows, _ = read_request(fit, Request(population=True))
    other = fit.parameters._replace(coef=np.array([1.0, 2.0]), roots=(np.array([[0.5]]),))
    assert_allclose(fit.mean(rows, other), np.exp(1 + 2 * OLD["x"][fit.fitted.index] + 0.5**2 / 2))
