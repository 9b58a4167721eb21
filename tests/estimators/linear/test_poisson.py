import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import panelproof as pp
from panelproof.errors import DataError, EstimationError
from support.panels import ENGINES, as_panel, simulate

DATA = simulate(20, 6, seed=9, missing=0)
pytestmark = pytest.mark.parametrize("engine", ENGINES)


def by_statsmodels(data, **options):
    model = smf.glm("count ~ x + C(id) + C(year)", data, family=sm.families.Poisson(), **options)
    return model.fit(tol=1e-13)


def test_offsets_in_every_spelling(engine):
    expected = by_statsmodels(DATA, offset=np.log(DATA["size"]))
    for extra, offset in [(" + offset(log(size))", None), ("", "log(size)"), ("", np.log(DATA["size"]))]:
        fit = pp.fepois(f"count ~ x{extra} | id + year", as_panel(DATA), offset=offset, engine=engine)
        assert fit.coef["x"] == pytest.approx(expected.params["x"], rel=1e-8)
        np.testing.assert_allclose(fit.fitted, expected.fittedvalues, rtol=1e-6)
        assert fit.r2 == pytest.approx(expected.pseudo_rsquared("mcf"))


def test_a_unit_of_zeros_is_dropped_and_counted(engine):
    data = DATA.assign(count=DATA["count"].mask(DATA.id == 4, 0))
    fit = pp.fepois("count ~ x | id + year", as_panel(data), engine=engine)
    assert fit.dropped == {"in a fixed effect with only zero outcomes": 6}
    assert fit.coef["x"] == pytest.approx(by_statsmodels(data[data.id != 4]).params["x"], rel=1e-8)


def test_rows_that_two_effects_separate_together_are_dropped(engine):
    # Two blocks of units and years are linked only by zeros, so their levels can drift apart for ever.
    early, first = DATA.year <= 2003, DATA.id <= 10
    data = DATA.assign(count=(DATA["count"] + 1).mask(first & ~early, 0))[first | ~early]
    fit = pp.fepois("count ~ x | id + year", as_panel(data), engine=engine)
    assert fit.dropped == {"separated by the fixed effects": 30}
    assert fit.verification.ok


@pytest.mark.parametrize(
    ("terms", "named"), [("closed", "closed"), ("z + shifted", "shifted"), ("I(closed * size)", "size")]
)
@pytest.mark.parametrize("effects", ["", " | id + year"])
def test_separation_by_regressors_is_an_error_that_names_them(engine, terms, named, effects):
    closed = (DATA["count"] == 0) & (DATA.x < 0)
    data = DATA.assign(closed=closed * 1.0, shifted=DATA.z + closed)
    with pytest.raises(EstimationError, match=f"separation in .*{named}"):
        pp.fepois(f"count ~ x + {terms}{effects}", as_panel(data), engine=engine)


def test_zeros_in_tiny_units_are_not_taken_for_separation(engine):
    data = DATA.assign(count=DATA["count"] * 10.0 ** np.linspace(-4, 6, 21)[DATA.id])
    fit = pp.fepois("count ~ x | id + year", as_panel(data), engine=engine)
    assert (fit.nobs, fit.verification.ok) == (len(data), True)
    # At the optimum, each unit's means add up to its outcomes.
    np.testing.assert_allclose(
        fit.fitted.groupby(data.id).sum(), data.groupby("id")["count"].sum(), rtol=1e-6
    )


def test_negative_outcomes_are_refused(engine):
    with pytest.raises(DataError, match="never negative"):
        pp.fepois("y ~ x | id", as_panel(DATA), engine=engine)
