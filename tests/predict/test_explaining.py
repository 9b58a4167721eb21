import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import panelproof as pp
from support import need_extra
from support.leakage import FEATURES, simulate

DATA = simulate(units=40)
DATA["y"] = (
    5 + 4 * DATA["size"] + 2 * (DATA["colour"] == "red") + np.random.default_rng(0).normal(0, 2, len(DATA))
)
MODELS = ["ols", "fe_trend", "forest+unit", "boosting", "svr", "boosting+median", {"own": LinearRegression()}]


@pytest.fixture(scope="module")
def planted():
    panel = pp.Panel(DATA, "id", "year")
    return pp.compare(panel, "y", FEATURES, MODELS, split=pp.RandomSplit(2), budget="small", n_jobs=1)


def assert_adds_up(board, model, found):
    predicted = board.predictions.query("model == @model").set_index(["unit", "time"])["predicted"]
    np.testing.assert_allclose(
        found.base + found.values.sum(axis=1), predicted[found.values.index], atol=1e-6
    )


@pytest.mark.parametrize("model", [*MODELS[:-1], "own"])
def test_shap_adds_up_and_ranks_the_planted_signal_first(planted, model):
    need_extra("explain")
    found = planted.explain(model, rows=20)
    assert_adds_up(planted, model, found)
    assert len(found.values) == 20 and "colour" in found.values
    assert found.importance["feature"][0] == ("(unit)" if model == "fe_trend" else "size")


def test_sampled_shap_agrees_with_exact_linear_shap_up_to_its_background(planted):
    exact, sampled = (planted.explain(model, rows=30).values for model in ("ols", "own"))
    fold = planted.predictions.query("model == 'ols'").set_index(["unit", "time"])["fold"][exact.index]
    assert (exact - sampled).groupby(fold).std().max(axis=None) < 1e-5


@pytest.mark.parametrize("model", ["ridge", "forest", "glm", "ensemble", "persistence"])
def test_earlier_waves_are_explained_as_the_target(model):
    need_extra("explain")
    data = simulate(units=100, periods=4)
    data["y"] += np.random.default_rng(0).normal(0, 5, 100)[data["id"]]
    options = {"split": pp.UnitSplit(0.3), "history": 2, "budget": "small"}
    board = pp.compare(pp.Panel(data, "id", "year"), "y", ["z", "colour"], [model], **options)
    found = board.explain(model, rows=10)
    assert_adds_up(board, model, found)
    assert (
        found.importance["feature"][0] == board.explain(model, "permutation").importance["feature"][0] == "y"
    )
    if model == "ridge":
        assert found.by_wave.loc["z"].dropna().index.tolist() == [1, 2]


def test_permutation_importance_of_a_line(planted):
    found = planted.explain("ols", "permutation").importance.set_index("feature")["importance"]
    error = planted.scores.loc[0, "rmse"]
    slope = planted.coefficients("ols").set_index("term").loc["size", "estimate"]
    # Shuffling a regressor adds twice its share of the variance to the squared error.
    assert found["size"] == pytest.approx(np.sqrt(error**2 + 2 * slope**2) - error, rel=0.1)
    assert found.index[:2].tolist() == ["size", "colour"] and abs(found["x"]) < 0.1


def test_partial_dependence_of_a_line_has_its_slope():
    data = DATA.dropna()
    board = pp.compare(
        pp.Panel(data, "id", "year"),
        "y",
        ["size", "colour"],
        "ols",
        split=pp.TimeSplit(2006),
        trend=False,
        own_past=False,
    )
    train = data[data["year"] <= 2006]
    theirs = (
        LinearRegression().fit(pd.get_dummies(train[["size", "colour"]], drop_first=True), train["y"]).coef_
    )
    curves = dict(list(board.explain("ols", "dependence").values.groupby("feature")))
    np.testing.assert_allclose(
        np.diff(curves["size"]["predicted"]) / np.diff(curves["size"]["value"]), theirs[0]
    )
    levels = curves["colour"].set_index("level")["predicted"]
    np.testing.assert_allclose(levels[["green", "red"]] - levels["blue"], theirs[1:])


@pytest.mark.parametrize("method", ["shap", "permutation", "dependence"])
def test_explanations_plot_and_save(planted, method, tmp_path):
    found = planted.explain("ols", method, rows=20)
    assert any(
        "size" in (axis.get_title(), *(label.get_text() for label in axis.get_yticklabels()))
        for axis in found.plot().axes
    )
    assert len(pd.read_csv(found.save(tmp_path / "values.csv"))) == len(found.values)
    assert len(pd.read_parquet(found.save(tmp_path / "values.parquet"))) == len(found.values)
