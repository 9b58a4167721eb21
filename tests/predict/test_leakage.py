import gc

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor

import panelproof as pp
from panelproof.errors import OptionError
from panelproof.predict.inputs import task as tasks
from panelproof.predict.inputs.encoding import Encoder
from panelproof.predict.models.base import Fitted, Model
from panelproof.predict.models.registry import BUILT_IN
from support.leakage import FEATURES, SCENARIOS, assert_no_leakage, simulate

UNSEEN = {name for name, scenario in SCENARIOS.items() if "unit" in scenario.split.kind}
NO_PAST = {name for name in UNSEEN if not SCENARIOS[name].history}
COUNTS = {name for name, scenario in SCENARIOS.items() if scenario.count}
CANNOT_SERVE = {
    **dict.fromkeys(("persistence", "unit_mean", "drift"), NO_PAST),
    **dict.fromkeys(("twoway_fe", "fe_trend", "ridge+unit"), UNSEEN),
    "damped_trend": NO_PAST | {"random"},
    "auto": NO_PAST | {"random", "unit, counts, history"},
    "log_linear": COUNTS,
}
# These three run R or a sampler, and have a file of their own.
MODELS = [name for name in BUILT_IN if name not in ("gee", "glmm", "bayes")]


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("model", [*MODELS, "ridge+unit", "glm+median"])
def test_what_a_model_may_not_see_changes_nothing(model, scenario):
    assert assert_no_leakage(model, scenario) == (scenario not in CANNOT_SERVE.get(model, ()))


@pytest.mark.parametrize("scenario", ["time", "unit, counts, history"])
def test_it_holds_for_own_regressors_medians_trimming_and_lags(scenario):
    assert assert_no_leakage((KNeighborsRegressor(), {"n_neighbors": [1, 3, 5]}), scenario, trim=0.9)
    assert assert_no_leakage("forest+median", scenario)


@pytest.mark.parametrize("scenario", ["time", "time, counts, history"])
@pytest.mark.parametrize("model", ["ols", "ridge+unit"])
def test_it_holds_without_the_targets_own_past(model, scenario):
    assert assert_no_leakage(model, scenario, own_past=False)


@pytest.mark.parametrize("model", ["ols", "auto"])
def test_the_check_catches_a_past_that_runs_beyond_the_origin(model, monkeypatch):
    def pose(source, past, unit, wave, origin, history):
        return honest(source, source, unit, wave, wave - 1, history)

    honest = tasks.pose
    monkeypatch.setattr(tasks, "pose", pose)
    with pytest.raises(AssertionError, match="Predictions moved"):
        assert_no_leakage(model, "time", features=["policy"])


def test_lagged_targets_stay_at_the_origin_even_if_all_is_known():
    assert assert_no_leakage("ols", "time", features=[*FEATURES, "l(y, 1)", "d(x)", "l(z, 2)"])
    assert assert_no_leakage("auto", "time", features=[*FEATURES, "l(y, 1)", "d(x)", "l(z, 2)"])
    assert assert_no_leakage("ols", "time", features=["policy", "l(y, 1)"], known="all")


class ScalesOnTheTestRows(Model):
    def fit(self, task):
        return Fitted(lambda rows: Encoder(rows.features, rows.x).transform(rows.x).sum(axis=1))


def test_the_check_catches_scaling_on_test_rows():
    with pytest.raises(AssertionError, match="Predictions moved"):
        assert_no_leakage(ScalesOnTheTestRows(), "unit")


@pytest.mark.parametrize("scenario", ["time", "unit, counts, history", "unit and time"])
def test_the_check_catches_features_from_after_the_origin(scenario, monkeypatch):
    pose = tasks.pose
    monkeypatch.setattr(tasks, "pose", lambda *given: pose(*given[:4], None, given[5]))
    with pytest.raises(AssertionError, match="Predictions moved"):
        assert_no_leakage("ols", scenario)


class Spy(Model):
    def __init__(self):
        self.tasks, self.rows = [], []

    def fit(self, task):
        self.tasks.append(task)
        return Fitted(lambda rows: self.rows.append(rows) or np.zeros(len(rows)))


def spy_on(data, split, features=("x",), **options):
    spy = Spy()
    board = pp.compare(pp.Panel(data, "id", "year"), "y", features, [spy], split=split, n_jobs=1, **options)
    assert board.ok
    return spy.tasks[0], spy.rows[0], board.predictions


def numbers_within(thing):
    """Every float in any array that can be reached from an object."""
    found, seen, waiting = [], set(), [thing]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type):
            continue
        seen.add(id(item))
        if isinstance(item, np.ndarray):
            found += [item.ravel()] if item.dtype.kind == "f" else []
            waiting.append(item.base)
        else:
            waiting += gc.get_referents(item)
    return np.concatenate(found)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_test_target_can_be_reached_from_what_a_model_is_handed(scenario):
    split, history, _ = SCENARIOS[scenario]
    task, rows, predictions = spy_on(simulate(), split, history=history)
    assert np.isin(task.y, numbers_within(task)).all()
    assert not np.isin(predictions["actual"], numbers_within([task, rows])).any()


