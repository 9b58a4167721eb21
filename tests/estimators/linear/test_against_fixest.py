"""Both engines against fixest on a CSV file. This also tests the parser and encoder that they share."""

import numpy as np
import pytest

import panelproof as pp
from support.direct_r import run_r
from support.panels import ENGINES, as_panel, simulate

DATA = simulate(24, 8, seed=3)
DATA.loc[::17, "x"] = np.nan

FORMULAS = [
    "y ~ x + z",
    "y ~ x + z - 1",
    "y ~ 0 + g + x",
    "y ~ x + z | id",
    "y ~ x + z | id + year + g",
    "y ~ x + z | id + region^year",
    "y ~ x * g + region",
    "y ~ z:g + x | id",
    "y ~ g:x + x",
    "y ~ g * flag * z | id",
    "y ~ g/x + (z + size):flag - flag:size",
    "y ~ x + factor(year) | id",
    "y ~ x + relevel(factor(g), ref = 'b') | id",
    "log(size) ~ sqrt(w) + exp(z/4) + log(w, 2):x + I(x * z - 1/w) + abs(-z) + log1p(w) | year",
    "y ~ I(x > 0 & z <= 1) + I(g == 'a') + I(year %in% c(2002, 2005)) + I(!flag | g != 'c')",
    "y ~ l(x, 1) + f(z, 2) + d(w) | id + year",
    "d(y) ~ l(x, 0:2) + l(log(size)) + d(z, 2) | year",
    "y ~ i(year, flag, ref = 2003) + x | id + year",
    "y ~ i(g) + i(region, z) | year",
    "y ~ x + offset(z) | id",
    "y ~ x | endog ~ inst",
    "y ~ 1 | id | endog ~ inst + inst2",
    "y ~ x + g | id + year | endog + z ~ inst + inst2 + size",
]
POISSON = ["count ~ x + z", "count ~ x + g | id + year", "count ~ x + offset(log(size)) | id"]
IN_FIXEST = {
    "CR1": "~id",
    "iid": "'iid'",
    "HC1": "'hetero'",
    "two-way": "~id + year",
    "region": "~region",
    "DK": "DK(2)",
    "NW": "NW(2)",
}
OPTIONS = {
    "two-way": {"cluster": ["id", "year"]},
    "region": {"cluster": "region"},
    "DK": {"vcov": "DK", "lag": 2},
    "NW": {"vcov": "NW", "lag": 2},
}
SPECS = [("feols", formula, "CR1", None) for formula in FORMULAS]
SPECS += [("fepois", formula, "CR1", None) for formula in POISSON]
SPECS += [
    (estimator, formula, vcov, weights)
    for estimator, formula in [
        ("feols", "y ~ x | id + year"),
        ("feols", "y ~ 1 | id | endog ~ inst"),
        ("fepois", "count ~ x | id"),
    ]
    for vcov in IN_FIXEST
    for weights in (None, "w")
]


@pytest.fixture(scope="module")
def fixest():
    lines = [
        "library(fixest); d$flag <- d$flag == 'True'; d$region <- factor(d$region, c('east', 'North', 'south', 'West'))"
    ]
    for at, (estimator, formula, vcov, weights) in enumerate(SPECS):
        extra = (", weights = ~w" if weights else "") + (", glm.tol = 1e-11" if estimator == "fepois" else "")
        lines.append(f"""
            m <- {estimator}({formula}, d, vcov = {IN_FIXEST[vcov]}, panel.id = ~id + year, fixef.tol = 1e-11{extra})
            emit("names{at}", sub("^fit_", "", names(coef(m))))
            emit("table{at}", as.matrix(coeftable(m))[, 1:4, drop = FALSE])
            emit("vcov{at}", unclass(vcov(m))); emit("n{at}", nobs(m)); emit("fitted{at}", unname(fitted(m)))
            emit("r2{at}", r2(m, c("r2", "ar2", "wr2", "pr2"))); emit("loglik{at}", as.numeric(logLik(m)))
            if (isTRUE(m$is_iv)) emit("first{at}", sapply(fitstat(m, "ivwald1"), `[[`, "stat"))""")
    return run_r("\n".join(lines), d=DATA)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("at", range(len(SPECS)), ids=[" ".join(map(str, spec)) for spec in SPECS])
def test_matches_fixest(fixest, at, engine):
    estimator, formula, vcov, weights = SPECS[at]
    options = {"ssc": "fixest"} | OPTIONS.get(vcov, {"vcov": vcov})
    fit = getattr(pp, estimator)(formula, as_panel(DATA), weights=weights, engine=engine, **options)
    assert fit.verification.ok
    # The order is fixest's, except that TRUE comes before FALSE.
    names = fixest[f"names{at}"]
    assert sorted(fit.coef.index) == sorted(names)
    assert list(fit.coef.index.str.replace("FALSE", "TRUE")) == [n.replace("FALSE", "TRUE") for n in names]
    assert fit.nobs == fixest[f"n{at}"].item()
    table = (
        fit.tidy().set_index("term").loc[names, ["estimate", "std_error", "statistic", "p_value"]].to_numpy()
    )
    np.testing.assert_allclose(table[:, 0], fixest[f"table{at}"][:, 0], rtol=1e-6)
    # fixest's Poisson covariance uses the weights of its last iteration but one.
    rtol = 1e-6 if estimator == "feols" else 1e-5
    np.testing.assert_allclose(
        fit.vcov.loc[names, names], fixest[f"vcov{at}"], atol=rtol * np.diag(fit.vcov).min(), rtol=rtol
    )
    np.testing.assert_allclose(np.log(table[:, 3]), np.log(fixest[f"table{at}"][:, 3]), rtol=rtol, atol=rtol)
    r2, adjusted, within, pseudo = fixest[f"r2{at}"]
    if estimator == "fepois":
        assert fit.statistics()["log-likelihood"] == pytest.approx(fixest[f"loglik{at}"].item())
        if "offset" not in formula and not weights:  # fixest's null model ignores both
            assert fit.r2 == pytest.approx(pseudo)
    elif f"first{at}" in fixest:
        if vcov in ("CR1", "iid", "HC1"):
            np.testing.assert_allclose(fit.first_stage["f"], fixest[f"first{at}"], rtol=1e-6)
    elif "offset" not in formula and "- 1\n" not in formula + "\n" and "0 +" not in formula:
        assert [fit.r2, fit.statistics()["adjusted R²"], fit.r2_within] == pytest.approx(
            [r2, adjusted, within], nan_ok=True
        )
    if f"first{at}" not in fixest:
        np.testing.assert_allclose(fit.fitted, fixest[f"fitted{at}"], atol=1e-5)
    np.testing.assert_allclose(fit.predict(DATA[fit.used]), fit.fitted, atol=1e-7)
