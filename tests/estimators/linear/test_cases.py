"""The reference cases, in both engines."""

import warnings

import numpy as np
import pytest

import panelproof as pp
from support import case_names, load_case
from support.panels import ENGINES


def fit_case(case, data, engine):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options = {"vcov": "CR1"} | case["options"]
        fit = pp.feols(case["formula"], pp.Panel(data, **case["panel"]), **options, engine=engine)
    return fit, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", case_names("feols"))
def test_case(name, engine):
    case, data = load_case(name)
    expect = case["expect"]
    fit, warned = fit_case(case, data, engine)
    assert fit.verification.ok
    assert fit.nobs == expect.get("nobs", len(data))
    assert bool(warned) == ("warning_names" in expect)
    assert all(word in warned for word in expect.get("warning_names", []))
    for quantity, tolerance in (("coef", "rtol_coef"), ("se", "rtol_se"), ("pvalue", "rtol_se")):
        if quantity in expect:
            assert getattr(fit, quantity).to_dict() == pytest.approx(
                expect[quantity], rel=case["tolerance"][tolerance], abs=0
            )
    if column := expect.get("se_unchanged_by_rescaling"):
        rescaled, _ = fit_case(case, data.assign(**{column: data[column] * 100}), engine)
        assert np.isfinite(fit.se).all()
        assert rescaled.se["x"] == pytest.approx(fit.se["x"], rel=1e-9)
    for entry in case.get("bootstrap", []):
        check_bootstrap(fit, entry)


def check_bootstrap(fit, entry):
    boot = pp.wild_bootstrap(fit, entry["term"], **entry["options"])
    assert boot.verification.ok
    simulated = entry.get("monte_carlo")
    assert boot.p_value == pytest.approx(
        entry["p_value"], abs=4 * boot.monte_carlo_error if simulated else 1e-12
    )
    if "conf_int" in entry:
        assert boot.conf_int == pytest.approx(entry["conf_int"], abs=0.01 if simulated else 1e-7)


@pytest.mark.parametrize("engine", ENGINES)
def test_ties_do_not_depend_on_row_order(engine):
    case, data = load_case("boot-ties")
    for seed in range(20):
        fit, _ = fit_case(case, data.sample(frac=1, random_state=seed), engine)
        assert pp.wild_bootstrap(fit, "x", conf_int=False).p_value == 0.03125
