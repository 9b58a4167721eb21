"""Covariances against sandwich, the Python peers, and brute force with n x n matrices."""

import linearmodels
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import panelproof as pp
from panelproof.errors import LimitError, OptionError
from panelproof.estimators.linear.in_python import fitting as python_engine
from support.direct_r import run_r
from support.panels import ENGINES, as_panel, dummies, simulate

DATA = simulate(16, 7, seed=5)
FORMULA = "y ~ x + z | id + year"
WITH_DUMMIES = "y ~ x + z + C(id) + C(year)"
SLOPES = ["x", "z"]
pytestmark = pytest.mark.parametrize("engine", ENGINES)


def weighted_design(data, weights):
    root = np.sqrt(data[weights].to_numpy()) if weights else np.ones(len(data))
    return np.hstack([data[SLOPES], dummies(data, "id", "year")]) * root[:, None], data.y.to_numpy() * root


def inverse_root(matrix):
    values, axes = np.linalg.eigh(matrix)
    return axes[:, values > 1e-9] / np.sqrt(values[values > 1e-9]) @ axes[:, values > 1e-9].T


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("data", "cluster"),
    [(DATA, "id"), (DATA, "region"), (DATA, "year"), (simulate(150, 4, seed=1, missing=0), "id")],
)
def test_cr2_cr3_and_influence_by_brute_force(engine, data, cluster, weights):
    design, outcome = weighted_design(data, weights)
    inverse = np.linalg.pinv(design)
    annihilator = np.eye(len(data)) - design @ inverse
    labels = sorted(data[cluster].unique(), key=str.lower if cluster == "region" else None)
    masks = [(data[cluster] == label).to_numpy() for label in labels]
    # Each cluster's CR2 score is a linear function of the errors: these are its rows.
    maps = np.array(
        [inverse[:2, m] @ inverse_root(annihilator[np.ix_(m, m)]) @ annihilator[m] for m in masks]
    )
    scores = maps @ outcome
    grams = [maps[:, j] @ maps[:, j].T for j in range(2)]
    fit = pp.feols(FORMULA, as_panel(data), cluster=cluster, weights=weights, vcov="CR2", engine=engine)
    np.testing.assert_allclose(fit.vcov, scores.T @ scores, rtol=1e-8)
    np.testing.assert_allclose(fit.df, [np.trace(gram) ** 2 / (gram**2).sum() for gram in grams], rtol=1e-8)
    assert fit.wald("x").p_value == pytest.approx(fit.pvalue["x"])

    whitened = np.einsum(
        "st,gtn->gsn", inverse_root(np.einsum("gsn,gtn->st", maps, maps) * 1e3) * 1e3**0.5, maps
    )
    between = np.einsum("gsn,htn->stgh", whitened, whitened)
    eta = 6 / (np.einsum("stgh,sthg->", between, between) + np.einsum("ssgh,ttgh->", between, between))
    assert fit.wald().df_denominator == pytest.approx(eta - 1)

    without = np.array([np.linalg.lstsq(design[~m], outcome[~m], rcond=1e-10)[0][:2] for m in masks])
    changes, jackknife = without - fit.coef.to_numpy(), fit.with_vcov("CR3")
    np.testing.assert_allclose(jackknife.vcov, changes.T @ changes * (len(masks) - 1) / len(masks), rtol=1e-8)
    assert (jackknife.df == len(masks) - 1).all()
    np.testing.assert_allclose(fit.influence().estimates, without, rtol=1e-8)
    shares = np.array([(inverse[:2, m] ** 2).sum(axis=1) for m in masks])
    np.testing.assert_allclose(
        fit.effective_clusters, len(masks) / (1 + shares.var(axis=0) / shares.mean(axis=0) ** 2)
    )


@pytest.fixture(scope="module")
def sandwich():
    return run_r(
        """library(sandwich)
        m <- lm(y ~ x + z + factor(id) + factor(year), d, weights = w)
        for (type in paste0("HC", 0:3)) emit(type, vcovHC(m, type)[2:3, 2:3])
        emit("CR0", vcovCL(m, ~id, type = "HC0", cadjust = FALSE)[2:3, 2:3]); emit("iid", vcov(m)[2:3, 2:3])
        emit("CR1", vcovCL(m, ~id)[2:3, 2:3]); emit("two-way", vcovCL(m, ~ id + year, type = "HC1")[2:3, 2:3])
        emit("coef", coef(m)); emit("names", names(coef(m)))""",
        d=DATA,
    )


