"""Weights, shares and the probit link, against lmer and glmer called directly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import panelproof as pp
from panelproof.errors import DataError, OptionError, UnsupportedError
from support.direct_r import rscript, run_r
from support.glm_panels import simulate

IN_PYTHON = {"engine": "python", "verify": False}
FRAME = simulate(12, units=30, waves=6, sd=0.9, slope_sd=0.5).eval("share = successes / trials")
SHARES = {"family": "binomial", "weights": "trials"}
MODELS = {
    "intercept": ("gaussian ~ x + z + (1 | id)", {"weights": "w"}),
    "slopes": ("gaussian ~ x + z + (x | id)", {"weights": "w"}),
    "crossed": ("gaussian ~ x + (1 | id) + (1 | rater)", {"weights": "w"}),
    "shares": ("share ~ x + (1 | id)", SHARES | {"nagq": 1}),
    "poisson": ("poisson ~ x + (1 | id)", {"family": "poisson", "weights": "w", "nagq": 7}),
    "probit": ("binomial ~ x + (1 | id)", {"family": "binomial", "link": "probit", "nagq": 7}),
    "probit slopes": ("share ~ x + (x | id)", SHARES | {"link": "probit"}),
}


@pytest.fixture(scope="module")
def lme4():
    code = ["library(lme4); tight <- list(rhoend = 1e-10, maxfun = 1e5)"]
    for name, (formula, options) in MODELS.items():
        weights = f"weights = {options.get('weights', 'NULL')}"
        call = f"lmer({formula}, frame, control = lmerControl('bobyqa', optCtrl = tight), {weights})"
        if family := options.get("family"):
            control = "glmerControl('bobyqa', tolPwrss = 1e-13, calc.derivs = TRUE, optCtrl = tight)"
            link = f"('{options['link']}')" if "link" in options else ""
            call = f"glmer({formula}, frame, {family}{link}, {control}, nAGQ = {options.get('nagq', 1)}, {weights})"
        code.append(f"""
        m <- {call}; emit("{name} coef", c(fixef(m), sigma(m))); emit("{name} se", sqrt(diag(vcov(m))))
        emit("{name} loglik", as.numeric(logLik(m))); emit("{name} fitted", fitted(m))
        """)
    return run_r("\n".join(code), frame=FRAME)


@pytest.mark.parametrize("name", MODELS)
def test_matches_lme4(lme4, name):
    formula, options = MODELS[name]
    fit = pp.glmm(formula, FRAME, **options, vcov="model")
    assert fit.verification.ok
    assert_allclose([*fit.coef, fit.sigma], lme4[f"{name} coef"], atol=5e-5)
    assert_allclose(fit.se, lme4[f"{name} se"], rtol=1e-3)
    assert_allclose(fit.fitted, lme4[f"{name} fitted"], rtol=2e-4, atol=5e-5)
    # With more points, lme4 leaves out a constant.
    if fit.nagq == 1:
        assert fit.loglik == pytest.approx(lme4[f"{name} loglik"].item(), rel=1e-6)
    if len(fit.n_groups) == 1:
        others = FRAME.assign(id=FRAME["id"] + 100)
        assert_allclose(fit.predict(others, history=others), fit.fitted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("slopes", {}),
        ("poisson", {"vcov": "cluster"}),
        ("probit", {"vcov": "cluster"}),
    ],
)
def test_the_script_reproduces(name, more, tmp_path):
    formula, options = MODELS[name]
    fit = pp.glmm(formula, FRAME, **options, **more)
    assert fit.verification.ok and "Reproduced on" in rscript(fit.to_r_script(tmp_path))


def test_kenward_roger_with_weights_is_checked_on_scaled_rows_and_has_no_script(tmp_path):
    fit = pp.glmm(MODELS["slopes"][0], FRAME, weights="w", df="kenward-roger")
    assert fit.verification.ok
    with pytest.raises(UnsupportedError, match="pbkrtest"):
        fit.to_r_script(tmp_path)


def test_the_units_of_precision_weights_change_only_the_residual_variance():
    one, other = (pp.glmm(MODELS["slopes"][0], FRAME, weights=w, **IN_PYTHON) for w in ("w", "w * 1e10"))
    assert_allclose(
        [*other.se, *other.df, other.sigma, other.icc], [*one.se, *one.df, one.sigma * 1e5, one.icc], 1e-5
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("poisson ~ x + (1 | id)", "poisson"),
        ("negative_binomial ~ x + (1 | id)", "nb"),
        ("negative_binomial ~ x + (0 + x | id)", "nb"),
        ("negative_binomial ~ x", "nb"),
    ],
)
def test_a_count_with_a_weight_of_two_is_a_row_twice(formula, family):
    weighted = pp.glmm(formula, FRAME, weights="trials", family=family, vcov="model")
    frame = FRAME.iloc[np.repeat(FRAME.index, FRAME["trials"])]
    repeated = pp.glmm(formula, frame, family=family, vcov="model", **IN_PYTHON)
    assert weighted.verification.ok
    assert_allclose(*([*fit.coef, *fit.se, fit.size, fit.loglik] for fit in (weighted, repeated)), rtol=1e-4)


@pytest.mark.parametrize(
    ("outcome", "options", "error", "words"),
    [
        ("share", {"weights": "w"}, DataError, "whole numbers"),
        ("share", {"weights": "trials + 1", **IN_PYTHON}, DataError, "whole numbers"),
        ("cbind(successes, trials)", {"weights": "w"}, OptionError, "trials already"),
        ("binomial", {"link": "log"}, OptionError, "probit"),
    ],
)
def test_refusals(outcome, options, error, words):
    with pytest.raises(error, match=words):
        pp.glmm(f"{outcome} ~ x + (1 | id)", FRAME, **{"family": "binomial"} | options)


def test_a_negative_binomial_with_no_random_effect_is_glm_nb(tmp_path):
    formula = "negative_binomial ~ x + z + offset(log(exposure))"
    code = f"""m <- MASS::glm.nb({formula}, frame, weights = w, control = glm.control(1e-12, 100))
    emit("all", c(coef(m), sqrt(diag(vcov(m))), m$theta, logLik(m), AIC(m), fitted(m)))"""
    plain, clustered = (
        pp.glmm(formula, data, family="nb", weights="w") for data in (FRAME, pp.Panel(FRAME, "id", "year"))
    )
    found = [*plain.coef, *plain.se, plain.size, plain.loglik, plain.aic, *plain.fitted]
    assert_allclose(found, run_r(code, frame=FRAME)["all"], rtol=1e-5)
    assert plain.verification.ok and clustered.verification.ok and clustered.n_clusters == 30
    assert "clustered by id" in clustered.summary() and "mixed" not in plain.methods()
    assert "clustered by id" in str(pp.table([plain, clustered]))
    assert "Reproduced on" in rscript(clustered.to_r_script(tmp_path))
    assert pp.lr_test(pp.fepois(formula, FRAME, weights="w", **IN_PYTHON), plain).on_boundary == 1
    with pytest.warns(pp.PanelproofWarning, match="not overdispersed"):
        assert pp.glmm("binomial ~ x", FRAME, family="nb").verification.ok
