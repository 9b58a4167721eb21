"""What gee does by default with few clusters, weights, empty categories and unequal variances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import panelproof as pp
from panelproof.errors import DataError, EstimationError, OptionError
from support import load_case
from support.direct_r import rscript, run_r
from support.glm_panels import panel_of, simulate

QUICK = {"engine": "python", "verify": False}
FRAME = simulate(1, units=120)
GEEGLM = """
fit <- geepack::geeglm({}, {}, d[order(d$id, d$year), ], id = id, {}, control = geepack::geese.control(1e-11, 200))
emit("coef", coef(fit)); emit("se", sqrt(diag(vcov(fit))))
"""


def test_the_default_moves_only_with_few_clusters_and_says_so(tmp_path):
    assert pp.gee("gaussian ~ x", panel_of(FRAME), **QUICK).vcov_kind == "robust"
    few = panel_of(simulate(2, units=8))
    fit = pp.gee("poisson ~ x + z", few, family="poisson", corstr="exch")
    robust = fit.with_vcov("robust")
    assert fit.verification.ok and np.isinf(robust.df).all() and (fit.df <= 7).all()
    assert_allclose(fit.se, fit.with_vcov("bias-corrected").se)
    assert "effective clusters" in fit.summary() and f"{robust.pvalue['z']:#.4g}" in fit.summary()
    assert "Reproduced" in rscript(fit.to_r_script(tmp_path))


def test_three_treated_clusters_of_forty_hold_the_size():
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    frames = (
        pd.DataFrame(
            {
                "y": rng.normal(size=40)[clusters] + rng.normal(size=160),
                "d": 1.0 * (clusters < 3),
                "g": clusters,
            }
        )
        for _ in range(300)
    )
    assert (
        np.mean([pp.gee("y ~ d", frame, cluster="g", **QUICK).pvalue["d"] < 0.05 for frame in frames]) <= 0.08
    )


def test_weights_that_vary_in_a_cluster_need_independence_or_a_word():
    panel = panel_of(FRAME.assign(constant=1 + FRAME.id % 3))
    with pytest.raises(OptionError, match="corstr='independence'.*precision_weights=True"):
        pp.gee("gaussian ~ x", panel, corstr="ar1", weights="w")
    for options in ({"weights": "w"}, {"weights": "constant", "corstr": "ar1"}):
        assert pp.gee("gaussian ~ x", panel, **options, **QUICK).nobs == len(FRAME)


@pytest.mark.parametrize("link", ["log", "identity"])
def test_risk_ratios_and_differences_match_geeglm(link, tmp_path):
    frame = FRAME.assign(event=FRAME.binomial * (FRAME.year % 2))
    fit = pp.gee(
        "event ~ f", panel_of(frame), family="binomial", link=link, corstr="exchangeable", vcov="robust"
    )
    plain = run_r(GEEGLM.format("event ~ f", f"binomial('{link}')", "corstr = 'exchangeable'"), d=frame)
    assert_allclose(fit.coef, plain["coef"], rtol=1e-6)
    assert_allclose(fit.se, plain["se"], rtol=1e-6)
    assert "Reproduced" in rscript(fit.to_r_script(tmp_path))


def test_a_two_level_outcome_has_its_second_level_as_the_event():
    coded = pp.gee("binomial ~ x", panel_of(FRAME), family="binomial", **QUICK).coef
    words = FRAME.binomial.map({0: "no", 1: "yes"})
    for outcome, sign in ((words, 1), (pd.Categorical(words, ["yes", "no"]), -1)):
        fit = pp.gee("ill ~ x", panel_of(FRAME.assign(ill=outcome)), family="binomial")
        assert fit.verification.ok and fit.formula == f'I(ill == "{"yes" if sign > 0 else "no"}") ~ x'
        assert_allclose(fit.coef, sign * coded, rtol=1e-6)
    with pytest.raises(DataError, match="two levels"):
        pp.gee("f ~ x", panel_of(FRAME), family="binomial")


@pytest.mark.parametrize("engine", ["r", "python"])
def test_an_arm_without_events_stays_an_error(engine):
    data = load_case("gee-level-without-events")[1]
    data["arm"] = np.where(data.centre == "c", "new", "old")
    with pytest.raises(EstimationError, match="separation in 'armold'"):
        pp.gee("y ~ treat + arm", pp.Panel(data, "id", "year"), family="binomial", engine=engine)


def test_each_period_gets_its_own_scale_where_one_scale_gives_no_correlation(tmp_path):
    crime = pp.datasets.load("plm::Crime", "county", "year")
    fit = pp.gee(
        "log(crmrte) ~ log(prbarr) + log(polpc) + density", crime, corstr="unstructured", vcov="robust"
    )
    assert fit.period_scales and fit.verification.ok
    wide = fit.residuals.to_numpy().reshape(90, 7)
    products = wide.T @ wide
    assert_allclose(
        fit.working_correlation(), products / np.sqrt(np.outer(*[np.diag(products)] * 2)), atol=1e-6
    )
    fixed = "corstr = 'fixed', zcor = geepack::fixed2Zcor(as.matrix(r), d$id, d$year - 80)"
    plain = run_r(
        GEEGLM.format(fit.formula, "gaussian", fixed),
        d=crime.data.rename(columns={"county": "id"}),
        r=fit.working_correlation(),
    )
    assert_allclose(fit.coef, plain["coef"], rtol=1e-6)
    assert_allclose(fit.se, plain["se"], rtol=1e-6)
    assert "Reproduced" in rscript(fit.to_r_script(tmp_path))


def test_the_correction_leaves_out_a_term_that_one_cluster_identifies():
    with pytest.warns(pp.PanelproofWarning, match="One cluster alone"):
        fit = pp.gee("gaussian ~ x + I(id == 3)", panel_of(FRAME), vcov="bias-corrected")
    assert fit.verification.ok and fit.pvalue.isna().tolist() == [False, False, True]
    # Under independence it is the sum of the squared changes from leaving out each cluster.
    design, outcome = (
        np.column_stack([np.ones(len(FRAME)), FRAME.x, FRAME.id == 3]),
        FRAME.gaussian.to_numpy(),
    )
    slopes = [np.linalg.lstsq(design[g != FRAME.id], outcome[g != FRAME.id])[0][1] for g in FRAME.id.unique()]
    assert fit.se["x"] == pytest.approx(np.linalg.norm(slopes - fit.coef["x"]))


@pytest.mark.parametrize(
    ("source", "unit", "formula", "words"),
    [
        ("plm::Grunfeld", "firm", "inv ~ value", "10 by 20"),
        ("plm::EmplUK", "firm", "log(emp) ~ log(wage) + log(capital)", "only 35 of the 140"),
    ],
)
def test_a_refused_unstructured_correlation_says_why(source, unit, formula, words):
    panel = pp.datasets.load(source, unit, "year")
    with pytest.raises(pp.errors.EstimationError, match=words):
        pp.gee(formula, panel, corstr="unstructured", engine="python", verify=False)
