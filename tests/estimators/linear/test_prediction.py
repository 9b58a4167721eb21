import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import panelproof as pp
from panelproof.estimators.common.prediction import Request, read_request
from support.panels import ENGINES, as_panel, simulate

DATA = simulate(12, 8, missing=0)
TRAIN, TEST = DATA[DATA.year < 2008], DATA[DATA.year == 2008]
pytestmark = pytest.mark.parametrize("engine", ENGINES)


def test_new_rows_take_their_lags_from_the_fits_data(engine):
    lagged = DATA.assign(before=DATA.groupby("id").x.shift(), log_size=np.log(DATA["size"]))
    expected = smf.ols("y ~ before + log_size + g * z + C(id)", lagged[lagged.year < 2008]).fit()
    fit = pp.feols("y ~ l(x) + log(size) + g * z | id", as_panel(TRAIN), engine=engine)
    new = TEST.drop(columns="y").iloc[::-1].assign(id=lambda d: d.id.astype(str))
    pd.testing.assert_series_equal(
        fit.predict(new), expected.predict(lagged.loc[new.index]), check_names=False
    )


@pytest.mark.parametrize(
    ("formula", "new", "cause"),
    [
        ("y ~ x | id + year", TEST, "level of year that has no estimated effect"),
        ("y ~ x + g | id", TEST.assign(g="new"), "level of g that the fit did not use"),
    ],
)
def test_unseen_levels_are_nan_with_a_warning(engine, formula, new, cause):
    fit = pp.feols(formula, as_panel(TRAIN), engine=engine)
    with pytest.warns(pp.PanelproofWarning, match=cause):
        assert fit.predict(new).isna().all()


def test_effects_that_the_data_do_not_connect_predict_nothing(engine):
    seen = (DATA.id <= 6) == (DATA.year <= 2004)
    fit = pp.feols("y ~ x | id + year", as_panel(DATA[seen]), engine=engine)
    with pytest.warns(pp.PanelproofWarning, match="do not connect"):
        assert (fit.predict(DATA).notna() == seen).all()
    with pytest.warns(pp.PanelproofWarning, match="not unique"):
        fit.fixed_effects()


def test_a_dropped_column_that_matters_in_new_rows_predicts_nothing(engine):
    data = DATA.assign(policy=(DATA.id > 6) * 1.0)
    with pytest.warns(pp.PanelproofWarning, match="collinear"):
        fit = pp.feols("y ~ x + policy | id", as_panel(data), engine=engine)
    with pytest.warns(pp.PanelproofWarning, match="policy that matters"):
        assert (fit.predict(data.assign(policy=1.0)).notna() == (data.id > 6)).all()


def test_the_mean_takes_its_effects_from_the_parameters_given(engine):
    fit = pp.fepois("size ~ x | id", as_panel(TRAIN), engine=engine)
    rows, _ = read_request(fit, Request(TEST))
    other = fit.parameters._replace(coef=np.array([0.5]), effects=(np.arange(1, 13)[:, None] / 10,))
    np.testing.assert_allclose(fit.mean(rows, other), np.exp(0.5 * TEST.x + TEST.id / 10))
