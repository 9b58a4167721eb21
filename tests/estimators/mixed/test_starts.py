"""The Python engine's solution is lme4's second start, and R must still be able to disagree with it."""

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import VerificationWarning
from panelproof.estimators.mixed import engines as mixed_engines
from panelproof.estimators.mixed import in_r as in_r
from panelproof.estimators.mixed.checks import compare_mixed
from panelproof.estimators.mixed.records import MixedRequest
from support.glm_panels import simulate

FRAME = simulate(5, units=40, sd=0.9, slope_sd=0.6)
MODELS = [
    ("poisson ~ x + z + (1 | id)", "poisson", 1),
    ("binomial ~ x + (1 | id)", "binomial", 9),
    ("negative_binomial ~ x + (1 | id)", "negative_binomial", 3),
    ("gaussian ~ x + (x | id)", "gaussian", 1),
    ("poisson ~ x + (1 | id) + (1 | rater)", "poisson", 1),
]


def spoil(estimate, errors, factor):
    components = [term._replace(factor=term.factor * factor) for term in estimate.components]
    return estimate._replace(
        coef=estimate.coef + errors * np.sqrt(np.diag(estimate.vcov)), components=components
    )


@pytest.mark.parametrize(("formula", "family", "nagq"), MODELS)
@pytest.mark.parametrize(
    ("errors", "factor"),
    [(0.001, 1), (0, 1.001), (-5, 3), (0, 0), (3000, 100)],
    ids=["near", "near in variance", "far", "on the saddle at zero", "absurd"],
)
def test_r_reaches_the_optimum_from_a_wrong_start(formula, family, nagq, errors, factor):
    fit = pp.glmm(formula, FRAME, family=family, nagq=nagq, vcov="model", engine="python", verify=False)
    wrong = spoil(fit.estimate, errors, factor)
    found = in_r.fit_mixed(fit.model, MixedRequest(family, fit.reml, nagq), wrong)
    assert all(check.ok for check in compare_mixed(fit.model, found, fit.estimate))
    assert not all(check.ok for check in compare_mixed(fit.model, found, wrong))


@pytest.mark.parametrize("size", [np.inf, 0.1])
def test_r_finds_the_size_for_itself(size):
    formula, family, nagq = MODELS[2]
    fit = pp.glmm(formula, FRAME, family=family, nagq=nagq, engine="python", verify=False)
    found = in_r.fit_mixed(fit.model, MixedRequest(family, False, nagq), fit.estimate._replace(size=size))
    assert found.size == pytest.approx(fit.size, rel=1e-4)


@pytest.mark.parametrize("engine", ["r", "python"])
def test_a_faulty_python_engine_fails_the_check(monkeypatch, engine):
    right = pp.glmm(MODELS[0][0], FRAME, family="poisson")
    monkeypatch.setattr(mixed_engines, "fit_mixed", lambda *_: spoil(right.estimate, 0.002, 1))
    with pytest.warns(VerificationWarning, match="disagrees on coefficients"):
        fit = pp.glmm(MODELS[0][0], FRAME, family="poisson", engine=engine)
    assert np.allclose(fit.coef, right.coef, rtol=1e-6) == (engine == "r")


def test_r_fits_alone_where_the_python_engine_fails(monkeypatch):
    right = pp.glmm(MODELS[0][0], FRAME, family="poisson", nagq=25)
    monkeypatch.setattr(mixed_engines, "fit_mixed", lambda *_: 1 / 0)
    with pytest.warns(VerificationWarning, match="not verified"):
        fit = pp.glmm(MODELS[0][0], FRAME, family="poisson", nagq=25)
    np.testing.assert_allclose(fit.coef, right.coef, rtol=1e-6)