@pytest.mark.parametrize("kind", ["iid", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "two-way"])
def test_lsdv_convention_is_lm_with_sandwich(engine, sandwich, kind):
    options = {"cluster": ["id", "year"]} if kind == "two-way" else {"vcov": kind}
    fit = pp.feols(FORMULA, as_panel(DATA), weights="w", ssc="lsdv", engine=engine, **options)
    np.testing.assert_allclose(fit.vcov, sandwich[kind], rtol=1e-8)


def test_lsdv_and_the_estimated_effects(engine, sandwich):
    expected = pd.Series(sandwich["coef"], index=sandwich["names"])
    fit = pp.lsdv(FORMULA, as_panel(DATA), weights="w", vcov="CR1", engine=engine)
    assert fit.coef.to_dict() == pytest.approx(expected.to_dict())
    np.testing.assert_allclose(fit.vcov.loc[SLOPES, SLOPES], sandwich["CR1"], rtol=1e-8)
    effects = pp.feols(FORMULA, as_panel(DATA), weights="w", engine=engine).fixed_effects()
    assert effects["year"][2001] == 0
    assert effects["year"][2004] == pytest.approx(expected["factor(year)2004"])
    assert effects["id"][7] == pytest.approx(expected["(Intercept)"] + expected["factor(id)7"])


@pytest.mark.parametrize("kind", ["CR1", "HC1", "iid"])
def test_statsmodels_convention(engine, kind):
    options = {
        "CR1": {"cov_type": "cluster", "cov_kwds": {"groups": DATA.id}},
        "HC1": {"cov_type": "HC1"},
        "iid": {},
    }
    theirs = smf.ols(WITH_DUMMIES, DATA).fit(**options[kind])
    fit = pp.feols(FORMULA, as_panel(DATA), vcov=kind, ssc="statsmodels", engine=engine)
    np.testing.assert_allclose([fit.se, fit.pvalue], [theirs.bse[SLOPES], theirs.pvalues[SLOPES]], rtol=1e-8)


@pytest.mark.parametrize("effects", ["id", "id + year"])
@pytest.mark.parametrize(
    ("ours", "options"),
    [
        ({}, {"cov_type": "clustered", "cluster_entity": True}),
        (
            {"cluster": ["id", "year"]},
            {"cov_type": "clustered", "cluster_entity": True, "cluster_time": True},
        ),
        ({"vcov": "HC1"}, {"cov_type": "robust"}),
        ({"vcov": "iid"}, {}),
        ({"vcov": "DK", "lag": 2}, {"cov_type": "kernel", "bandwidth": 2}),
    ],
)
def test_linearmodels_convention(engine, effects, ours, options):
    formula = "y ~ 1 + x + z + EntityEffects" + " + TimeEffects" * ("year" in effects)
    theirs = linearmodels.PanelOLS.from_formula(formula, DATA.set_index(["id", "year"])).fit(**options)
    fit = pp.feols(f"y ~ x + z | {effects}", as_panel(DATA), ssc="linearmodels", engine=engine, **ours)
    np.testing.assert_allclose(
        [fit.se, fit.pvalue], [theirs.std_errors[SLOPES], theirs.pvalues[SLOPES]], rtol=1e-6
    )


def test_conventions_count_disconnected_and_nested_effects(engine):
    data = simulate(12, 6, missing=0)
    data["year"] += 10 * (data.id > 6)  # two sets of units that share no year
    formula = "y ~ x | id + year + region^year"
    rank = np.linalg.matrix_rank(
        dummies(data.assign(both=data.region + data.year.astype(str)), "id", "year", "both")
    )

    def counted(formula, **options):
        return pp.feols(formula, as_panel(data), engine=engine, **options).details.n_parameters

    assert counted("y ~ x | id + year", vcov="HC1") == 1 + 12 + 12 - 1
    assert counted("y ~ x | id + year", vcov="HC1", ssc="stata") == 1 + 12 + 12 - 2
    assert counted("y ~ x | id + year", ssc="stata") == 1 + 12
    kept = pp.feols(formula, as_panel(data), ssc="lsdv", engine=engine)
    # A singleton takes its own dummy with it.
    assert kept.details.n_parameters == 1 + rank - (len(data) - kept.nobs)


@pytest.mark.parametrize("kind", ["DK", "NW"])
def test_serial_kernels_use_the_calendar(engine, kind):
    data = DATA[DATA.year != 2004]
    design, outcome = weighted_design(data, None)
    inverse = np.linalg.pinv(design)
    scores = inverse[:2] * (outcome - design @ inverse @ outcome)
    kernel = (1 - np.abs(np.subtract.outer(data.year.to_numpy(), data.year.to_numpy())) / 3).clip(min=0)
    kernel *= np.equal.outer(data.id.to_numpy(), data.id.to_numpy()) if kind == "NW" else 1
    factor = 6 / 5 * (len(data) - 1) / (len(data) - np.linalg.matrix_rank(design))
    fit = pp.feols(FORMULA, as_panel(data), vcov=kind, lag=2, engine=engine)
    np.testing.assert_allclose(fit.vcov, factor * scores @ kernel @ scores.T, rtol=1e-8)


