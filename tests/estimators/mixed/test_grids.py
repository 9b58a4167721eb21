"""Quadrature beyond one intercept, which lme4 lacks: against plain integration and the simulated truth."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import panelproof as pp
from panelproof.errors import LimitError
from support.direct_r import rscript, run_r

IN_PYTHON = {"engine": "python", "verify": False}
BINARY = {"family": "binomial", **IN_PYTHON}
NODES, WEIGHTS = special.roots_hermitenorm(48)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def simulate(units, periods, sd, slope_sd=0.0, outer=None, outer_sd=1.0, seed=1):
    rng, (unit, period) = np.random.default_rng(seed), np.divmod(np.arange(units * periods), periods)
    frame = pd.DataFrame({"id": unit, "region": unit // 4, "rater": (unit + period) % 4})
    x, effects = rng.uniform(-1.5, 1.5, len(unit)), rng.normal(size=(3, units))
    linear = -0.5 + sd * effects[0, unit] + (0.7 + slope_sd * effects[1, unit]) * x
    linear += outer_sd * effects[2, frame[outer]] if outer else 0
    counts = rng.poisson(np.exp(linear / 2) * rng.gamma(2, 0.5, len(unit)))
    return frame.assign(x=x, y=1 * (linear > rng.logistic(size=len(unit))), count=counts)


def by_unit(frame, name, linear, log_size=0.0):
    """Each unit's likelihood, for each column of predictors."""
    y, count, size = frame["y"].to_numpy()[:, None], frame["count"].to_numpy()[:, None], np.exp(log_size)
    rows = {
        "logit": lambda: special.log_expit((2 * y - 1) * linear),
        "probit": lambda: special.log_ndtr((2 * y - 1) * linear),
        "poisson": lambda: stats.poisson.logpmf(count, np.exp(linear)),
        "negative_binomial": lambda: stats.nbinom.logpmf(count, size, size / (size + np.exp(linear))),
    }[name]()
    return np.exp(rows.reshape(frame["id"].iloc[-1] + 1, -1, rows.shape[1]).sum(axis=1))


def assert_is_the_maximum(fit, loglik, others, tolerance):
    params = np.r_[fit.coef, others]
    slope = approx_fprime(params, loglik, 1e-3, centered=True)
    covariance = np.linalg.inv(-approx_hess3(params, loglik, 1e-2))
    assert fit.verification.ok
    assert fit.loglik == pytest.approx(loglik(params), abs=tolerance)
    assert np.sqrt(slope @ covariance @ slope) < tolerance
    assert_allclose(fit.se, np.sqrt(np.diag(covariance))[:2], rtol=tolerance)


@pytest.mark.parametrize("name", ["logit", "probit", "poisson", "negative_binomial"])
def test_a_random_slope_is_at_the_maximum_of_the_integral(name):
    frame, is_binary = simulate(50, 4, sd=1.3, slope_sd=1.2, seed=3), name.endswith("it")
    options = {"family": "binomial", "link": name} if is_binary else {"family": name}
    fit = pp.glmm(f"{'y' if is_binary else 'count'} ~ x + (x | id)", frame, nagq=15, vcov="model", **options)
    x, is_kept = frame[["x"]].to_numpy(), np.outer(WEIGHTS, WEIGHTS).ravel() > 1e-10
    first, second = (each.ravel()[is_kept] for each in np.meshgrid(NODES, NODES))

    def loglik(p):
        linear = p[0] + p[2] * first + (p[1] + p[3] * first + p[4] * second) * x
        return np.log(by_unit(frame, name, linear, p[-1]) @ np.outer(WEIGHTS, WEIGHTS).ravel()[is_kept]).sum()

    sd, slope_sd, correlation = fit.variance_components()["sd_or_correlation"]
    others = [sd, slope_sd * correlation, slope_sd * np.sqrt(1 - correlation**2)]
    assert_is_the_maximum(fit, loglik, others + [np.log(fit.size)] * (name == "negative_binomial"), 5e-3)


def test_nested_intercepts_are_at_the_maximum_of_the_integral():
    frame = simulate(60, 3, sd=1.5, outer="region")
    fit = pp.glmm("y ~ x + (1 | id) + (1 | region)", frame, family="binomial", nagq=15, vcov="model")

    def loglik(p):
        linear = p[0] + p[1] * frame[["x"]].to_numpy() + np.add.outer(p[3] * NODES, p[2] * NODES).ravel()
        units = by_unit(frame, "logit", linear).reshape(15, 4, len(NODES), -1) @ WEIGHTS
        return np.log(units.prod(axis=1) @ WEIGHTS).sum()

    assert fit.off_grid == []
    assert_is_the_maximum(fit, loglik, fit.re_sd, 1e-3)


