import json
from pathlib import Path

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import EstimationError, OptionError
from support.direct_r import rscript, run_r
from support.panels import as_panel, dummies, simulate
from support.rollouts import staggered
from support.textbook import employment, grunfeld

REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text())
PYTHON = {"engine": "python", "verify": False}
BOOKS = [("grunfeld", grunfeld, "inv ~ value + capital"), ("empluk", employment, "n ~ w + k + ys")]


@pytest.mark.parametrize(("name", "load", "formula"), BOOKS)
def test_equal_plm(name, load, formula):
    results, panel = REFERENCES[f"classics_{name}"]["results"], load()
    for model, function in {"between": pp.between, "random": pp.random_effects}.items():
        fit, expected = function(formula, panel, vcov="iid"), results[model]
        assert (fit.verification.ok, fit.nobs, list(fit.coef.index)) == (
            True,
            expected["nobs"],
            expected["term"],
        )
        np.testing.assert_allclose(
            [fit.coef, fit.se], [expected["estimate"], expected["std_error"]], rtol=1e-8
        )
    np.testing.assert_allclose(fit.variances, list(results["sigma2"].values()), rtol=1e-8)
    np.testing.assert_allclose([fit.theta.min(), fit.theta.max()], results["theta_range"], rtol=1e-8)
    np.testing.assert_allclose(fit.with_vcov("CR1").se, results["random_cluster_se"], rtol=1e-8)


@pytest.mark.parametrize(("name", "load", "formula"), BOOKS)
def test_the_four_tests_equal_plm(name, load, formula):
    panel, expected = load(), REFERENCES[f"classics_{name}"]["results"]["tests"]
    fixed, random = pp.feols(f"{formula} | firm", panel), pp.random_effects(formula, panel)
    found = {
        "hausman": pp.hausman(fixed, random, robust=False),
        "breusch_pagan": random.breusch_pagan(),
        "pesaran_cd": fixed.cross_dependence(),
        "wooldridge_fd": random.serial_correlation("CR0"),
    }
    for key, test in found.items():
        assert test.verification.ok
        assert test.statistic == pytest.approx(expected[key]["statistic"], rel=1e-8)
        # plm counts Wooldridge's degrees of freedom in rows, and we in clusters.
        if key != "wooldridge_fd":
            assert test.p_value == pytest.approx(expected[key]["p_value"], rel=1e-6, abs=0)


def test_robust_hausman_and_constant_regressors_equal_plm():
    # In an unbalanced panel, plm's auxiliary regression does not transform its intercept.
    frame, balanced = simulate(units=40), simulate(units=40, missing=0)
    expected = run_r(
        """
        library(plm)
        p <- pdata.frame(d, c("id", "year"))
        sss <- function(fit) vcovHC(fit, type = "sss")
        emit("chi2", phtest(y ~ x + z, pdata.frame(b, c("id", "year")), method = "aux", vcov = sss)$statistic)
        fit <- plm(y ~ x + factor(region, c("east", "North", "south", "West")) + z, p, model = "random")
        emit("slopes", coef(fit)[c("x", "z")])
        """,
        d=frame,
        b=balanced,
    )
    panel = as_panel(balanced)
    test = pp.hausman(pp.feols("y ~ x + z | id", panel), pp.random_effects("y ~ x + z", panel, vcov="CR1"))
    assert 2 * test.statistic == pytest.approx(expected["chi2"].item(), rel=1e-8)
    fit = pp.random_effects("y ~ x + region + z", as_panel(frame))
    assert fit.verification.ok
    np.testing.assert_allclose(fit.coef[["x", "z"]], expected["slopes"], rtol=1e-8)


def test_year_dummies_on_which_plm_stops_give_gls(tmp_path):
    panel = employment()
    fit, frame = pp.random_effects("n ~ w + factor(year)", panel), panel.data
    assert fit.verification.ok and "variance components" in fit.provenance.implementation
    design = np.column_stack([frame.w, dummies(frame, "year")])
    covariance = fit.variances.unit * np.equal.outer(*[frame.firm.to_numpy()] * 2)
    weighted = np.linalg.solve(covariance + fit.variances.residual * np.eye(len(frame)), design).T
    assert fit.coef["w"] == pytest.approx(np.linalg.solve(weighted @ design, weighted @ frame.n)[0])
    assert "Reproduced" in rscript(fit.to_r_script(tmp_path))


