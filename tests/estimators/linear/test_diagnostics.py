import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats.outliers_influence import variance_inflation_factor

import panelproof as pp
from support.panels import ENGINES, as_panel, simulate

DATA = simulate(20, 7, seed=11)
SLOPES = ["x", "z", "endog"]


@pytest.fixture(params=ENGINES)
def fit(request):
    return pp.feols("y ~ x + z + endog | id + year", as_panel(DATA), ssc="lsdv", engine=request.param)


def ols(right, left="y", data=DATA):
    return smf.ols(f"{left} ~ {right}", data).fit()


def test_r2_ladder(fit):
    rights = ["x + z + endog" + extra for extra in ("", " + C(year)", " + C(id)", " + C(id) + C(year)")]
    fits = [ols(right) for right in [*rights, "C(id) + C(year)"]]
    ladder = fit.r2_ladder()
    assert list(ladder.index) == ["pooled", "with year", "with id", "with id + year", "effects alone"]
    np.testing.assert_allclose(ladder["r2"], [each.rsquared for each in fits])
    assert fit.r2_partial == pytest.approx(1 - fits[3].ssr / fits[4].ssr)
    assert set(ladder["verification"]) == {"verified"}


def test_vif(fit):
    within = np.column_stack([ols("C(id) + C(year)", name).resid for name in SLOPES])
    table = fit.vif()
    for column, design in (("pooled", DATA[SLOPES].to_numpy()), ("within", within)):
        np.testing.assert_allclose(
            table[column], [variance_inflation_factor(sm.add_constant(design), j) for j in (1, 2, 3)]
        )
    full, without = ols("x + z + endog + C(id) + C(year)"), ols("z + endog + C(id) + C(year)")
    assert table.loc["x", "partial_r2"] == pytest.approx(1 - full.ssr / without.ssr)


def test_lag_check(fit):
    earlier = DATA[["id", "year", *SLOPES]].assign(year=DATA.year + 1)
    expected = ols("x + z + endog + C(id) + C(year)", data=DATA[["id", "year", "y"]].merge(earlier)).params[
        SLOPES
    ]
    table = fit.lag_check()
    np.testing.assert_allclose(table["lagged_estimate"], expected)
    assert list(table["same_sign"]) == list(np.sign(expected) == np.sign(fit.coef))


def test_mundlak(fit):
    years = [f"y{year}" for year in range(2002, 2008)]
    data = DATA.assign(**{name: (DATA.year == int(name[1:])) * 1.0 for name in years})
    data = data.join(data.groupby("id")[SLOPES + years].transform("mean").add_prefix("m_"))
    right = " + ".join(prefix + name for prefix in ("", "m_") for name in SLOPES + years)
    pooled = smf.ols(f"y ~ {right}", data).fit(cov_type="cluster", cov_kwds={"groups": data.id})
    np.testing.assert_allclose(pooled.params[SLOPES], fit.coef)
    expected, test = pooled.f_test("m_x = 0, m_z = 0, m_endog = 0"), fit.mundlak()
    assert [test.statistic, test.p_value] == pytest.approx([expected.fvalue, expected.pvalue])


def test_influence_names_a_planted_outlier(fit):
    data = DATA.assign(y=DATA.y + 30 * DATA.x * (DATA.id == 5))
    influence = pp.feols(fit.formula, as_panel(data), engine=fit.engine).influence()
    assert influence.table.loc["x", "most_influential"] == 5
    assert len(influence.plot(["x", "z"]).axes) == 2


def test_the_published_effects_only_r2(real_data):
    panel = pp.read_panel(real_data / "eu_infant_mortality.csv", unit="country", time="year")
    assert round(pp.feols("imr ~ 1 | country + year", panel).r2, 4) == 0.8135
