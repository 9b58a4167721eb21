"""statsmodels' GEE and MixedLM, against geepack and lme4."""

import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import panelproof as pp
from panelproof.errors import UnsupportedError
from support import load_case
from support.panels import simulate

FRAME = simulate(60, 4, seed=5).assign(
    high=lambda f: (f.y > 0).astype(int), t=lambda f: f.year - 2001, by_unit=lambda f: 1.0 + f.id % 3
)
MOMENTS = "the moment estimator"
STRUCTURES, FAMILIES = sm.cov_struct, sm.families


def exchangeable(**options):
    model = smf.gee(
        "high ~ x + z", "id", FRAME, family=FAMILIES.Binomial(), cov_struct=STRUCTURES.Exchangeable()
    )
    return model.fit(**options)


def gaussian(structure, **options):
    return smf.gee("y ~ z", "id", FRAME, time=FRAME.t, cov_struct=structure, **options).fit(maxiter=200)


@pytest.mark.parametrize(
    ("make", "reasons"),
    [
        (lambda: smf.gee("count ~ x", "id", FRAME, family=FAMILIES.Poisson(), exposure=FRAME.w).fit(), ()),
        (exchangeable, (MOMENTS,)),
        (lambda: exchangeable(ddof_scale=0), ()),
        (lambda: exchangeable(cov_type="naive"), (MOMENTS, "the scale")),
        (lambda: exchangeable(cov_type="bias_reduced"), (MOMENTS, "t against z")),
        (lambda: gaussian(STRUCTURES.Autoregressive(grid=True)), (MOMENTS,)),
        (lambda: gaussian(STRUCTURES.Autoregressive(grid=False)), (MOMENTS,)),
        (lambda: gaussian(STRUCTURES.Unstructured()), (MOMENTS,)),
    ],
)
def test_gee_conventions(make, reasons):
    audit = pp.audit(make())
    assert audit.ok, audit.explanation
    assert audit.reasons == reasons
    assert audit.fit.provenance.implementation.startswith("geepack")


def test_both_correlations_are_stated():
    result = exchangeable()
    audit = pp.audit(result)
    assert f"{result.cov_struct.dep_params:.6g} where geepack has {audit.fit.alpha:.6g}" in audit.explanation


def test_weights_that_statsmodels_misreads_are_pointed_out():
    audit = pp.audit(gaussian(STRUCTURES.Exchangeable(), weights=FRAME.by_unit))
    assert audit.ok and "depends on row order" in audit.explanation


def test_a_tampered_or_unfinished_gee_fails():
    result = exchangeable()
    result._results.params[1] *= 1.001
    assert not pp.audit(result).ok
    with pytest.warns(Warning, match="Iteration limit"):
        unfinished = exchangeable(maxiter=2)
    audit = pp.audit(unfinished)
    assert not audit.ok and "did not converge" in audit.explanation


@pytest.mark.filterwarnings("ignore")
def test_separation_has_no_estimate():
    case, frame = load_case("gee-separation")
    result = smf.gee(case["formula"], case["panel"]["unit"], frame, family=FAMILIES.Binomial()).fit()
    audit = pp.audit(result)
    assert not audit.ok and audit.fit is None and "separation" in str(audit)


@pytest.mark.filterwarnings("ignore:The MLE")
@pytest.mark.parametrize(("reml", "slopes"), [(True, None), (False, None), (True, "~z")])
def test_mixed_models(reml, slopes):
    frame = FRAME.assign(y=FRAME.y + FRAME.z * (FRAME.id % 4) * bool(slopes))
    result = smf.mixedlm("y ~ x + z", frame, groups="id", re_formula=slopes).fit(reml=reml)
    audit = pp.audit(result)
    assert audit.ok, audit.explanation
    assert "the information matrix" in audit.reasons
    assert audit.fit.loglik == pytest.approx(result.llf, abs=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_a_tampered_or_unfinished_mixed_model_fails():
    model = smf.mixedlm("y ~ x + z", FRAME, groups="id")
    result = model.fit()
    result._results.params[1] *= 1.001
    assert not pp.audit(result).ok
    audit = pp.audit(model.fit(method="nm", maxiter=1))
    assert not audit.ok and "not at the optimum" in audit.explanation


def test_what_has_no_refit_is_refused():
    with pytest.raises(UnsupportedError, match="variance components"):
        pp.audit(smf.mixedlm("y ~ x", FRAME, groups="region", vc_formula={"id": "0 + C(id)"}).fit())
    with pytest.raises(UnsupportedError, match="negativebinomial"):
        pp.audit(smf.gee("count ~ x", "id", FRAME, family=FAMILIES.NegativeBinomial(alpha=1.0)).fit())
