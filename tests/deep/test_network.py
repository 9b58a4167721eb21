import json
import os
import pickle
import random
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV

import panelproof as pp
from deep.simulated import features_of, planted
from panelproof import extras
from panelproof.errors import DataError, EstimationError, MissingExtraError, OptionError, PanelproofError
from support import need_extra

need_extra("deep")


@pytest.fixture(scope="module")
def signal():
    panel = planted(4000, missed=0.03)
    X, y = pp.deep.sequences(panel, "visits", features_of(panel))
    expected = panel.data.query("wave == 4")["expected"].to_numpy()[X.unit_codes]
    numbers = np.delete(X.values, X.names.index("region"), axis=2).reshape(len(y), -1)
    region = pd.get_dummies(np.fmax.reduce(X.values[:, :, X.names.index("region")], axis=1))
    flat = np.column_stack([np.nan_to_num(numbers), X.seen, region])
    glm = (
        PoissonRegressor(alpha=1e-3, solver="newton-cholesky").fit(flat[:2500], y[:2500]).predict(flat[2500:])
    )
    return X, y, np.mean((glm - expected[2500:]) ** 2), expected[2500:]


@pytest.mark.parametrize("architecture", pp.deep.ARCHITECTURES)
def test_it_learns_an_order_dependent_signal_that_a_glm_cannot(signal, architecture):
    X, y, glm_error, expected = signal
    predicted = pp.deep.Network(architecture).fit(X[:2500], y[:2500]).predict(X[2500:])
    assert np.mean((predicted - expected) ** 2) < 0.5 * glm_error


@pytest.mark.parametrize(
    ("loss", "aim"), [("absolute", np.median), ("squared", np.mean), ("poisson", np.mean)]
)
def test_each_loss_aims_at_its_own_centre(tiny, loss, aim):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 2, 1)), rng.exponential(size=3000)
    predicted = tiny("dnn", loss=loss, epochs=10).fit(X, y).predict(X)
    assert predicted.mean() == pytest.approx(aim(y), abs=0.06)


@pytest.mark.parametrize("loss", ["absolute", "squared", "poisson"])
def test_counts_are_never_predicted_below_zero(tiny, loss):
    X = np.random.default_rng(0).normal(size=(500, 2, 1))
    y = np.maximum(np.round(5 * X[:, 1, 0]), 0)
    predicted = tiny("dnn", loss=loss, epochs=20).fit(X, y).predict(np.concatenate([X, 1e6 * X]))
    assert np.isfinite(predicted).all()
    assert 0 <= predicted.min() < 0.5


def test_a_persistent_series_is_forecast_better_than_by_its_last_value(tiny):
    panel = pp.datasets.load("produc")
    X, y = pp.deep.sequences(panel, "log(gsp)", ["unemp"], at="all")
    early = (X.rows["year"] <= 1982).to_numpy()
    network = tiny("gru", epochs=30).fit(X[early], y[early])
    errors = [
        np.abs(each - y[~early]).mean() for each in (network.predict(X[~early]), X.values[~early, -1, 0])
    ]
    assert errors[0] < errors[1]


def test_the_best_epoch_is_kept_and_patience_stops_training(small, tiny):
    _, X, y = small
    network = tiny(epochs=200, patience=3).fit(X[:120], y[:120], validation_data=(X[120:], y[120:]))
    history = network.history_
    assert len(history) <= history["validation_loss"].argmin() + 1 + 3 < 200
    assert network.validation_loss_ == pytest.approx(mean_poisson_deviance(y[120:], network.predict(X[120:])))


