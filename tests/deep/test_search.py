import itertools

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import EstimationError, OptionError
from panelproof.predict.deep import search as searching
from support import need_extra

need_extra("deep")

RATES = {
    "learning_rate": [1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.02, 0.03, 0.05, 0.1],
    "dropout": [0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5],
}


def outcomes(search):
    return search.trials_.drop(columns="seconds")


@pytest.fixture(scope="module")
def searched(small, tiny):
    return pp.deep.Search(tiny("gru"), trials=12, space=RATES).fit(*small[1:])


@pytest.fixture
def calls(monkeypatch):
    """The trials that were really trained. Training stops, as at Ctrl-C, once a None is reached."""
    made, real = [], searching.run_trial

    def counted(data, job):
        if made[:1] == [None] and len(made) == 7:
            raise KeyboardInterrupt
        made.append(job[0])
        return real(data, job)

    monkeypatch.setattr(searching, "run_trial", counted)
    return made


def test_the_stages_run_in_turn_and_the_best_trial_is_refitted(searched, small, tiny):
    table = searched.trials_
    assert table["stage"].tolist() == ["random"] * 5 + ["bayesian"] * 4 + ["grid"] * 3
    assert not table.duplicated(list(RATES)).any()
    assert table.loc[0, list(RATES)].tolist() == [0.01, 0.1]
    assert searched.best_params_ == table.loc[table["loss"].idxmin(), list(RATES)].to_dict()
    alone = tiny("gru", **searched.best_params_).fit(*small[1:])
    assert searched.best_loss_ == alone.validation_loss_
    assert np.array_equal(searched.predict(small[1]), alone.predict(small[1]))
    places = np.column_stack([table[name].map(values.index) for name, values in RATES.items()])
    centres = places[table["loss"][:9].argsort()[:2]]
    assert (np.abs(places[9:, None] - centres).max(axis=2).min(axis=1) == 1).all()


def test_the_oracle_beats_random_search_on_a_known_bowl():
    from panelproof.predict.deep.oracle import Oracle

    def bowl(points):
        return {point: float(np.sum((np.array(point) - [6, 2, 4]) ** 2)) for point in points}

    guided, blind = [], []
    for seed in range(6):
        oracle = Oracle([9, 9, 9], seed)
        losses = bowl(oracle.at_random(8, {}))
        blind.append(min((losses | bowl(oracle.at_random(16, losses))).values()))
        for propose in [oracle.by_bound] * 3 + [oracle.around_best]:
            losses |= bowl(propose(4, losses))
        guided.append(min(losses.values()))
    assert np.mean(guided) < 0.5 * np.mean(blind)


def test_a_small_space_is_tried_once_over(small, tiny):
    space = {"learning_rate": np.array([0.001, 0.01]), "dropout": [0, 0.2, 0.2]}
    table = pp.deep.Search(tiny("gru"), trials=50, space=space).fit(*small[1:]).trials_
    assert sorted(map(tuple, table[list(space)].to_numpy())) == list(
        itertools.product([0.001, 0.01], [0, 0.2])
    )


def test_a_hybrid_takes_the_tuned_backbone(searched, small, tiny):
    space = {"dropout": [0.0, 0.3, 0.5], "spatial_dropout": [0.0, 0.1, 0.2]}
    search = pp.deep.Search(tiny("cnn_gru"), trials=6, space=space).fit(*small[1:])
    backbone, hybrid = search.trials_[:3], search.trials_[3:]
    assert (set(backbone["architecture"]), set(hybrid["architecture"])) == ({"gru"}, {"cnn_gru"})
    assert search.best_estimator_.dropout == backbone.loc[backbone["loss"].idxmin(), "dropout"]
    assert search.best_loss_ == search.best_estimator_.validation_loss_ == hybrid["loss"].min()
    given = pp.deep.Search(tiny(units=99), trials=2, space={"spatial_dropout": [0, 0.1]}, backbone=searched)
    best = given.fit(*small[1:]).best_estimator_
    assert (best.units, best.dropout) == (8, searched.best_params_["dropout"])


def test_it_resumes_without_redoing_trials_and_only_on_the_same_data(searched, small, tiny, tmp_path, calls):
    _, X, y = small
    search = pp.deep.Search(tiny("gru"), trials=12, space=RATES, folder=tmp_path)
    calls.append(None)
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, y)
    calls.clear()
    pd.testing.assert_frame_equal(outcomes(search.fit(X, y)), outcomes(searched), check_exact=True)
    assert len(calls) == 6
    search.set_params(trials=2).fit(X, y + 1)
    assert len(calls) == 8


def test_a_budget_in_minutes_ends_the_search_and_is_not_spent_twice(
    small, tiny, tmp_path, calls, monkeypatch
):
    from panelproof.predict.deep import stages

    class Clock:
        monotonic = staticmethod(lambda: 10.0 * len(calls))

    monkeypatch.setattr(stages, "time", Clock)
    search = pp.deep.Search(tiny("gru"), minutes=2, space=RATES, folder=tmp_path)
    first = outcomes(search.fit(*small[1:]))
    assert first["stage"].value_counts().to_dict() == {"random": 9, "grid": 3}
    pd.testing.assert_frame_equal(outcomes(search.fit(*small[1:])), first)
    assert len(calls) == 12


def test_processes_give_the_same_numbers(searched, small, tiny):
    from joblib.externals.loky import get_reusable_executor

    search = pp.deep.Search(tiny("gru"), trials=12, space=RATES, n_jobs=2).fit(*small[1:])
    get_reusable_executor(reuse=True).shutdown(kill_workers=True)
    pd.testing.assert_frame_equal(outcomes(search), outcomes(searched), check_exact=True)


def test_a_dask_cluster_gives_the_same_numbers(searched, small, tiny):
    need_extra("dask")
    from distributed import Client

    local = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with Client(n_workers=2, threads_per_worker=2, **local) as client:
        search = pp.deep.Search(tiny("gru"), trials=12, space=RATES, client=client).fit(*small[1:])
        assert client.cluster.scheduler.task_prefixes["compute"].state_counts["memory"] == 12
    pd.testing.assert_frame_equal(outcomes(search), outcomes(searched), check_exact=True)


def test_a_diverged_trial_is_recorded_and_the_rest_go_on(small, tiny):
    search = pp.deep.Search(tiny(), trials=2, space={"learning_rate": [0.01, 1e30]}).fit(*small[1:])
    assert "diverged" in search.trials_.loc[1, "error"]
    assert search.best_params_ == {"learning_rate": 0.01}
    with pytest.raises(EstimationError, match="Every trial"):
        pp.deep.Search(tiny(), space={"learning_rate": [1e30]}).fit(*small[1:])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"space": {"unit": [8]}}, "Did you mean 'units'"),
        ({"space": {"kernel": [1, 2]}}, "no effect on a gru"),
        ({"space": {"loss": ["squared", "absolute"]}}, "not a setting that can be varied"),
        ({"space": {"units": 8}}, "list of values"),
        ({"space": {"dropout": [0.1, 5]}}, "dropout=5"),
        ({"backbone": pp.deep.Network("gru")}, "cannot be the backbone"),
        ({"minutes": 0}, "minutes=0"),
    ],
)
def test_bad_options_are_named(small, tiny, options, words):
    with pytest.raises(OptionError, match=words):
        pp.deep.Search(tiny("gru"), **options).fit(*small[1:])
