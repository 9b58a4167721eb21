"""The measured error of the Laplace approximation, against lme4's quadrature and the simulated truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import panelproof as pp
from panelproof.estimators.mixed import laplace_error as errors
from support.direct_r import rscript, run_r

BINARY = {"family": "binomial", "engine": "python", "verify": False}


def events(units, periods, sd, slope_sd=0.0, level=0.0):
    rng, unit = np.random.default_rng(1), np.repeat(np.arange(units), periods)
    x, effects = rng.normal(size=len(unit)), rng.normal(size=(2, units))[:, unit]
    latent = level + sd * effects[0] + (1 + slope_sd * effects[1]) * x + rng.logistic(size=len(unit))
    return pd.DataFrame({"id": unit, "x": x, "y": 1 * (latent > 0)})


@pytest.mark.parametrize(("link", "has_grid"), [("logit", True), ("probit", True), ("logit", False)])
def test_one_step_comes_near_glmers_quadrature(link, has_grid, monkeypatch):
    frame = events(400, 3, sd=2, level=-1)
    code = f"""
    m <- lme4::glmer(y ~ x + (1 | id), frame, binomial("{link}"), nAGQ = 20)
    emit("exact", c(lme4::fixef(m), lme4::getME(m, "theta")))
    """
    exact = np.ravel(run_r(code, frame=frame)["exact"])
    if not has_grid:
        monkeypatch.setattr(errors, "_POINTS", {})
    fit = pp.glmm("y ~ x + (1 | id)", frame, link=link, nagq=1, **BINARY)
    found = errors.laplace_error(fit.model, fit.estimate, link)
    before, after = [*fit.coef, fit.re_sd], [*(fit.coef + found.shifts), *found.sds]
    assert np.linalg.norm(after - exact) < np.linalg.norm(before - exact) / 3


def test_the_default_interval_allows_for_the_bias():
    frame = events(8000, 3, sd=1.5, slope_sd=0.8)
    default, plain = (pp.glmm("y ~ x + (x | id)", frame, vcov=vcov, **BINARY) for vcov in (None, "model"))
    assert_allclose(default.coef, plain.coef)
    assert plain.conf_int().loc["x", "conf_high"] < 1 < default.conf_int().loc["x", "conf_high"]


def test_the_script_reproduces_the_errors_before_that(tmp_path):
    fit = pp.glmm("y ~ x + (x || id)", events(300, 4, sd=1.5, slope_sd=1), **BINARY)
    assert "squared bias" in fit.covariance
    assert "Reproduced" in rscript(fit.to_r_script(tmp_path))