def test_with_vcov_does_not_refit_and_equals_a_fresh_fit(engine, monkeypatch):
    fit = pp.feols(FORMULA, as_panel(DATA), engine=engine)
    changes = [
        {"vcov": "CR3"},
        {"cluster": "region"},
        {"vcov": "HC2"},
        {"ssc": "lsdv"},
        {"vcov": "NW", "lag": 1},
    ]
    fresh = [pp.feols(FORMULA, as_panel(DATA), engine=engine, **change) for change in changes]
    monkeypatch.setattr(python_engine, "least_squares", None)
    for change, expected in zip(changes, fresh, strict=True):
        changed = fit.with_vcov(**change)
        assert changed.verification.ok
        np.testing.assert_allclose(changed.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:])


def test_new_clusters_with_missing_labels_refit_and_say_so(engine):
    data = DATA.assign(region=DATA.region.mask(DATA.id == 3, " "))
    with pytest.warns(pp.PanelproofWarning, match="change the sample"):
        fit = pp.feols(FORMULA, as_panel(data), engine=engine).with_vcov(cluster="region")
    expected = pp.feols(FORMULA, as_panel(DATA[DATA.id != 3]), cluster="region", engine=engine)
    np.testing.assert_allclose([fit.coef, fit.se], [expected.coef, expected.se])


def test_one_treated_cluster_is_flagged(engine):
    data = simulate(80, 6).eval("treated = (id == 1 and year > 2003) * 1")
    with pytest.warns(pp.PanelproofWarning, match="One cluster alone identifies 'treated'"):
        fit = pp.feols("y ~ x + treated | id + year", as_panel(data), engine=engine)
    assert "One cluster alone identifies 'treated'" in " ".join(fit.summary().split())
    with pytest.warns(pp.PanelproofWarning, match="One cluster alone identifies 'treated'"):
        fit.with_vcov("CR3")


def test_summary_adds_a_second_opinion_only_with_few_clusters(engine):
    few = pp.feols(FORMULA, as_panel(DATA), vcov="CR1", engine=engine)
    assert f"{few.with_vcov('CR3').pvalue['z']:#.4g}" in few.summary()
    assert "effective_clusters" in few.summary()
    assert "CR3" not in pp.feols(FORMULA, as_panel(simulate(200, 6)), engine=engine).summary()


def test_past_the_dummy_limit_the_summary_shows_the_bootstrap(engine):
    fit = pp.feols("y ~ x | id + year", as_panel(simulate(2100, 4, missing=0)), cluster="year", engine=engine)
    with pytest.raises(LimitError, match="2,100"):
        fit.with_vcov("CR3")
    assert "p_bootstrap" in fit.with_vcov("CR1").summary()
    assert fit.request.df == "effective" and fit.verification.ok


def test_wald_matches_statsmodels(engine):
    theirs = smf.ols("y ~ x + z + C(g) + C(id)", DATA).fit(cov_type="cluster", cov_kwds={"groups": DATA.id})
    fit = pp.feols("y ~ x + z + g | id", as_panel(DATA), ssc="lsdv", engine=engine)
    for ours, hypothesis in [
        ("x = 0.5, 2*z + x = -0.1", "x = 0.5, 2*z + x = -0.1"),
        ("g", "C(g)[T.b] = 0, C(g)[T.c] = 0"),
    ]:
        expected, test = theirs.f_test(hypothesis), fit.wald(ours)
        assert [test.statistic, test.p_value] == pytest.approx([expected.fvalue, expected.pvalue])
    test = fit.with_vcov(ssc="statsmodels").wald(["x", "z"])
    assert test.p_value == pytest.approx(stats.chi2.sf(2 * theirs.f_test("x = 0, z = 0").fvalue, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcov": "CR7"}, "CR3"),
        ({"ssc": "sas"}, "fixest"),
        ({"vcov": "HC1", "cluster": "id"}, "does not use clusters"),
        ({"vcov": "CR2", "cluster": ["id", "year"]}, "one-way"),
        ({"cluster": ["id", "year", "g", "region"]}, "4 ways"),
        ({"vcov": "CR1", "df": "satterthwaite"}, "CR2"),
        ({"vcov": "HC1", "df": "effective"}, "clustered"),
        ({"df": 0}, "above zero"),
        ({"lag": 2}, "DK"),
    ],
)
def test_bad_options(engine, options, message):
    with pytest.raises(OptionError, match=message):
        pp.feols(FORMULA, as_panel(DATA), engine=engine, **options)