def test_unknown_features_enter_as_of_the_origin_and_known_ones_as_of_their_date():
    data = simulate()
    features = ["x", "z", "l(y, 1)", "I(year - 2000)"]
    _, rows, predictions = spy_on(data, pp.TimeSplit(2006), features, known=["z"])
    at_origin = data[data["year"] <= 2006].groupby("id")[["x", "y"]].last().loc[predictions["unit"]]
    np.testing.assert_array_equal(rows.x[:, 0], at_origin["x"])
    np.testing.assert_array_equal(rows.x[:, 1], data.loc[data["year"] > 2006, "z"])
    np.testing.assert_array_equal(rows.x[:, 3], predictions["time"] - 2000)
    has_next = predictions["unit"].isin(
        data[data["year"].isin([2006, 2007])].groupby("id").size().loc[lambda n: n == 2].index
    )
    np.testing.assert_array_equal(rows.x[has_next, 2], at_origin["y"][has_next.to_numpy()])


def test_sequences_are_the_waves_before_the_last_with_missed_ones_masked():
    data = simulate()
    _, rows, predictions = spy_on(data, pp.UnitSplit(0.9), ["z"], history=3)
    assert (predictions["time"] == 2009).all()
    past = rows.sequences(4)
    for name, found in (("y", past.target), ("z", past.features[:, :, 0])):
        wide = data.pivot(index="id", columns="year", values=name).loc[predictions["unit"], 2006:2008]
        np.testing.assert_array_equal(found[:, 1:], wide)
    np.testing.assert_array_equal(past.mask[:, 1:], wide.notna())
    assert not past.mask[:, 0].any() and not past.mask[:, 1:].all()


@pytest.mark.parametrize("scenario", ["time", "unit", "random", "unit and time"])
def test_inner_splits_have_the_outer_kind(scenario):
    split = SCENARIOS[scenario].split
    task, _, _ = spy_on(simulate(), split)
    assert len(task.inner) == 3
    for inner, rows, _, _ in task.inner:
        assert (rows.period.min() > inner.rows.period.max()) == ("time" in split.kind)
        assert set(rows.unit).isdisjoint(inner.rows.unit) == ("unit" in split.kind)


@pytest.mark.parametrize("model", ["auto", "damped_trend", "ridge", "ensemble"])
def test_forecasts_do_not_depend_on_how_many_periods_follow(model):
    data = simulate(periods=14)
    short, long = (
        pp.compare(
            pp.Panel(rows, "id", "year"), "y", ["x"], [model], split=pp.TimeSplit(2009), budget="small"
        )
        for rows in (data[data["year"] <= 2010], data)
    )
    kept = long.predictions[long.predictions["time"] == 2010]
    np.testing.assert_allclose(short.predictions["predicted"], kept["predicted"], rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"features": ["y"]}, "worked out from"),
        ({"features": ["log(y)"]}, "worked out from"),
        ({"features": ["d(y)"]}, "worked out from"),
        ({"features": ["f(y, 1)"], "known": "all"}, "worked out from"),
        ({"features": ["f(x, 1)"]}, "looks ahead"),
        ({"features": ["l(y, 1)"], "known": ["y"]}, "is the target"),
        ({"features": ["l(y, 1)"], "known": ["l(y, 1)"]}, "made from the target"),
        ({"features": ["l(y, 1)"], "split": pp.RandomSplit(3)}, "history="),
        ({"target": "f(y, 1)"}, "dated otherwise"),
        ({"target": "I(y / z)", "features": ["y", "z"]}, "worked out from"),
    ],
)
def test_features_that_would_leak_are_refused(options, words):
    with pytest.raises(OptionError, match=words):
        pp.compare(
            pp.Panel(simulate(), "id", "year"), **{"target": "y", "split": pp.TimeSplit(2006), **options}
        )


@pytest.mark.parametrize("copy", [lambda y, noise: 3 - 2 * y + noise / 10, lambda y, noise: np.exp(y)])
def test_a_near_copy_of_the_target_gets_a_warning(copy):
    data = simulate()
    data["twin"] = copy(data["y"], np.random.default_rng(0).normal(size=len(data)))
    with pytest.warns(pp.PanelproofWarning, match="'twin' is a near copy"):
        board = pp.compare(pp.Panel(data, "id", "year"), "y", ["x", "twin"], ["ols"], split=pp.UnitSplit(3))
    assert "near copy" in repr(board)


def test_two_measures_of_size_are_not_copies():
    board = pp.compare(pp.datasets.load("produc"), "log(gsp)", ["log(emp)"], ["ols"], split=pp.UnitSplit(3))
    assert board.scores.loc[0, "r2"] > 0.97 and board.about["notes"] == []
