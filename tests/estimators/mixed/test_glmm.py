"""Mixed models against lmer and glmer called directly, and against numerical integration."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import panelproof as pp
from panelproof.errors import (
    DataError,
    EstimationError,
    FormulaError,
    LimitError,
    OptionError,
    UnsupportedError,
)
from support import load_case
from support.direct_r import run_r
from support.glm_panels import panel_of, simulate

FRAME = simulate(12, units=70, waves=6, sd=0.9, slope_sd=0.5)
PANEL = panel_of(FRAME)
MODELS = {
    "reml": ("gaussian ~ x + f + (1 | id)", {}),
    "ml-slopes": ("gaussian ~ x + offset(z) + (x | id)", {"reml": False}),
    "reml-crossed": ("gaussian ~ x + (1 | rater) + (x || id)", {}),
    "reml-nested": ("gaussian ~ x + (1 | region/id)", {}),
    "logit": ("binomial ~ x + z + (1 | id)", {"family": "binomial", "nagq": 1}),
    "logit-points": ("binomial ~ x + z + (1 | id)", {"family": "binomial", "nagq": 7}),
    "trials-slopes": ("cbind(successes, trials - successes) ~ x + (x | id)", {"family": "binomial"}),
    "poisson": ("poisson ~ x + offset(log(exposure)) + (1 | id)", {"family": "poisson", "nagq": 1}),
    "poisson-crossed": ("poisson ~ x + (1 | rater) + (1 | region/id)", {"family": "poisson"}),
}


@pytest.fixture(scope="module")
def lme4():
    code = ["library(lme4); tight <- list(rhoend = 1e-10, maxfun = 1e5); frame$id <- factor(frame$id)"]
    for name, (formula, options) in MODELS.items():
        reml = str(options.get("reml", True)).upper()
        call = f"lmer({formula}, frame, {reml}, lmerControl('bobyqa', optCtrl = tight))"
        if family := options.get("family"):
            control = "glmerControl('bobyqa', tolPwrss = 1e-13, calc.derivs = TRUE, optCtrl = tight)"
            call = f"glmer({formula}, frame, {family}, {control}, nAGQ = {options.get('nagq', 1)})"
        code.append(f"""
        m <- {call}; effects <- as.data.frame(ranef(m))
        emit("{name} coef", fixef(m)); emit("{name} se", sqrt(diag(vcov(m)))); emit("{name} fitted", fitted(m))
        emit("{name} criteria", c(logLik(m), AIC(m), BIC(m))); emit("{name} spreads", as.data.frame(VarCorr(m))$sdcor)
        emit("{name} modes", effects$condval); emit("{name} errors", effects$condsd)
        emit("{name} pearson", sum(residuals(m, "pearson")^2) / df.residual(m))
        """)
    code.append("""
    control <- glmerControl('bobyqa', tolPwrss = 1e-9, optCtrl = tight)
    m <- glmer.nb(negative_binomial ~ x + (1 | id), frame, control = control, nb.control = control)
    emit("nb", c(fixef(m), getME(m, "theta"), getME(m, "glmer.nb.theta"), logLik(m)))
    """)
    return run_r("\n".join(code), frame=FRAME.assign(region=FRAME["region"].map("r{}".format)))


@pytest.mark.parametrize("engine", ["r", "python"])
@pytest.mark.parametrize("name", MODELS)
def test_matches_lme4(lme4, name, engine):
    formula, options = MODELS[name]
    fit = pp.glmm(formula, PANEL, **options, vcov="model", engine=engine, verify=engine == "r")
    assert fit.verification.ok or engine == "python"
    assert fit.converged and not fit.singular
    assert_allclose(fit.coef, lme4[f"{name} coef"], atol=2e-5)
    assert_allclose(fit.se, lme4[f"{name} se"], rtol=1e-3)
    assert_allclose([fit.loglik, fit.aic, fit.bic], lme4[f"{name} criteria"], rtol=1e-8)
    assert_allclose(fit.fitted, lme4[f"{name} fitted"], rtol=1e-4, atol=1e-5)
    effects, spreads = fit.random_effects(), fit.variance_components()["sd_or_correlation"]
    for found, part in (
        (spreads, "spreads"),
        (effects["estimate"], "modes"),
        (effects["std_error"], "errors"),
    ):
        assert_allclose(np.sort(found), np.sort(lme4[f"{name} {part}"]), atol=5e-5)
    if name.startswith(("poisson", "trials")):
        assert fit.overdispersion["ratio"] == pytest.approx(lme4[f"{name} pearson"].item(), rel=1e-4)


@pytest.mark.parametrize("engine", ["r", "python"])
def test_negative_binomial_matches_glmer_nb(lme4, engine):
    fit = pp.glmm(
        "negative_binomial ~ x + (1 | id)", PANEL, family="negative binomial", nagq=1, engine=engine
    )
    assert_allclose([*fit.coef, fit.re_sd, fit.size, fit.loglik], lme4["nb"], rtol=1e-4)


def integrated_loglik(frame, family, intercept, slope, sd, size=None):
    effects = np.linspace(-8, 8, 801)
    linear = (intercept + slope * frame["x"].to_numpy())[:, None] + sd * effects
    if family == "binomial":
        rows = stats.binom.logpmf(frame[["successes"]], frame[["trials"]], 1 / (1 + np.exp(-linear)))
    elif family == "poisson":
        rows = stats.poisson.logpmf(frame[[family]], np.exp(linear))
    else:
        rows = stats.nbinom.logpmf(frame[[family]], size, size / (size + np.exp(linear)))
    members = frame["id"].unique()[:, None] == frame["id"].to_numpy()
    return np.log(integrate.trapezoid(np.exp(members @ rows) * stats.norm.pdf(effects), effects)).sum()


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
def test_many_points_give_the_true_likelihood_and_its_curvature(family):
    from statsmodels.tools.numdiff import approx_fprime, approx_hess3

    small = FRAME[FRAME["id"] <= 20]
    outcome = "cbind(successes, trials - successes)" if family == "binomial" else family
    fit = pp.glmm(f"{outcome} ~ x + (1 | id)", small, family=family, nagq=31, vcov="model")
    params = np.array([*fit.coef, fit.re_sd, *[fit.size] * (family == "negative_binomial")])

    def loglik(at):
        return integrated_loglik(small, family, *at)

    assert fit.loglik == pytest.approx(loglik(params), abs=1e-7)
    assert np.abs(approx_fprime(params, loglik, centered=True)).max() < 1e-5
    assert_allclose(fit.se, np.sqrt(np.diag(np.linalg.inv(-approx_hess3(params, loglik))))[:2], rtol=1e-4)


@pytest.mark.parametrize("random", ["(1 | id)", "(1 | id) + (1 | rater)"])
def test_counts_in_the_millions_keep_the_likelihoods_digits(random):
    means = 1e7 * np.exp(FRAME["z"] + FRAME["x"] / 10 + np.sin(FRAME["rater"]) * ("rater" in random))
    frame = FRAME.assign(y=np.random.default_rng(0).poisson(means))
    assert pp.glmm(f"y ~ x + {random}", frame, family="poisson").verification.ok


def test_auto_adds_points_until_the_laplace_bias_is_gone():
    case, data = load_case("glmm-collapsed-se")
    auto = pp.glmm(case["formula"], data, family="binomial")
    exact = pp.glmm(case["formula"], data, family="binomial", nagq=100, engine="python", verify=False)
    assert auto.nagq_auto and auto.nagq > 15 and auto.converged and auto.verification.ok
    assert (np.abs(auto.coef - exact.coef) < 0.01 * exact.se).all()
    assert abs(case["expect"]["coef"]["(Intercept)"] - auto.coef.iloc[0]) > exact.se.iloc[0]


def test_quadrature_that_never_settles_says_so():
    frame, rng = simulate(3, units=600), np.random.default_rng(0)
    frame["binomial"] = 14 * rng.normal(size=601)[frame["id"]] + frame["x"] > rng.logistic(size=len(frame))
    with pytest.warns(pp.PanelproofWarning, match="quadrature did not converge"):
        fit = pp.glmm("binomial ~ x + (1 | id)", frame, family="binomial", engine="python", verify=False)
    assert not fit.converged
    assert "NOT converge" in fit.summary()
    with pytest.warns(pp.PanelproofWarning, match="all but separate"):
        laplace = pp.glmm(fit.formula, frame, family="binomial", nagq=1, engine="python", verify=False)
    assert laplace.failures == ["approximation failed"]


def test_a_balanced_one_way_layout_gives_the_textbook_icc():
    full = FRAME[FRAME.groupby("id")["x"].transform("size") == 6]
    by_unit = full.groupby("id")["gaussian"]
    between, within = 6 * by_unit.mean().var(), by_unit.var().mean()
    fit = pp.glmm("gaussian ~ 1 + (1 | id)", full)
    assert fit.icc == pytest.approx((between - within) / (between + 5 * within), rel=1e-7)
    assert fit.sigma**2 == pytest.approx(within, rel=1e-7)
    with pytest.raises(UnsupportedError, match="counts"):
        _ = fit.overdispersion


def test_icc_of_slopes_averages_over_the_rows():
    fit = pp.glmm("cbind(successes, trials - successes) ~ x + (x | id)", PANEL, family="binomial")
    intercept, slope, both = fit.variance_components()["covariance"]
    between = (intercept + 2 * both * FRAME["x"] + slope * FRAME["x"] ** 2).mean()
    assert fit.icc == pytest.approx(between / (between + np.pi**2 / 3))
    assert fit.re_sd["id", "x"] == pytest.approx(np.sqrt(slope))


@pytest.mark.parametrize("engine", ["r", "python"])
def test_counts_without_overdispersion_give_the_poisson_fit(engine):
    with pytest.warns(pp.PanelproofWarning, match="not overdispersed"):
        fit = pp.glmm("successes ~ x + offset(log(trials)) + (1 | id)", PANEL, family="nb", engine=engine)
    poisson = pp.glmm(fit.formula, PANEL, family="poisson")
    assert np.isinf(fit.size) and fit.verification.ok
    assert_allclose(fit.coef, poisson.coef, rtol=1e-6)


def test_an_overdispersed_poisson_fit_points_to_the_remedy():
    frame = simulate(4, size=0.5, level=2)
    assert (
        "negative_binomial'" in pp.glmm("negative_binomial ~ x + (1 | id)", frame, family="poisson").summary()
    )


def test_a_perfect_correlation_is_singular():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=len(FRAME))
    for _, rows in FRAME.groupby("id"):
        columns = np.column_stack([np.ones(len(rows)), rows["x"]])
        noise[rows.index] -= columns @ np.linalg.lstsq(columns, noise[rows.index])[0]
    frame = FRAME.assign(y=rng.normal(size=71)[FRAME["id"]] * (1 + FRAME["x"]) + noise)
    with pytest.warns(pp.PanelproofWarning, match="singular"):
        fit = pp.glmm("y ~ x + (x | id)", frame)
    assert fit.singular and fit.verification.ok
    assert fit.variance_components()["sd_or_correlation"][2] == pytest.approx(1)


def test_the_caterpillar_shows_each_group_in_order():
    fit = pickle.loads(pickle.dumps(pp.glmm("gaussian ~ x + (1 | rater) + (x | id)", PANEL)))
    assert [axis.get_title() for axis in fit.caterpillar().axes] == [
        "(Intercept) by rater",
        "(Intercept) by id",
        "x by id",
    ]
    (axis,) = fit.caterpillar("rater").axes
    modes = fit.random_effects().query("group == 'rater'").sort_values("estimate")
    assert [label.get_text() for label in axis.get_yticklabels()] == list(map(str, modes["level"]))
    assert_allclose(axis.lines[0].get_xdata(), modes["estimate"])


@pytest.mark.parametrize("engine", ["r", "python"])
@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("gaussian ~ x", {}, FormulaError, "needs a random effect"),
        ("gaussian ~ x + (1 | id)", {"nagq": 5}, OptionError, "other than gaussian"),
        ("poisson ~ x + (1 | id)", {"family": "poisson", "nagq": 0}, OptionError, "from 1 to 100"),
        ("poisson ~ x + (1 | id)", {"family": "poisson", "reml": True}, OptionError, "gaussian"),
        ("gamma ~ x + (1 | id)", {"family": "poisson"}, DataError, "whole numbers"),
        ("I(successes / trials) ~ x + (1 | id)", {"family": "binomial"}, DataError, "cbind"),
        ("gaussian ~ x + (1 | one)", {}, EstimationError, "one has one"),
        ("gaussian ~ x + (1 | w)", {}, EstimationError, "told from the residual"),
        ("gaussian ~ x + (one | id)", {}, EstimationError, "constant or collinear"),
        ("gaussian ~ x + (factor(id) | region)", {}, LimitError, "limit is 20"),
        ("gaussian ~ x + (1 | id) + (1 | copy)", {}, EstimationError, "do not identify"),
        ("I(z > 0) ~ x + (1 | id)", {"family": "binomial"}, EstimationError, "never varies within id"),
        ("z ~ x + (1 | id)", {}, EstimationError, "did not converge"),
    ],
)
def test_refusals(formula, options, error, words, engine):
    with pytest.raises(error, match=words):
        pp.glmm(formula, FRAME.assign(one=1, copy=-FRAME["id"]), **options, engine=engine)
