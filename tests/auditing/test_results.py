"""Results of statsmodels, linearmodels and pyfixest, whose own numbers are the reference."""

import pickle

import linearmodels as lm
import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import panelproof as pp
from panelproof.errors import OptionError, UnsupportedError
from support import load_case
from support.direct_r import run_r
from support.panels import simulate

K, G_FACTOR, Z, DF, SAMPLE = (
    "how K is counted",
    "G/(G-1)",
    "t against z",
    "the degrees of freedom",
    "the sample",
)
N_LESS = "n against n-1"

BALANCED = simulate(12, 6, seed=3, missing=0)
# Two singletons, some weights of zero, a collinear column and shuffled rows.
MESSY = (
    simulate(24, 6, seed=1)
    .pipe(lambda f: f[(f.id > 2) | ~f.id.duplicated()])
    .assign(w0=lambda f: f.w * (f.index % 9 > 0), twin=lambda f: 2 * f.x, static=lambda f: f.id % 5.0)
    .sample(frac=1, random_state=0)
    .reset_index(drop=True)
)


def indexed(frame):
    return frame.assign(t=frame.year).set_index(["id", "year"])


def dummies_fit(**options):
    model = smf.ols("y ~ x + z + C(id) + C(year)", BALANCED)
    return model.fit(cov_type="cluster", cov_kwds={"groups": BALANCED.id}, **options)


def panel_fit(effects, **options):
    model = lm.PanelOLS.from_formula(f"y ~ 1 + x + z + EntityEffects + {effects}", indexed(BALANCED))
    return model.fit(cov_type="clustered", cluster_entity=True, **options)


def by_id(formula="y ~ x + z | id + year", frame=BALANCED, **options):
    return pf.feols(formula, frame, vcov={"CRV1": "id"}, **options)


def c(k):
    return 12 / 11 * 71 / (72 - k)


@pytest.fixture(scope="module")
def plain():
    """The coefficient of x and its uncorrected clustered variance, from lm and sandwich."""
    code = """
    fit <- lm(y ~ x + z + factor(id) + factor(year), d)
    emit("x", c(coef(fit)["x"], sandwich::vcovCL(fit, ~id, type = "HC0", cadjust = FALSE)["x", "x"]))
    """
    return run_r(code, d=BALANCED)["x"]


@pytest.mark.parametrize(
    ("make", "factor", "refit_factor", "reasons"),
    [
        (lambda: by_id(ssc=pf.ssc(k_fixef="full")), c(19), c(8), (K,)),
        (lambda: by_id(ssc=pf.ssc(k_fixef="none")), c(2), c(8), (K,)),
        (lambda: by_id("y ~ x + z + C(year) | id"), c(8), c(8), ()),
        (dummies_fit, c(19), c(19), (Z,)),
        (lambda: dummies_fit(use_t=True), c(19), c(19), ()),
        (lambda: panel_fit("TimeEffects"), 72 / 53, c(8), (K, G_FACTOR, DF)),
        (lambda: panel_fit("TimeEffects", group_debias=True), c(19), c(8), (K, DF)),
        (lambda: panel_fit("C(t)"), 72 / 64, c(8), (N_LESS, G_FACTOR, DF)),
        (lambda: panel_fit("C(t)", group_debias=True), c(8), c(8), (DF,)),
    ],
)
def test_each_clustered_convention_is_named_and_accounts_for_the_gap(
    plain, make, factor, refit_factor, reasons
):
    audit = pp.audit(make())
    assert audit.ok and audit.reasons == reasons
    assert audit.status == ("explained" if reasons else "match")
    row = audit.table.loc["x"]
    assert row.refit_estimate == pytest.approx(plain[0], rel=1e-9)
    assert row.refit_std_error == pytest.approx(np.sqrt(plain[1] * refit_factor), rel=1e-9)
    assert row.reproduced_std_error == pytest.approx(np.sqrt(plain[1] * factor), rel=1e-9)
    assert audit.steps[["std_error_gap", "p_value_gap"]].iloc[-1].max() < 1e-6
    assert all(reason.lower() in audit.explanation.lower() for reason in reasons)
    assert audit.fit.engine == "r" and audit.fit.verification.ok


@pytest.mark.parametrize("order", [["id", "year"], ["year", "id"]])
def test_pyfixest_default_in_either_order_of_its_effects(plain, order):
    # pyfixest's own order depends on Python's hash seed, so each is set here.
    result = by_id()
    at = [next(at for at, column in enumerate(result._fe) if name in column) for name in order]
    result._fe, result._k_fe = result._fe.iloc[:, at], result._k_fe.iloc[at]
    audit = pp.audit(result.vcov({"CRV1": "id"}))
    assert audit.ok
    assert audit.table.refit_std_error["x"] == pytest.approx(np.sqrt(plain[1] * c(8)), rel=1e-9)
    is_right = result._df_k == 8
    assert audit.reasons == (() if is_right else (K,))
    assert is_right or "Beware" in audit.explanation


