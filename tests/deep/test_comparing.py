"""The networks inside pp.compare, and the ablations built on it."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import panelproof as pp
from deep.simulated import planted
from panelproof.errors import DataError, OptionError
from support import need_extra
from support.leakage import SCENARIOS, assert_no_leakage
from support.panels import growing

need_extra("deep")

FEATURES = ["strain", "cover", "region"]


def race(panel, models, **options):
    options = {"split": pp.UnitSplit(0.3), "history": 3, "budget": "small", "n_jobs": 1, **options}
    return pp.compare(panel, "visits", FEATURES, models, resamples=200, **options)


def test_by_name_a_network_beats_the_glm_on_the_planted_signal_and_explains_it():
    board = race(planted(3000, noise=0, missed=0.03), ["glm", "cnn_gru"], budget="default")
    assert board.differences("glm")["rmse_high"].item() < -0.3
    found = board.explain("cnn_gru", rows=30)
    assert found.importance["feature"][0] == "strain"
    predicted = board.predictions.query("model == 'cnn_gru'").set_index(["unit", "time"])["predicted"]
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), predicted[found.base.index], rtol=1e-5)
    assert found.by_wave.loc["region"].dropna().index.tolist() == [0]


@pytest.mark.parametrize(
    ("split", "history"),
    [
        (pp.UnitSplit(2), None),
        (pp.TimeSplit(2), None),
        (pp.RollingSplit(2), 2),
        (pp.UnitTimeSplit(3, 0.3), None),
        (pp.RandomSplit(0.3), None),
    ],
    ids=repr,
)
def test_every_split_is_served_on_the_rows_that_other_models_get(small, tiny, split, history):
    board = race(small[0], ["ols", {"net": tiny()}], split=split, history=history, known=["cover"])
    assert board.scores["status"].tolist() == ["ok", "ok"], board.scores["note"].tolist()
    assert board.scores["n"].nunique() == 1
    assert board.predictions.query("model == 'net'")["predicted"].min() > 0


# What a network is handed does not depend on its layers, so the architectures take turns.
@pytest.mark.parametrize(("scenario", "name"), list(zip(SCENARIOS, itertools.cycle(pp.deep.ARCHITECTURES))))
@pytest.mark.parametrize("yes_no", [False, True])
def test_nothing_leaks(name, scenario, yes_no):
    assert assert_no_leakage(name, scenario, yes_no=yes_no)


def test_in_a_forecast_a_network_predicts_changes_and_beats_persistence_at_every_horizon():
    data = growing()
    late = data[data["id"] == 0].assign(id=99).query("t > 10")
    options = {"split": pp.TimeSplit(10), "budget": "small", "n_jobs": 1, "resamples": 100}
    board, scaled = (
        pp.compare(pp.Panel(rows, "id", "t"), "y", ["x"], ["persistence", "dnn"], **options)
        for rows in (pd.concat([data, late]), data.assign(y=1000 * data["y"]))
    )
    errors = scaled.scores_by("horizon").pivot(index="horizon", columns="model", values="mae")
    assert (errors["dnn"] < 0.6 * errors["persistence"]).all()
    assert "one fit for all horizons to its change" in board.methods()
    old = board.predictions.query("unit < 99")["predicted"]
    assert board.ok and len(old) < len(board.predictions)
    np.testing.assert_allclose(1000 * old, scaled.predictions["predicted"], rtol=1e-5)


def test_a_network_gives_probabilities_that_are_saved_and_explained(small, tiny, tmp_path):
    _, X, visits = small
    y = (visits > np.median(visits)).astype(int)
    network = tiny(epochs=15).fit(X, y, validation_data=(X, y))
    chances = network.predict(X)
    assert network.loss_ == "log_loss" and ((chances > 0) & (chances < 1)).all()
    assert network.validation_loss_ == pytest.approx(log_loss(y, chances), rel=1e-6)
    assert network.validation_loss_ < log_loss(y, np.full(len(y), y.mean()))
    np.testing.assert_array_equal(pp.load(network.save(tmp_path / "net.zip")).predict(X), chances)
    assert np.abs(network.explain(X[:10], X).sampling_gap).max() < 0.02
    with pytest.raises(DataError, match="target of 0 and 1"):
        tiny(loss="log_loss").fit(X, visits)


@pytest.mark.parametrize("scenario", ["time", "unit, counts, history"])
def test_nothing_leaks_into_a_search(tiny, scenario):
    search = pp.deep.Search(tiny("gru"), space={"learning_rate": [0.001, 0.01, 0.03]})
    assert assert_no_leakage(search, scenario)


def test_a_known_feature_is_read_at_the_target_date_and_no_other_is(small, tiny):
    panel = small[0].assign(visits=lambda frame: 3 * frame["strain"] + np.sin(7 * frame.index))
    options = {"split": pp.TimeSplit(3), "history": None}
    blind, told = (race(panel, [tiny(epochs=40)], known=known, **options) for known in ([], ["strain"]))
    assert blind.scores["r2"].item() < 0.1
    assert told.scores["r2"].item() > 0.8


def test_the_aim_sets_the_loss(small):
    scores = race(small[0], ["gru", "gru+median"]).scores
    assert scores["aim"].tolist() == ["mean", "median"]


def test_a_search_or_a_grid_is_tuned_inside_the_fold_and_refitted_alike(small, tiny):
    space = {"learning_rate": [0.001, 0.01, 0.03]}
    board = race(small[0], {"search": pp.deep.Search(tiny(), space=space), "grid": (tiny(), space)})
    assert board.settings["searched"].tolist() == [space["learning_rate"]] * 2
    tried = board.trials("search")
    assert board.settings["chosen"].tolist() == [tried.loc[tried["loss"].idxmin(), "learning_rate"]] * 2
    found = board.explain("grid", rows=5)
    predicted = board.predictions.query("model == 'search'").set_index(["unit", "time"])["predicted"]
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), predicted[found.base.index], rtol=1e-5)


def test_shap_stands_beside_the_wald_rankings_of_the_board():
    board = race(planted(600, noise=0), ["gee", "glmm", "gru"])
    bars, _, *walds = pp.deep.plot_rankings(board, "gru", top=3).axes
    assert [bar.get_width() for bar in bars.patches] == board.explain("gru").importance["importance"][
        :3
    ].tolist()
    for name, axis in zip(["gee", "glmm"], walds, strict=True):
        assert [bar.get_width() for bar in axis.patches] == board.rankings(name)["estimate"][:3].tolist()
    with pytest.raises(OptionError, match="no Wald ranking"):
        pp.deep.plot_rankings(board, "gru", beside="gru")


@pytest.fixture(scope="module")
def ablation(small, tiny):
    return pp.deep.ablate(small[0], "visits", FEATURES, grid="optimizer", network=tiny(), n_jobs=1)


def test_an_ablation_has_a_row_with_intervals_for_each_cell(ablation):
    table = ablation.table
    assert len(table) == 8
    assert ((table["mae_low"] < table["mae"]) & (table["mae"] < table["mae_high"])).all()
    assert table["validation_loss"].nunique() == 8
    assert ablation.best == table.loc[table["validation_loss"].idxmin(), list(ablation.factors)].to_dict()
    chosen = table.loc[table["chosen"], "rmse"].item()
    np.testing.assert_allclose(ablation.differences()["rmse"], table.loc[~table["chosen"], "rmse"] - chosen)
    drawn = ablation.plot("mae").axes[0].images[0].get_array()
    np.testing.assert_array_equal(drawn, table["mae"].to_numpy().reshape(4, 2).T)


def test_an_ablation_of_a_yes_no_target_scores_probabilities(small, tiny):
    grid = {"learning_rate": [0.003, 0.01]}
    found = pp.deep.ablate(small[0], "I(visits > 2)", FEATURES, grid=grid, network=tiny(epochs=1), n_jobs=1)
    errors = found.board.errors.groupby("model", sort=False)["error"]
    np.testing.assert_allclose(found.table["brier"], errors.apply(lambda each: (each**2).mean()))
    assert "log_loss_low" in repr(found) and "Brier" in found.plot("brier").get_suptitle()


def test_test_rows_have_no_say_in_an_ablation(ablation, small, tiny):
    tested = small[0].data["id"].isin(ablation.board.predictions["unit"])
    changed = small[0].assign(visits=lambda frame: frame["visits"].mask(tested, 50))
    grid = {**pp.deep.ABLATIONS["optimizer"], "optimizer": [ablation.best["optimizer"]]}
    again = pp.deep.ablate(changed, "visits", FEATURES, grid=grid, network=tiny(), n_jobs=1).table
    columns, before = ["validation_loss", "chosen"], ablation.table.loc[again.index]
    pd.testing.assert_frame_equal(again[columns], before[columns], check_exact=True)
    assert (again["mae"] != before["mae"]).all()
    with pytest.raises(OptionError, match="one test set"):
        pp.deep.ablate(changed, "visits", grid="kernel", split=pp.UnitSplit(5))


@pytest.mark.parametrize(
    ("name", "cells", "distinct"), [("depth", 6, 5), ("kernel", 9, 9), ("regularisation", 12, 12)]
)
def test_the_built_in_ablations_run(small, tiny, name, cells, distinct):
    table = pp.deep.ablate(small[0], "visits", FEATURES, grid=name, network=tiny(epochs=1), n_jobs=1).table
    # One convolution cannot taper.
    assert (len(table), table["validation_loss"].nunique()) == (cells, distinct)


def test_a_failed_cell_is_shown_and_never_chosen(small, tiny):
    found = pp.deep.ablate(
        small[0], "visits", FEATURES, grid={"learning_rate": [1e30, 0.01]}, network=tiny(), n_jobs=1
    )
    assert found.best == {"learning_rate": 0.01}
    assert "diverged" in found.table["note"].iloc[0]
    assert found.plot().axes[0].texts[0].get_text() == "failed"
