"""The reference cases, in both engines."""

import contextlib

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import EstimationError
from support import case_names, load_case

TWO_MAXIMA = ("glmm-two-maxima", "glmm-false-singular")


@pytest.mark.parametrize("engine", ["r", "python"])
@pytest.mark.parametrize("name", case_names("gee") + case_names("glmm"))
def test_case(name, engine):
    case, data = load_case(name)
    expect, tolerance = case["expect"], case["tolerance"]

    def run():
        panel = pp.Panel(data, **case["panel"])
        options = ({"vcov": "robust"} if case["model"] == "gee" else {}) | case["options"]
        return getattr(pp, case["model"])(case["formula"], panel, **options, engine=engine)

    if "error_names" in expect:
        with pytest.raises(EstimationError) as raised:
            run()
        assert all(word in str(raised.value) for word in expect["error_names"])
        return
    words = ["2 maxima"] if name in TWO_MAXIMA else expect.get("warning_names")
    with pytest.warns(pp.PanelproofWarning, match=words[0]) if words else contextlib.nullcontext():
        fit = run()
    assert fit.verification.ok
    assert fit.engine == engine
    terms = list(expect["coef"])
    assert terms == list(fit.coef.index) or name == "gee-level-without-events"
    np.testing.assert_allclose(fit.coef[terms], list(expect["coef"].values()), rtol=tolerance["rtol_coef"])
    np.testing.assert_allclose(fit.se[terms], list(expect["se"].values()), rtol=tolerance["rtol_se"])
    for field in set(expect) - {"coef", "se", "warning_names"}:
        assert type(getattr(fit, field)) is type(expect[field])
        assert getattr(fit, field) == pytest.approx(expect[field], rel=tolerance["rtol_coef"], abs=0)