def test_two_way_conventions():
    ways = BALANCED[["id", "year"]].to_numpy()
    each = smf.ols("y ~ x + z", BALANCED).fit(cov_type="cluster", cov_kwds={"groups": ways}, use_t=True)
    # Neither package repairs this matrix, which is not positive semi-definite.
    assert pp.audit(each).reasons == ("the two-way repair", G_FACTOR)
    assert pp.audit(pf.feols("y ~ x + z", BALANCED, vcov={"CRV1": "id+year"})).reasons == (
        "the two-way repair",
    )
    assert pp.audit(pf.feols("y ~ x - 1", BALANCED, vcov={"CRV1": "id+year"})).status == "match"


def messy_panel(formula, model=lm.PanelOLS, **options):
    return model.from_formula(formula, indexed(MESSY), **options)


def two_stage(**options):
    return lm.IV2SLS.from_formula("y ~ 1 + x + [endog ~ inst + inst2]", MESSY, weights=MESSY.w).fit(**options)


BY_ENTITY = {"cov_type": "clustered", "cluster_entity": True}
KERNEL = {"time_id": "year", "panel_id": "id", "lag": 2}
CASES = {
    "arrays": (
        lambda: sm.OLS(MESSY.y.to_numpy(), sm.add_constant(MESSY[["x"]].to_numpy(), False)).fit(),
        None,
    ),
    "no intercept": (lambda: smf.ols("y ~ 0 + x + g", MESSY).fit(cov_type="HC0"), Z),
    "HC3": (lambda: smf.wls("y ~ x + g", MESSY, weights=MESSY.w).fit(cov_type="HC3"), Z),
    "zero weights": (
        lambda: smf.wls("y ~ x", MESSY, weights=MESSY.w0).fit(cov_type="HC1", use_t=True),
        SAMPLE,
    ),
    "HAC": (lambda: smf.ols("y ~ x", MESSY).fit().get_robustcov_results("HAC", maxlags=3), G_FACTOR),
    "singletons": (lambda: messy_panel("y ~ x + EntityEffects + TimeEffects").fit(**BY_ENTITY), SAMPLE),
    "not debiased": (lambda: messy_panel("y ~ 1 + x + EntityEffects").fit(debiased=False), Z),
    "implied constant": (lambda: messy_panel("y ~ x + C(t) + EntityEffects").fit(**BY_ENTITY), SAMPLE),
    "Driscoll-Kraay": (lambda: messy_panel("y ~ 1 + x + EntityEffects").fit(cov_type="kernel"), G_FACTOR),
    "pooled": (lambda: messy_panel("y ~ 1 + x", lm.PooledOLS).fit(cov_type="robust"), None),
    "random effects": (lambda: messy_panel("y ~ 1 + x + static", lm.RandomEffects).fit(), None),
    "small sample": (lambda: messy_panel("y ~ 1 + x", lm.RandomEffects).fit(small_sample=True), None),
    "between": (lambda: messy_panel("y ~ 1 + x", lm.BetweenOLS).fit(reweight=True), None),
    "differences": (lambda: messy_panel("y ~ x", lm.FirstDifferenceOLS).fit(**BY_ENTITY), G_FACTOR),
    "2SLS": (two_stage, Z),
    "clustered 2SLS": (lambda: two_stage(cov_type="clustered", clusters=MESSY.id, debiased=True), DF),
    "kept singletons": (lambda: by_id("y ~ x | id", MESSY, fixef_rm="none"), SAMPLE),
    "absorbed": (lambda: pf.feols("y ~ x + twin + static | id + year", MESSY), None),
    "no adjustment": (lambda: pf.feols("y ~ x | id", MESSY, ssc=pf.ssc(k_adj=False)), K),
    "jackknife": (lambda: pf.feols("y ~ x", MESSY, vcov={"CRV3": "id"}), G_FACTOR),
    "Newey-West": (
        lambda: pf.feols("y ~ x | id", MESSY, vcov="NW", vcov_kwargs=KERNEL),
        "how lags are counted",
    ),
    "pyfixest IV": (lambda: by_id("y ~ x | id | endog ~ inst", MESSY, weights="w"), None),
    "Poisson": (lambda: pf.fepois("count ~ x | id", MESSY, vcov={"CRV1": "id"}, weights="w"), None),
}


