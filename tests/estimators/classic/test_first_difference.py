import json
from pathlib import Path

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import EstimationError, OptionError, PanelproofWarning, UnsupportedError
from support.panels import as_panel, simulate
from support.textbook import employment, grunfeld

REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text())


@pytest.mark.parametrize(
    ("name", "load", "formula"),
    [("grunfeld", grunfeld, "inv ~ {}value + capital"), ("empluk", employment, "n ~ {}w + k + ys")],
)
@pytest.mark.parametrize(("model", "trend"), [("fd_no_intercept", ""), ("fd", "year + ")])
def test_equals_plm_without_gaps(name, load, formula, model, trend):
    expected = REFERENCES[f"classics_{name}"]["results"][model]
    fit = pp.first_difference(formula.format(trend), load(), vcov="iid")
    assert (fit.verification.ok, fit.nobs) == (True, expected["nobs"])
    np.testing.assert_allclose(fit.coef, expected["estimate"], rtol=1e-8)
    np.testing.assert_allclose(fit.se, expected["std_error"], rtol=1e-8)


@pytest.mark.parametrize("vcov", ["CR0", "CR1", "CR2", "CR3"])
def test_no_change_spans_a_gap(vcov):
    frame = simulate(units=20)
    frame.loc[::11, "x"] = np.nan
    pairs = frame.merge(frame.assign(year=frame.year + 1), on=["id", "year"], suffixes=("", "_before"))
    changes = pairs.assign(**{name: pairs[name] - pairs[f"{name}_before"] for name in "xyz"})
    expected = pp.feols("y ~ 0 + x + z", changes, cluster="id", vcov=vcov, engine="python", verify=False)
    fit = pp.first_difference("y ~ x + z", as_panel(frame.sample(frac=1, random_state=0)), vcov=vcov)
    assert (fit.verification.ok, fit.nobs) == (True, expected.nobs)
    np.testing.assert_allclose(fit.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:], rtol=1e-7)
    assert fit.wald().p_value == pytest.approx(expected.wald().p_value)


def test_the_default_covariance_depends_on_the_effective_clusters():
    frame = simulate(units=900, periods=4, missing=0)
    panel = as_panel(frame.assign(rare=(frame.id < 6) * (frame.year > 2002) * 1.0))
    assert pp.first_difference("y ~ x", panel).covariance.startswith("CR1")
    assert pp.first_difference("y ~ x + rare", panel).covariance.startswith("CR2")


def test_what_never_changes_is_dropped():
    with pytest.warns(PanelproofWarning, match="Dropped .*region"):
        fit = pp.first_difference("y ~ x + region", as_panel(simulate()))
    assert (list(fit.coef.index), fit.verification.ok) == (["x"], True)


@pytest.mark.parametrize("engine", ["r", "python"])
def test_refusals(engine):
    frame = simulate()
    with pytest.raises(OptionError, match="Panel"):
        pp.first_difference("y ~ x", frame, engine=engine)
    with pytest.raises(EstimationError, match="at least one regressor"):
        pp.first_difference("y ~ region", as_panel(frame), engine=engine)
    with pytest.raises(UnsupportedError, match="no level"):
        pp.first_difference("y ~ x", as_panel(frame), engine=engine).predict()