def test_mundlak_terms_give_the_within_slopes():
    frame = simulate(units=30)
    frame.loc[::9, "z"] = np.nan
    panel = as_panel(frame.assign(mean_x=0.0))
    fit = pp.random_effects("y ~ x + log(size) + z + region", panel, mundlak=True)
    within = pp.feols("y ~ x + log(size) + z | id", panel, **PYTHON)
    assert (fit.verification.ok, fit.mundlak_terms) == (True, ("mean_x_", "mean_log_size", "mean_z"))
    np.testing.assert_allclose(fit.coef[within.coef.index], within.coef, rtol=1e-8)
    np.testing.assert_allclose(fit.predict(frame[fit.used][::3]), fit.predict()[::3])


@pytest.mark.parametrize("function", [pp.random_effects, pp.between, pp.first_difference])
def test_units_and_ids_do_not_matter(function):
    frame = simulate(units=20)
    other = frame.assign(x=frame.x * 1e8, y=frame.y / 1e6, id="u" + frame.id.astype(str)).sample(
        frac=1, random_state=1
    )
    fits = [function("y ~ x + z", as_panel(each)) for each in (frame, other)]
    assert fits[1].verification.ok
    np.testing.assert_allclose(fits[0].pvalue, fits[1].pvalue, rtol=1e-7)


def test_no_unit_variance_is_pooling():
    frame = simulate(units=20)
    panel = as_panel(frame.assign(y=frame.inst - 0.9 * frame.groupby("id").inst.transform("mean") + frame.x))
    fit = pp.random_effects("y ~ x", panel)
    assert fit.verification.ok and "estimated as zero" in fit.cautions[0].text
    np.testing.assert_allclose(fit.coef, pp.feols("y ~ x", panel, **PYTHON).coef, atol=1e-10)


def test_hausmans_original_form_is_refused_where_it_overstates():
    frame = staggered([0] * 8, periods=10, seed=65)
    frame["x"] += frame["z"].to_numpy()[::-1]
    code = 'library(plm); emit("p", phtest(y ~ x + z, d, index = c("id", "year"))$p.value)'
    assert run_r(code, d=frame)["p"] < 0.05  # though the effects are unrelated to the regressors
    panel = as_panel(frame)
    fixed, random = (
        pp.feols("y ~ x + z | id", panel, **PYTHON),
        pp.random_effects("y ~ x + z", panel, **PYTHON),
    )
    with pytest.raises(EstimationError, match="overstates"):
        pp.hausman(fixed, random, robust=False)


def test_hausman_refuses_what_it_cannot_test():
    panel = grunfeld()
    fixed, random = (
        pp.feols("value ~ inv | firm", panel, **PYTHON),
        pp.random_effects("value ~ inv", panel, **PYTHON),
    )
    with pytest.raises(EstimationError, match=r"negative here \(-14.9\)"):
        pp.hausman(fixed, random, robust=False)
    assert 0 < pp.hausman(fixed, random).p_value < 1
    with pytest.raises(OptionError, match="in that order"):
        pp.hausman(random, fixed)
    for other in ("value ~ inv | firm + year", "value ~ inv", "capital ~ inv | firm"):
        with pytest.raises(OptionError, match="not of one model"):
            pp.hausman(pp.feols(other, panel, **PYTHON), random)


def test_hausman_with_year_effects_tests_the_slopes():
    panel = employment()
    fixed = pp.feols("n ~ w + k | firm + year", panel, **PYTHON)
    assert pp.hausman(fixed, pp.random_effects("n ~ w + k + factor(year)", panel, **PYTHON)).df[0] == 2


@pytest.mark.parametrize("engine", ["r", "python"])
def test_refusals(engine):
    panel = as_panel(simulate(units=6))
    with pytest.raises(EstimationError, match="one cluster"):
        pp.random_effects("y ~ x", panel, cluster="year", engine=engine)
    with pytest.raises(EstimationError, match="more units than regressors"):
        pp.random_effects("y ~ x + factor(id)", panel, engine=engine)
    with pytest.raises(EstimationError, match="too few units"):
        pp.random_effects("y ~ x + region", panel, vcov="iid", engine=engine).breusch_pagan()


@pytest.mark.parametrize("function", [pp.random_effects, pp.first_difference])
def test_a_lagged_outcome_points_to_gmm(function):
    (caution,) = function("n ~ l(n) + w", employment(), **PYTHON).cautions[:1]
    assert caution.terms == ("l(n)",) and "pp.gmm" in caution.text


def test_margins_of_between_average_over_rows():
    fit = pp.between("n ~ w", employment(), **PYTHON)
    assert pp.margins(fit, ["w"], verify=False).coef["w"] == pytest.approx(fit.coef["w"])
