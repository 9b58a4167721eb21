"""`auto`, intervals and `forecast`, on simulations whose truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import panelproof as pp
from panelproof.cli.main import main
from panelproof.errors import DataError, OptionError
from panelproof.predict.board.conformal import conformal_bounds
from support.leakage import FEATURES, simulate


def long(values, times=None):
    units, periods = values.shape
    times = range(periods) if times is None else times
    data = pd.MultiIndex.from_product([range(units), times], names=["id", "t"]).to_frame(index=False)
    return data.assign(y=values.ravel())


def ahead(data, horizon=3, **options):
    found = pp.forecast(pp.Panel(data, "id", "t"), "y", horizon=horizon, **options)
    return found.predictions["predicted"].to_numpy().reshape(-1, horizon)


def walks(units=40, periods=15, seed=0):
    rng = np.random.default_rng(seed)
    return np.exp(rng.normal(3, 1.5, (units, 1)) + rng.normal(0, 0.05, (units, periods)).cumsum(axis=1))


def test_auto_continues_a_decline_across_gaps():
    rng = np.random.default_rng(0)
    truth = rng.uniform(3, 30, (30, 1)) * np.exp(-0.05 * np.arange(23))
    data = long(truth[:, :20]).sample(frac=0.85, random_state=0)
    np.testing.assert_allclose(ahead(data), truth[:, 20:], rtol=0.01)


def test_one_units_jump_is_not_taken_for_a_trend():
    rng = np.random.default_rng(0)
    values = 100 * np.exp((rng.normal(0, 0.02, (30, 1)) + rng.normal(0, 0.002, (30, 15))).cumsum(axis=1))
    jumped = values.copy()
    jumped[0, -1] *= 3
    calm, found = ahead(long(values)), ahead(long(jumped))
    assert found[0].max() < 1.2 * jumped[0, -1]
    np.testing.assert_allclose(found[1:], calm[1:], rtol=0.02)


@pytest.mark.parametrize("shock", [0.6, 1.6])
def test_a_shock_to_all_units_is_not_taken_for_a_trend(shock):
    values = walks()
    values[:, -1] *= shock
    assert np.abs(np.log(ahead(long(values)) / values[:, -1:])).mean() < 0.04


@pytest.mark.parametrize("model", ["auto", "ols"])
@pytest.mark.parametrize(("frequency", "season"), [("M", 12), ("Q", 4)])
def test_seasons_are_continued(model, frequency, season):
    rng, n = np.random.default_rng(0), 5 * season
    wave = np.sin(2 * np.pi * np.arange(n) / season + rng.normal(0, 0.5, (20, 1)))
    truth = rng.uniform(10, 100, (20, 1)) * np.exp(0.3 * wave)
    values = (truth * np.exp(rng.normal(0, 0.02, truth.shape)))[:, :-season]
    found = ahead(
        long(values, pd.period_range("2015", periods=n - season, freq=frequency)), season, model=model
    )
    assert np.abs(np.log(found / truth[:, -season:])).mean() < 0.04


@pytest.mark.parametrize("model", ["auto", "glm"])
def test_small_counts_are_forecast_near_their_rate(model):
    rng = np.random.default_rng(0)
    rate = rng.gamma(1, 2, (300, 1))
    values = rng.poisson(rate, (300, 10))
    found = ahead(long(values), model=model)
    assert found.min() >= 0 and found.mean() == pytest.approx(rate.mean(), rel=0.1)
    assert np.mean((found - rate) ** 2) < 0.35 * np.mean((values[:, -1:] - rate) ** 2)


@pytest.mark.parametrize("values", [walks(5, 1), walks(5, 2), walks(1, 4), np.zeros((3, 3))])
@pytest.mark.parametrize("model", ["auto", "ols"])
def test_short_histories_give_forecasts_and_say_that_they_have_no_intervals(values, model):
    with pytest.warns(pp.PanelproofWarning, match="too few to backtest"):
        found = ahead(long(values), model=model)
    assert np.isfinite(found).all()


@pytest.mark.parametrize("model", ["auto", "ridge", "twoway_fe"])
def test_a_forecast_is_that_of_a_race_from_the_same_origin(model):
    data, features = simulate(), [*FEATURES, "l(z, 2)", "I(year - 2000)"]
    data = data.assign(policy=data["policy"].fillna(0))
    data = data.groupby("id").filter(lambda rows: (rows["year"] >= 2006).sum() == 4)
    board = pp.compare(
        pp.Panel(data, "id", "year"), "y", features, model, split=pp.TimeSplit(2007), known="policy"
    )
    later = data["year"] > 2007
    future = data.loc[later, ["year", "id", "policy"]].sample(frac=1, random_state=0)
    given = pp.forecast(pp.Panel(data[~later], "id", "year"), "y", features, 2, model, future=future)
    blank = pp.Panel(data.assign(y=data["y"].mask(later)), "id", "year")
    expected = board.intervals()[["unit", "time", "predicted", "low", "high"]]
    for found in (given, pp.forecast(blank, "y", features, 2, model, known="policy")):
        pd.testing.assert_frame_equal(found.predictions, expected, rtol=1e-6)


def test_intervals_cover_small_and_large_units_alike():
    values = walks(400, 18)
    rows = pp.forecast(pp.Panel(long(values[:, :15]), "id", "t"), "y", horizon=3).predictions
    covered = pd.Series(values[:, 15:].ravel()).between(rows["low"], rows["high"])
    assert covered.groupby(pd.qcut(rows["predicted"], 4)).mean().between(0.84, 0.96).all()


def test_intervals_cover_when_units_share_the_shocks_of_few_periods():
    rng, covered = np.random.default_rng(0), []
    cells = pd.MultiIndex.from_product([range(20), range(4)], names=["unit", "wave"]).to_frame(index=False)
    cells = cells.assign(predicted=10.0, horizon=1, volatility=np.nan, lowest=-np.inf, highest=np.inf)
    is_test = cells["wave"] == 3
    for _ in range(200):
        shared = rng.normal(size=4)
        rows = cells.assign(actual=10 + shared[cells["wave"]] + rng.normal(0, 0.3, len(cells)))
        low, high = conformal_bounds(rows[~is_test], rows[is_test], 0.9, True)
        # The chance that a new period's outcome lies within the bounds, from its known distribution.
        covered.append(np.mean(norm.cdf(high, 10, np.hypot(1, 0.3)) - norm.cdf(low, 10, np.hypot(1, 0.3))))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)


def test_intervals_cover_after_the_errors_have_grown():
    steps = np.random.default_rng(0).normal(size=(300, 20)) * np.where(np.arange(20) < 16, 1, 2)
    values = 100 + steps.cumsum(axis=1)
    rows = pp.forecast(pp.Panel(long(values), "id", "t"), "y", horizon=3, model="persistence").predictions
    truth = norm(values[:, -1].repeat(3), 2 * np.sqrt(np.tile([1, 2, 3], 300)))
    assert np.mean(truth.cdf(rows["high"]) - truth.cdf(rows["low"])) == pytest.approx(0.9, abs=0.03)


def test_intervals_cover_when_the_size_of_the_errors_varies_over_few_periods():
    rng, covered = np.random.default_rng(0), []
    cells = pd.MultiIndex.from_product([range(50), range(4)], names=["unit", "wave"]).to_frame(index=False)
    cells = cells.assign(predicted=10.0, horizon=1, volatility=np.nan, lowest=-np.inf, highest=np.inf)
    is_test, scales = cells["wave"] == 3, np.exp(0.6 * norm.ppf(np.arange(0.005, 1, 0.01)))
    for _ in range(200):
        rows = cells.assign(actual=rng.normal(10, rng.choice(scales, 4)[cells["wave"]]))
        low, high = conformal_bounds(rows[~is_test], rows[is_test], 0.9, True)
        covered.append(np.mean(norm.cdf(high[0], 10, scales) - norm.cdf(low[0], 10, scales)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.025)


def test_intervals_follow_a_units_volatility_and_keep_to_the_range():
    noise = np.random.default_rng(0).normal(size=(100, 15)) * np.repeat([0.01, 0.2], 50)[:, None]
    data = long((0.5 + noise.cumsum(axis=1)).clip(0, 1))
    rows = pp.forecast(pp.Panel(data, "id", "t"), "y", model="persistence").predictions
    calm, wild = (rows["high"] - rows["low"]).groupby(rows["unit"] >= 50).mean()
    assert wild > 4 * calm and (rows["low"].min(), rows["high"].max()) == (0, 1)


@pytest.mark.parametrize(
    ("times", "step", "following"),
    [
        (range(1960, 2000, 5), None, ["2000", "2005"]),
        (pd.date_range("2019-06-30", periods=8, freq="ME"), None, ["2020-02-29", "2020-03-31"]),
        (pd.date_range("2019-01-06", periods=8, freq="W"), None, ["2019-03-03", "2019-03-10"]),
        ([f"{year}Q{part}" for year in (2019, 2020) for part in "1234"], None, ["2021Q1", "2021Q2"]),
        ([1, 2, 4, 5, 6, 8, 9, 11], "waves", ["11 + 1", "11 + 2"]),
    ],
)
def test_the_times_that_follow(times, step, following):
    found = pp.forecast(pp.Panel(long(walks(5, 8), times), "id", "t", step=step), "y", horizon=2)
    assert found.predictions["time"].astype(str).tolist() == following * 5
    assert following[1] in repr(found) and found.plot(3).axes[0].get_title() == "3"


def test_it_is_saved_whole(tmp_path):
    found = pp.forecast(
        pp.Panel(long(walks(), pd.period_range("2000", periods=15, freq="Q")), "id", "t"), "y"
    )
    loaded = pp.load(found.save(tmp_path / "forecast.zip"))
    pd.testing.assert_frame_equal(loaded.predictions, found.predictions)
    assert loaded.methods() == found.methods() and len(loaded.plot().axes) == 6


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"known": "z"}, DataError, r"z is known ahead.*first \(0, 2010\)"),
        (
            {"future": pd.DataFrame({"id": [99], "year": 2010, "z": 1})},
            DataError,
            "units that the panel lacks",
        ),
        ({"future": pd.DataFrame({"id": [1], "year": 2010, "x": 1})}, OptionError, "No feature reads"),
        ({"model": ["ols", "auto"]}, OptionError, "one model"),
        ({"horizon": 0}, OptionError, "horizon"),
    ],
)
def test_bad_requests_say_why(options, error, words):
    with pytest.raises(error, match=words):
        pp.forecast(pp.Panel(simulate(), "id", "year"), "y", ["log(z)"], **options)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = long(walks())
    data.to_csv("data.csv", index=False)
    call = ["forecast", "data.csv", "y", "--unit", "id", "--time", "t", "--horizon", "3"]
    assert main([*call, "--out", "out.csv", "--plot", "fan.png", "--show", "2", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["predictions"]) == 120
    np.testing.assert_allclose(pd.read_csv("out.csv")["predicted"], ahead(data).ravel())
    assert (tmp_path / "fan.png").read_bytes().startswith(b"\x89PNG")
    assert main([*call, "--out", "data.csv"]) == 1