def test_the_seed_fixes_the_numbers_and_an_ensemble_averages_seeds(small, tiny):
    _, X, y = small
    first, again, other = (tiny(seed=seed).fit(X, y).predict(X) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    ensemble = tiny(n_seeds=2).fit(X, y)
    together = ensemble.predict(X)
    del ensemble.ensemble_.members[0]
    assert not np.allclose(together, first)
    np.testing.assert_allclose(together, (first + ensemble.predict(X)) / 2)


@pytest.mark.parametrize(
    "setting", [{"dropout": 0.4}, {"spatial_dropout": 0.3}, {"learning_rate": 0.001}, {"shrinkage": 0}]
)
def test_rates_take_effect_through_shared_compiled_functions(small, tiny, setting):
    _, X, y = small
    plain, changed = tiny().fit(X, y), tiny(**setting).fit(X, y)
    assert plain.ensemble_.graphs is changed.ensemble_.graphs
    assert not np.allclose(plain.predict(X), changed.predict(X))


def test_row_order_id_type_and_feature_units_do_not_matter(small, tiny):
    panel, X, y = small
    expected = tiny().fit(X, y).predict(X)
    frame = panel.data.sample(frac=1, random_state=0)
    frame = frame.assign(
        id="p" + frame["id"].astype(str), strain=frame["strain"] * 1e9 + 3e10, cover=frame["cover"] / 7e5
    )
    other, same_y = pp.deep.sequences(pp.Panel(frame, "id", "wave"), "visits", features_of(panel))
    shuffle = np.random.default_rng(0).permutation(len(y))
    assert np.array_equal(
        tiny().fit(other[shuffle], same_y[shuffle]).predict(other[shuffle]), expected[shuffle]
    )
    arrays = [tiny("dnn").fit(X.values[rows], y[rows]).predict(X.values) for rows in (shuffle, slice(None))]
    assert np.array_equal(*arrays)


def test_it_works_in_scikit_learn_searches_and_pickles(small, tiny):
    _, X, y = small
    search = GridSearchCV(tiny(), {"dropout": [0, 0.3]}, cv=pp.UnitSplit(2), error_score="raise")
    best = search.fit(X, y, groups=X.rows).best_estimator_
    assert np.array_equal(pickle.loads(pickle.dumps(best)).predict(X), best.predict(X))
    assert best.keras_model().count_params() == len(best.ensemble_.members[0].weights)


def test_a_fresh_process_loads_it_quietly_and_gets_the_same_numbers(small, tiny, tmp_path):
    panel, X, y = small
    network = tiny(n_seeds=2, units=[8]).fit(X, y)
    network.save(tmp_path / "net.zip")
    panel.data.to_parquet(tmp_path / "panel.parquet")
    script = f"""
import sys, numpy as np, pandas as pd, panelproof as pp
panel = pp.Panel(pd.read_parquet("panel.parquet"), "id", "wave")
X, y = pp.deep.sequences(panel, "visits", {features_of(panel)})
[getattr(pp.deep, name) for name in pp.deep.__all__]
assert "tensorflow" not in sys.modules
from panelproof.predict.deep import training
training.STEPS_THAT_REPAY_XLA, usual = 0, training.STEPS_THAT_REPAY_XLA
pp.deep.Network("dnn", epochs=1).fit(X, y)
training.STEPS_THAT_REPAY_XLA = usual
loaded = pp.deep.load("net.zip")
np.save("predicted.npy", [loaded.predict(X), loaded.fit(X, y).predict(X)])
"""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TF_CPP_MIN_LOG_LEVEL")
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert np.array_equal(np.load(tmp_path / "predicted.npy"), [network.predict(X)] * 2)


def test_real_errors_pass_through_the_start_up_filter(capfd):
    from panelproof.predict.deep.runtime import without_start_up_noise

    with without_start_up_noise():
        os.write(2, b"I0000 00:00:1.0 1 port.cc:153] oneDNN is on\nE0000 00:00:1.0 1 x.cc:1] out of memory\n")
    assert capfd.readouterr().err == "E0000 00:00:1.0 1 x.cc:1] out of memory\n"


def test_global_random_state_is_left_alone(small, tiny):
    _, X, y = small
    before = random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    search = pp.deep.Search(tiny("lstm", units=3), trials=4, space={"dropout": [0, 0.1, 0.2, 0.3, 0.4]})
    search.fit(X, y).best_estimator_.explain(X[:1], X[:5], method="kernel", evaluations=60)
    assert before == (random.getstate(), pickle.dumps(np.random.get_state()))  # noqa: NPY002


def test_saving_spares_other_files_and_loading_names_what_is_wrong(small, tiny, tmp_path):
    network = tiny().fit(*small[1:])
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(PanelproofError, match="not a saved network"):
        network.save(notes)
    assert notes.read_text() == "mine"
    with pytest.raises(DataError, match="not a network written by"):
        pp.deep.load(notes)
    network.save(tmp_path / "net.zip")
    with (
        zipfile.ZipFile(network.save(tmp_path / "net.zip")) as saved,
        zipfile.ZipFile(tmp_path / "new.zip", "w") as new,
    ):
        assert saved.namelist() == ["network.json", "weights_0.npy"]
        new.writestr("network.json", json.dumps(json.loads(saved.read("network.json")) | {"version": 2}))
    with pytest.raises(DataError, match="Upgrade panelproof"):
        pp.deep.load(tmp_path / "new.zip")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"architecture": "transformer"}, "cnn_gru"),
        ({"dropout": 20}, "share"),
        ({"units": 0}, "units=0"),
        ({"units": 10**6}, "2,048"),
        ({"learning_rate": "0.1"}, "above 0"),
        ({"conv_layers": 2, "dilation": [1, 2, 4]}, "3 values for 2"),
    ],
)
def test_bad_settings_are_named(small, settings, words):
    with pytest.raises(OptionError, match=words):
        pp.deep.Network(**settings).fit(*small[1:])


def test_bad_data_are_named(small, tiny):
    panel, X, y = small
    for data, words in [
        ((panel.data, y), "pp.deep.sequences"),
        ((X, y[1:]), "one number for each row"),
        ((X, np.where(y == 0, np.nan, y)), "missing or infinite"),
        ((X, y - 5), "needs a target of 0 or more"),
        ((X[:1], y[:1]), "only one"),
        ((np.full((4, 2, 1), np.inf), y[:4]), "'x0' holds infinite"),
    ]:
        with pytest.raises(DataError, match=words):
            tiny(loss="poisson").fit(*data)
    network = tiny().fit(X, y)
    with pytest.raises(DataError, match="fitted on the features"):
        network.predict(pp.deep.sequences(panel, "visits", ["strain"])[0])
    with pytest.raises(DataError, match="fitted on the waves"):
        network.predict(pp.deep.sequences(panel, "visits", features_of(panel), horizon=2)[0])
    with pytest.raises(EstimationError, match="diverged"):
        tiny(learning_rate=1e30).fit(X, y)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "deep", ("no_such_module",))
    monkeypatch.delitem(vars(pp.deep), "Network", raising=False)  # a name is kept once it has loaded
    with pytest.raises(MissingExtraError, match=r'pip install "panelproof\[deep\]"'):
        pp.deep.Network()
