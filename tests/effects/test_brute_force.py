"""What no R package gives: integrated random effects, posteriors, lags, and what a fit does not determine."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import panelproof as pp
from panelproof.errors import EstimationError, LimitError, OptionError, UnsupportedError
from panelproof.estimators.common.integration import mean_derivatives
from panelproof.figures import to_png
from panelproof.formula.calculus import SMOOTH
from support.effects_in_r import simulated
from support.panels import as_panel, simulate

PYTHON = {"engine": "python", "verify": False}
NODES, MASSES = np.polynomial.hermite_e.hermegauss(120)
MASSES /= MASSES.sum()


@pytest.fixture(scope="module")
def frame():
    return simulated()


@pytest.fixture(scope="module")
def counts(frame):
    return pp.fepois("count ~ x * d + log(size) + g | id", as_panel(frame), **PYTHON)


def jacobian(function, point, step=1e-4):
    moves = step * np.eye(len(point))
    return np.column_stack([(function(point + move) - function(point - move)) / (2 * step) for move in moves])


@pytest.mark.parametrize(("family", "invert"), [("binomial", special.expit), ("poisson", np.exp)])
def test_random_slopes_are_integrated_out_with_their_uncertainty(family, invert):
    rng = np.random.default_rng(3)
    unit, x, d = np.repeat(np.arange(30), 6), rng.normal(size=180), rng.integers(2, size=180)
    mean = invert(0.3 * x + 0.4 * d + 0.8 * rng.normal(size=30)[unit] + 0.5 * rng.normal(size=30)[unit] * x)
    outcome = "cbind(y, 8 - y)" if family == "binomial" else "y"
    data = pd.DataFrame(
        {"id": unit, "x": x, "d": d, "y": rng.poisson(mean) if outcome == "y" else rng.binomial(8, mean)}
    )
    fit = pp.glmm(f"{outcome} ~ x + d + (x | id)", data, family=family, nagq=1)

    def averages(p):
        def means(x, d):
            sd = np.hypot(p[3] + p[4] * x, p[5] * x)
            return invert((p[0] + p[1] * x + p[2] * d)[:, None] + sd[:, None] * NODES) @ MASSES

        slopes = (means(x + 1e-4, d) - means(x - 1e-4, d)) / 2e-4
        return np.array([slopes.mean(), (means(x, 1) - means(x, 0)).mean(), (slopes / means(x, d)).mean()])

    point = np.r_[fit.coef, fit.parameters.roots[0][np.tril_indices(2)]]
    gradient = jacobian(averages, point)
    found = [pp.margins(fit), pp.margins(fit, "x", effect="semielasticity")]
    assert all(each.verification.ok for each in found)
    table = pd.concat([each.tidy() for each in found])
    np.testing.assert_allclose(table.estimate, averages(point), rtol=1e-6)
    np.testing.assert_allclose(
        table.std_error**2, np.diag(gradient @ fit.parameter_covariance @ gradient.T), rtol=1e-5
    )


def test_many_rows_under_one_variance():
    linear = np.random.default_rng(0).normal(size=2000)
    found = mean_derivatives("logit", linear, np.full(2000, 2.25), 4)
    np.testing.assert_allclose(found[0], special.expit(linear[:, None] + 1.5 * NODES) @ MASSES, rtol=1e-9)
    above, below = (
        mean_derivatives("logit", linear + step, np.full(2000, 2.25), 4) for step in (1e-4, -1e-4)
    )
    np.testing.assert_allclose(found[1:], np.subtract(above, below)[:-1] / 2e-4, atol=1e-8)


def test_a_posterior_is_averaged_in_every_draw():
    post = pp.load(Path(__file__).parents[1] / "saved" / "v1" / "bayes.pickle")
    data = post.model.source.frame
    means = pp.means(post, at={"x": [0, 1]})
    expected = [post.predict(data.assign(x=x), effects="population").mean() for x in (0, 1)]
    np.testing.assert_allclose(means.coef, expected)
    ratios = means.draws.iloc[:, 1] / means.draws.iloc[:, 0]
    found = means.contrasts(effect="ratio")
    np.testing.assert_allclose(found.conf_int().iloc[0], ratios.quantile([0.025, 0.975]))
    rarer = min((ratios > 1).sum(), (ratios < 1).sum())
    assert found.pvalue.item() == pytest.approx(2 * (rarer + 1) / (len(ratios) + 1))
    intercept, slope, sd = post.draws.to_numpy().T[:, :, None]
    slopes = slope * np.exp(intercept + slope * data.x.to_numpy() + sd**2 / 2)
    np.testing.assert_allclose(pp.margins(post).draws["x"], slopes.mean(axis=1))
    above, below = (post.predict(data.assign(x=data.x + step)) for step in (1e-5, -1e-5))
    found = pp.margins(post, effects="fitted").draws["x"]
    assert found.mean() == pytest.approx((above - below).mean() / 2e-5)
    np.testing.assert_allclose(pp.margins(post, scale="link").draws["x"], post.draws["x"])


def test_a_lag_moves_with_its_column_and_a_step_takes_one_unit(frame):
    fit = pp.feols("y ~ x + l(x) + d(x, 2) + I(z > 0.5) + l(y) | id", as_panel(frame))
    found = pp.margins(fit)
    assert found.verification.ok and found.tidy().contrast.tolist() == ["slope", "+1"]
    expected = fit.combine("x + l(x)").tidy()
    np.testing.assert_allclose(found.tidy().iloc[0, 1:7].astype(float), expected.iloc[0, 1:7].astype(float))
    crossing = frame.z[fit.used].between(-0.5, 0.5).mean()
    assert found.coef["z"] == pytest.approx(fit.coef.filter(like="z >").item() * crossing)


def test_the_elasticity_of_a_logged_outcome(frame):
    fit = pp.feols("log(w) ~ log(size) + g", frame, **PYTHON)
    assert pp.margins(fit, effect="elasticity").coef.to_dict() == pytest.approx(
        {"size": fit.coef["log(size)"]}
    )


@pytest.mark.parametrize(
    ("absorbed", "dummies", "options"),
    [
        ("y ~ x * d | id", "y ~ x * d + factor(id)", {"vcov": "iid"}),
        ("y ~ x * d | year", "y ~ x * d + factor(year)", {"vcov": "CR1", "ssc": "lsdv"}),
        ("y ~ x * d | id | endog ~ inst + z", "y ~ x * d + factor(id) | endog ~ inst + z", {"vcov": "HC1"}),
    ],
)
def test_means_with_absorbed_effects_equal_those_with_dummies(frame, absorbed, dummies, options):
    first, second = (
        pp.means(pp.feols(f, as_panel(frame), **options, **PYTHON), "d") for f in (absorbed, dummies)
    )
    np.testing.assert_allclose(first.coef, second.coef)
    np.testing.assert_allclose(first.vcov, second.vcov, rtol=1e-7)


def test_clusters_do_not_hide_the_noise_of_a_mean(frame):
    fit = pp.feols("y ~ x + d | id", as_panel(frame), vcov="CR1", **PYTHON)
    at_mean = pp.means(fit, at={"x": frame.x.mean()})
    plain = pp.feols(
        "y ~ 1", as_panel(frame.assign(y=frame.y - fit.coef["x"] * frame.x)), vcov="CR1", **PYTHON
    )
    assert at_mean.se.item() == pytest.approx(plain.se.item(), rel=0.02)
    assert pp.means(fit, "d").contrasts().se.item() == pytest.approx(fit.se["d"])


def test_the_interval_of_a_probability_stops_at_the_end_of_its_range():
    shares = np.array([9, 9, 10, 6, 1, 0, 4, 1])
    unit, visit = np.repeat(np.arange(8), 10), np.tile(np.arange(10), 8)
    data = pd.DataFrame({"id": unit, "arm": unit // 4, "y": (visit < shares[unit]).astype(int)})
    fit = pp.gee("y ~ arm", data, cluster="id", family="binomial", **PYTHON)
    found = pp.means(fit, "arm")
    margin = stats.t.ppf(0.995, found.df.iloc[0]) * found.se.iloc[0]
    assert margin > 0.15
    np.testing.assert_allclose(found.conf_int(0.99), [[0.85 - margin, 1], [0, 0.15 + margin]], atol=1e-8)


def test_poisson_errors_on_road_deaths():
    fit = pp.fepois(
        "fatal ~ beertax + unemp | state + year", pp.datasets.load("fatalities"), vcov="CR1", **PYTHON
    )
    # The effects keep the total of the fitted values, so the average slope is a multiple of the coefficient.
    np.testing.assert_allclose(pp.margins(fit).se, fit.se * fit.outcome_mean(), rtol=1e-6)


def test_what_the_fit_does_not_determine_is_left_out(frame):
    data = frame.assign(odd=frame.id % 2)
    with pytest.warns(pp.PanelproofWarning, match="collinear"):
        fit = pp.feols("y ~ x * odd | id", as_panel(data), **PYTHON)
    with pytest.raises(EstimationError, match="does not determine 'odd'"):
        pp.margins(fit, "odd")
    np.testing.assert_allclose(pp.margins(fit, "x", by="odd").coef, fit.coef.cumsum())
    data = data[(data.g != "c") | (data.d == 0)]
    with pytest.warns(pp.PanelproofWarning, match="collinear"):
        fit = pp.gee("y ~ g * d", as_panel(data), corstr="independence")
    with pytest.warns(pp.PanelproofWarning, match="does not determine 'g=c, d=1'"):
        means = pp.means(fit, ["g", "d"])
    assert means.verification.ok
    np.testing.assert_allclose(means.coef, data.groupby(["g", "d"]).y.mean())
    assert list(means.contrasts("d").coef.index) == ["1 vs 0 [g=a]", "1 vs 0 [g=b]"]


def test_only_the_effects_that_use_a_withheld_term_are_withheld():
    data = simulate().assign(treated=lambda d: (d.id == 1) & (d.year > 2003))
    with pytest.warns(pp.PanelproofWarning):
        fit = pp.feols("y ~ x + g + treated | id", as_panel(data), **PYTHON)
    assert pp.margins(fit).pvalue.isna().tolist() == [False, False, False, True]


def test_row_order_and_units_do_not_matter(frame, counts):
    other = frame.assign(x=frame.x * 1e6, id=frame.id.astype(str)).sample(frac=1, random_state=0)
    found = pp.margins(pp.fepois(counts.formula, as_panel(other)), by="region")
    assert found.verification.ok
    np.testing.assert_allclose(found.statistic, pp.margins(counts, by="region").statistic, rtol=1e-6)


def test_r_notices_a_wrong_derivative(frame, monkeypatch):
    fit = pp.feols("y ~ log(size)", frame)
    monkeypatch.setitem(SMOOTH, "log", SMOOTH["log1p"])
    with pytest.warns(pp.errors.DisagreementWarning):
        assert pp.margins(fit).failures == ["verification failed"]


def test_marginaleffects_checks_what_it_serves_and_is_named_only_then(frame, monkeypatch):
    fit = pp.fepois("count ~ x * g + I(x^2) + pmax(z, 0)", frame, weights="w")
    served, kinked = pp.margins(fit, ["x", "g"], by="region"), pp.margins(fit, "z")
    assert served.verification.ok and "checked by marginaleffects" in " ".join(served.methods().split())
    assert kinked.verification.ok and "marginaleffects" not in kinked.methods() + kinked.summary()
    # Our two engines share this step, so only the package can notice it.
    monkeypatch.setattr(
        "panelproof.effects.averaging.delta_covariance", lambda g, vcov: 1.01 * g @ vcov @ g.T
    )
    with pytest.warns(pp.errors.DisagreementWarning, match="marginaleffects"):
        pp.means(fit, "g")


def test_results_are_published_and_saved(counts, tmp_path):
    means = pp.means(counts, ["g", "d"])
    results = [pp.margins(counts), pp.margins(counts, "d", at={"x": range(15)}, effect="ratio"), means]
    for at, result in enumerate([*results, means.contrasts()]):
        again = pp.load(result.save(tmp_path / f"{at}.zip"))
        assert again.summary() == result.summary() and again.methods() == result.methods()
        assert f"{result.coef.iloc[0]:.2f}"[:-1] in str(pp.table([again]))
        assert to_png(again.figures()[0])
    assert "Tukey" in str(pp.table([again]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: pp.margins(fit, "log(size)"), OptionError, "not a column.*size"),
        (lambda fit: pp.margins(fit, "id"), OptionError, "is a fixed effect"),
        (lambda fit: pp.margins(fit, "d", effect="elasticity"), OptionError, "no elasticity"),
        (lambda fit: pp.margins(fit, "x", at={"g": "e"}), OptionError, "no level 'e'"),
        (lambda fit: pp.margins(fit, "x", at={"size": "big"}), OptionError, "holds numbers"),
        (lambda fit: pp.margins(fit, "x", at={"size": 0}), EstimationError, "undefined"),
        (lambda fit: pp.margins(fit, "x", at={"x": range(3000)}), LimitError, "limit is 2,000"),
        (lambda fit: pp.margins(fit).tidy(exponentiate=True), OptionError, "no log scale"),
        (lambda fit: pp.margins(fit.combine("x")), UnsupportedError, "can predict"),
        (lambda fit: pp.means(fit, "x"), OptionError, "Choose some"),
        (lambda fit: pp.means(fit, "g").contrasts(reference="a", adjust="tukey"), OptionError, "all pairs"),
    ],
)
def test_refusals(counts, call, error, message):
    with pytest.raises(error, match=message):
        call(counts)


def test_absorbed_slopes_count_as_their_dummies_do(frame):
    options = {"vcov": "HC0"}
    found = pp.margins(pp.fepois("count ~ x * d | region[z]", frame, **options), by="g")
    dummies = pp.fepois("count ~ x * d + region * z", frame, **options, **PYTHON)
    assert found.verification.ok
    np.testing.assert_allclose(found.se, pp.margins(dummies, ["x", "d"], by="g").se, rtol=1e-6)


@pytest.mark.parametrize(
    ("outcome", "model"),
    [
        ("I(y > 0)", {"link": "probit"}),
        ("w", {"family": "gamma"}),
        ("I(count^2)", {"family": "negative_binomial"}),
    ],
)
def test_absorbed_effects_under_other_links(frame, outcome, model):
    options = {"vcov": "HC0", "bias_correction": False, **model, **PYTHON}
    first, second = (
        pp.margins(pp.feglm(f"{outcome} ~ x * d {rest}", frame, **options), ["x", "d"])
        for rest in ("| year", "+ factor(year)")
    )
    np.testing.assert_allclose([first.coef, first.se], [second.coef, second.se], rtol=1e-5)
    assert ("from few rows" in first.summary()) == ("link" in model)


def test_the_classic_estimators(frame):
    fit = pp.random_effects("y ~ x * d", as_panel(frame))
    found, expected = pp.margins(fit, "x"), fit.combine(f"x + {frame.d.mean()} * x:d")
    assert found.verification.ok
    np.testing.assert_allclose([found.coef, found.se, found.df], [expected.coef, expected.se, expected.df])
    with pytest.raises(UnsupportedError, match="combine"):
        pp.means(pp.first_difference("y ~ x * d", as_panel(frame), **PYTHON), "d")
