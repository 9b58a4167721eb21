"""The default design of a forecast, and what the board says of its inputs."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression

import panelproof as pp
from support.leakage import simulate
from support.panels import growing


def race(data, models, features=(), **options):
    options = {"split": pp.TimeSplit(10), "budget": "small", "n_jobs": 1, "resamples": 100, **options}
    return pp.compare(pp.Panel(data, "id", "t"), "y", features, models, **options)


def test_learners_beat_persistence_only_with_the_targets_past_and_the_board_says_which():
    models = ["persistence", "ols", "forest", "boosting", LinearRegression()]
    fair, blind = (race(growing(), models, ["x"], own_past=each) for each in (True, False))
    assert (fair.scores["mae"][1:] < 0.6 * fair.scores["mae"][0]).all()
    assert (blind.scores["mae"][1:] > blind.scores["mae"][0]).all()
    for text in (repr(blind), blind.methods()):
        assert "ols, forest, boosting and LinearRegression did not see the target's earlier values" in text
    assert "saw the target's own past" in fair.methods()


def test_each_horizon_is_a_regression_of_the_change_on_the_last_one():
    data = growing().assign(y=lambda d: np.log(d["y"]) - 5)
    wide = data.pivot(index="id", columns="t", values="y")
    found = race(data, "ols", history=2).predictions.pivot(index="unit", columns="time", values="predicted")
    last = wide.diff(axis=1).fillna(0)
    for ahead in (1, 2, 3):
        x = last.loc[:, : 10 - ahead].to_numpy().ravel()
        y = (wide.shift(-ahead, axis=1) - wide).loc[:, : 10 - ahead].to_numpy().ravel()
        line = sm.OLS(y.clip(*np.quantile(y, [0.005, 0.995])), sm.add_constant(x)).fit()
        expected = wide[10] + line.predict(sm.add_constant(last[10].clip(x.min(), x.max())))
        np.testing.assert_allclose(found[10 + ahead], expected, atol=1e-6)


def test_fixed_effects_carry_on_the_share_of_the_last_residual_that_lasted_in_training():
    data = growing(12).assign(y=lambda d: np.log(d["y"]) - 5 + 0.02 * np.sin(7 * d.index))
    train, test = data[data["t"] <= 10], data[data["t"] > 10]
    fit = smf.ols("y ~ x + t + C(id)", train).fit()
    residuals = fit.resid.to_numpy().reshape(12, -1)
    expected = fit.predict(test).to_numpy().reshape(12, -1).copy()
    for ahead in (1, 2, 3):
        pairs = [
            (own[t] - own[: t + 1].mean(), own[t + ahead] - own[: t + 1].mean())
            for own in residuals
            for t in range(11 - ahead)
        ]
        now, later = np.transpose(pairs)
        expected[:, ahead - 1] += np.clip(sm.OLS(later, now).fit().params[0], 0, 1) * residuals[:, -1]
    found = race(data, "fe_trend", ["x"], known="all").predictions["predicted"]
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-8)


@pytest.mark.parametrize("memory", [0, 0.6, 1])
def test_models_of_levels_come_near_the_best_forecast_however_long_shocks_last(memory):
    rng = np.random.default_rng(0)
    values = lfilter([1], [1, -memory], rng.normal(size=(200, 12))) + rng.normal(0, 2, (200, 1))
    data = growing(200, 12).assign(y=values.ravel())
    options = {"engine": "python", "select": False}
    board = race(data, ["twoway_fe", "fe_trend", ("gee", options), ("glmm", options)])
    # The shocks have a standard deviation of 1, and the unit's effect must be estimated.
    assert (board.scores["rmse"] < 1.15).all()
    assert "twoway_fe, fe_trend, gee and glmm saw each unit's past" in board.methods()


def test_a_known_feature_moves_the_forecast():
    data = growing().assign(y=lambda d: d["y"] * np.exp(0.3 * d["x"]))
    told, untold = (race(data, ["ols", "auto"], ["x"], known=each).scores["mae"] for each in (["x"], []))
    assert (told < 0.4 * untold).all()


def test_a_large_count_is_regressed_on_the_logs_of_its_positive_features():
    panel, options = pp.datasets.load("produc"), {"own_past": False, "trend": False, "n_jobs": 1}
    board = pp.compare(panel, "gsp", ["emp", "pc"], "glm", split=pp.TimeSplit(1985), known="all", **options)
    past, coming = panel.data.query("year <= 1985"), panel.data.query("year > 1985")
    expected = smf.poisson("gsp ~ np.log(emp) + np.log(pc)", past).fit(disp=False).predict(coming)
    np.testing.assert_allclose(np.sort(board.predictions["predicted"]), np.sort(expected), rtol=1e-4)


def test_no_count_model_explodes_on_lags_of_schooling_or_on_long_hospital_stays():
    features = ["hospvis", "age", "educ", "hhninc"]
    options = {"split": pp.UnitSplit(3), "history": 3, "budget": "small", "n_jobs": 1, "resamples": 100}
    board = pp.compare(pp.datasets.load("rwm5yr"), "docvis", features, ["ols", "glm", "ridge"], **options)
    assert board.scores["rmse"].max() < 1.05 * board.scores["rmse"][0]
    assert board.predictions["predicted"].max() < board.predictions["actual"].max()


@pytest.mark.parametrize(("split", "history"), [(pp.UnitSplit(2), 2), (pp.TimeSplit(10), None)])
def test_a_mistyped_feature_sends_no_model_far_beyond_the_targets(split, history):
    data = growing().assign(y=lambda d: np.log(d["y"]) + d["x"], x=lambda d: d["x"].mask(d.index == 13, 1e6))
    models = ["ols", "ridge", "sgd", ("gee", {"engine": "python", "select": False})]
    board = race(data, models, ["x"], split=split, history=history, known="all")
    assert board.predictions["predicted"].abs().max() < data["y"].max() + 2 * np.ptp(data["y"])
    assert "extreme values" in board.scores["note"].iloc[-1]


def test_a_unit_far_larger_than_all_others_is_not_held_back():
    data = growing().assign(y=lambda d: d["y"] * np.where(d["id"] == 0, 1e4, 1))
    board = race(data, "ols", split=pp.UnitSplit(2), history=1)
    assert board.predictions.set_index("unit").eval("predicted / actual")[0] == pytest.approx(1, abs=0.2)


def test_a_copied_wave_gets_a_warning_and_a_slow_column_does_not():
    panel = pp.datasets.load("rwm5yr")
    assert "hospvis for 1988 is a copy" in " ".join(panel.notes)
    with pytest.warns(
        pp.PanelproofWarning, match="1988.*hospvis is the same as in the wave before"
    ) as caught:
        pp.compare(
            panel, "hospvis", ["educ", "married"], "persistence", split=pp.TimeSplit(1987), known="all"
        )
    assert len(caught) == 1


def test_gaps_are_reported_only_where_they_are_inputs():
    data = growing().assign(x=lambda d: d["x"].mask(d["t"] == 13))
    for options in ({}, {"split": pp.UnitSplit(2), "history": 2}):
        assert "Gaps" not in race(data, "ols", ["x"], **options).methods()
        assert "Gaps in 'x'" in race(data, "ols", ["x"], known="all", **options).methods()


def test_the_methods_say_that_gee_uses_residuals():
    models = [("gee", {"engine": "python", "select": False})]
    board = pp.compare(pp.Panel(simulate(), "id", "year"), "y", ["z"], models, split=pp.TimeSplit(2007))
    assert "its own residuals" in board.methods()


def test_shap_dots_are_coloured_by_the_features_value():
    found = race(growing(), "ols", ["x"], split=pp.UnitSplit(2), trend=False).explain("ols", rows=30)
    dots = found.plot().axes[1].collections[-1]
    np.testing.assert_array_equal(np.argsort(dots.get_array()), np.argsort(found.inputs["x"].to_numpy()))