def test_a_crossed_term_gets_the_laplace_approximation_of_that_integral():
    frame = simulate(60, 3, sd=1.5, outer="rater", seed=2)
    fit = pp.glmm("y ~ x + (1 | id) + (1 | rater)", frame, family="binomial", nagq=21, vcov="model")
    x, raters, mode = frame[["x"]].to_numpy(), frame[["rater"]].to_numpy(), np.zeros(4)

    def loglik(p):
        def cost(effects):
            linear = p[0] + p[1] * x + p[3] * effects[raters] + p[2] * NODES
            return effects @ effects / 2 - np.log(by_unit(frame, "logit", linear) @ WEIGHTS).sum()

        for _ in range(3):
            curvature = approx_hess3(mode, cost, 1e-2)
            mode[:] -= np.linalg.solve(curvature, approx_fprime(mode, cost, 1e-3, centered=True))
        return -cost(mode) - np.linalg.slogdet(curvature)[1] / 2

    assert fit.off_grid == ["rater"] and "for rater, the Laplace approximation" in fit.methods()
    assert_is_the_maximum(fit, loglik, fit.re_sd, 1e-3)


@pytest.mark.parametrize(
    ("random", "design", "truth"),
    [
        ("(x | id)", {"slope_sd": 1.0}, [1.5, 0, 1]),
        ("(1 | id) + (1 | region)", {"outer": "region"}, [1.5, 1]),
    ],
)
def test_the_default_finds_the_spreads_that_laplace_misses(random, design, truth):
    def worst_z(fit):
        found = np.concatenate([root[np.tril_indices(len(root))] for root in fit.parameters.roots])
        return np.abs((found - truth) / np.sqrt(np.diag(fit.parameter_covariance)[2:])).max()

    frame = simulate(4000, 3, sd=1.5, **design)
    default, laplace = (pp.glmm(f"y ~ x + {random}", frame, nagq=nagq, **BINARY) for nagq in ("auto", 1))
    assert default.converged and default.nagq > 1
    assert worst_z(default) < 2 and worst_z(laplace) > 3


def test_a_laplace_fit_at_absurd_variances_is_left_behind():
    frame = simulate(80, 2, sd=1.5, slope_sd=1.2, outer="rater", seed=15)
    formula = "y ~ x + (x | id) + (1 | rater)"
    with pytest.warns(pp.PanelproofWarning, match="singular"):
        default = pp.glmm(formula, frame, **BINARY)
    with pytest.warns(pp.PanelproofWarning):
        laplace = pp.glmm(formula, frame, nagq=1, **BINARY)
    assert default.converged and default.re_sd.max() < 5 and laplace.re_sd.max() > 20


def test_row_order_ids_and_units_change_nothing():
    frame = simulate(150, 4, sd=1.8, slope_sd=1.2)
    other = frame.sample(frac=1, random_state=0).assign(id=lambda d: d["id"].map("p{}".format))
    other["x"] = 2000 + 50 * other["x"]
    one, two = (pp.glmm("y ~ x + (x | id)", each, **BINARY) for each in (frame, other))
    assert one.nagq == two.nagq > 1
    assert_allclose(
        [one.loglik, one.coef["x"], one.se["x"], one.re_sd.iloc[1]],
        [two.loglik, *(50 * np.array([two.coef["x"], two.se["x"], two.re_sd.iloc[1]]))],
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    ("smaller", "larger", "points"),
    [
        ("(1 | id)", "(x | id)", 31),
        ("(1 | id)", "(1 | id) + (1 | rater)", 31),
        ("(1 | rater)", "(1 | id) + (1 | rater)", 1),
    ],
)
def test_the_likelihood_ratio_integrates_both_models_alike(smaller, larger, points):
    frame = simulate(150, 4, sd=1.8, slope_sd=1.2, outer="rater", seed=2)
    formulas = [f"y ~ x + {random}" for random in (smaller, larger)]
    test = pp.lr_test(*(pp.glmm(each, frame, vcov="model", **BINARY) for each in formulas))
    low, high = (pp.glmm(each, frame, nagq=points, **BINARY).loglik for each in formulas)
    assert test.statistic == pytest.approx(2 * (high - low), rel=0.02)


@pytest.mark.parametrize(("random", "vcov"), [("(x | id)", "cluster"), ("(1 | id) + (1 | rater)", "model")])
def test_the_r_script_reproduces_it(random, vcov, tmp_path):
    frame = simulate(80, 4, sd=1.5, slope_sd=1.2, outer="rater", seed=2)
    fit = pp.glmm(f"y ~ x + {random}", frame, nagq=5, vcov=vcov, **BINARY)
    path = fit.to_r_script(tmp_path)
    assert "Reproduced" in rscript(path)
    # Branches that this fit does not take must have their functions too.
    faults = run_r(f"""
        library(lme4)
        code <- new.env()
        for (line in parse({json.dumps(str(path))})) {{
          if (length(line) == 3 && is.call(line[[3]]) && identical(line[[3]][[1]], quote(`function`))) eval(line, code)
        }}
        rm("held_at", envir = code)
        emit("faults", capture.output(codetools::checkUsageEnv(code)))""")["faults"]
    assert not any(faults)


def test_a_grid_that_is_too_large_is_refused():
    with pytest.raises(LimitError, match="at most nagq=27"):
        pp.glmm("y ~ x + (x + rater | id)", simulate(50, 4, sd=1), family="binomial", nagq=28)