@pytest.mark.filterwarnings("ignore::UserWarning:pyfixest")
@pytest.mark.parametrize("name", CASES)
def test_other_models_and_covariances(name):
    make, reason = CASES[name]
    audit = pp.audit(make())
    assert audit.ok, audit.explanation
    assert reason in audit.reasons if reason else audit.status == "match"


@pytest.mark.parametrize("quantity", ["params", "bse", "pvalues"])
def test_a_tampered_statsmodels_result_fails(quantity):
    result = dummies_fit()
    inner, at = result._results, list(result.params.index).index("z")
    honest = {name: getattr(inner, name).copy() for name in ("params", "bse", "pvalues")}
    honest[quantity][at] *= 1.001
    inner.params = honest.pop("params")
    inner._cache.update(honest)
    audit = pp.audit(result)
    assert not audit.ok and not audit and audit.reasons == () and audit.convention is None
    assert list(audit.table.index[~audit.table.holds]) == ["z"]
    assert "DO NOT hold" in str(audit) and " of z is " in audit.explanation


def test_tampering_that_lands_on_another_convention_fails():
    result = panel_fit("TimeEffects")
    other = panel_fit("TimeEffects", group_debias=True)
    vars(result)["cov"] = other.cov
    assert result.std_errors.equals(other.std_errors) and pp.audit(other).ok
    assert not pp.audit(result).ok


def test_a_tampered_pyfixest_result_fails():
    for attribute in ("_beta_hat", "_vcov", "_N"):
        result = by_id("y ~ x + z | id")
        setattr(result, attribute, getattr(result, attribute) * (2 if attribute == "_N" else 1.0001))
        assert not pp.audit(result).ok


@pytest.mark.filterwarnings("ignore")
def test_faults_of_the_source_fail():
    tiny = pp.audit(pf.feols("y ~ x + z | id", BALANCED.assign(z=BALANCED.z * 1e-8)))
    assert not tiny.ok and "dropped 'z' as collinear" in tiny.explanation
    frame = load_case("twoway-not-psd")[1]
    negative = pp.audit(pf.feols("y ~ x + z | id + year", frame, vcov={"CRV1": "id+year"}))
    assert not negative.ok and "negative" in negative.explanation
    assert np.isfinite(negative.table.refit_std_error).all()


@pytest.mark.filterwarnings("ignore:The design matrix")
def test_a_minimum_norm_solution_holds_with_a_caution():
    audit = pp.audit(smf.ols("y ~ x + z + twin", MESSY).fit())
    assert audit.ok and "'twin' is collinear" in audit.explanation


def test_names_and_formulas_are_never_read_as_code():
    names = ["<script>", "=1+1", "50%_a&b", 'system("x") `\n', "weights"]
    design = pd.DataFrame(BALANCED[["x", "z", "size", "inst", "inst2"]].to_numpy(), columns=names)
    result = sm.WLS(BALANCED.y.rename("=1+1"), design, weights=BALANCED.w).fit(cov_type="HC1")
    result.model.formula = "y ~ stop('run')"
    audit = pickle.loads(pickle.dumps(pp.audit(result)))
    assert audit.ok and list(audit.table.index) == names
    assert "<script>" not in audit._repr_html_()


def test_the_python_engine_can_make_the_refit():
    audit = pp.audit(dummies_fit(), engine="python", verify=False)
    assert audit.ok and "refit in Python" in audit.explanation


def test_refusals_name_the_cause():
    for result, words in [
        (BALANCED, "a DataFrame"),
        (smf.ols("y ~ x", BALANCED), "not fitted"),
        (smf.glm("y ~ x", BALANCED).fit(), "GLM"),
        (pf.feols("y ~ x", BALANCED, lean=True), "lean=True"),
        (pf.feols("y ~ sw(x, z)", BALANCED), "to_list"),
    ]:
        with pytest.raises(UnsupportedError, match=words):
            pp.audit(result)
    with pytest.raises(OptionError, match="'cluster' would be ignored"):
        pp.audit(dummies_fit(), cluster="year")


@pytest.mark.parametrize("name", ["_vcov_type_detail", "_Xd", "_cluster_df", "_k_fe", "_ssc_dict"])
def test_a_missing_private_attribute_means_an_unsupported_version(name):
    result = by_id()
    delattr(result, name)
    with pytest.raises(UnsupportedError, match=f"has no {name}, so this version is not supported"):
        pp.audit(result)


def test_a_renamed_setting_means_an_unsupported_version():
    result = by_id()
    result._ssc_dict = {key: value for key, value in result._ssc_dict.items() if key != "k_fixef"}
    with pytest.raises(UnsupportedError, match="this version is not supported"):
        pp.audit(result)
