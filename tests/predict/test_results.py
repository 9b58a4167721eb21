import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

import panelproof as pp
from panelproof.errors import OptionError, UnsupportedError
from panelproof.predict.board import scoring
from panelproof.predict.board.plots.scores import estimates, lines
from panelproof.predict.board.scoring import Resampling
from panelproof.predict.inputs.targets import NUMBER
from support.leakage import simulate

TIME = "time: after 2007"


def reference(rows):
    metrics = (root_mean_squared_error, mean_absolute_error, r2_score)
    return [metric(rows["actual"], rows["predicted"]) for metric in metrics]


def rows_of(board, model, split=TIME):
    return board.predictions.query("model == @model and split == @split")


def test_scores_are_scikit_learns_on_the_same_rows(board):
    assert list(board.predictions) == ["split", "model", "fold", "unit", "time", "actual", "predicted"]
    for score in board.scores.query("status == 'ok'").itertuples():
        rows = rows_of(board, score.model, score.split)
        np.testing.assert_allclose([score.rmse, score.mae, score.r2], reference(rows))
        np.testing.assert_array_equal(
            rows[["unit", "time"]], rows_of(board, "ols", score.split)[["unit", "time"]]
        )
        assert score.bias == pytest.approx((rows["predicted"] - rows["actual"]).mean())


def test_intervals_extend_a_plain_bootstrap_of_units(board):
    ols, last = (rows_of(board, model) for model in ("ols", "persistence"))
    members = list(ols.groupby("unit").indices.values())
    squares = [(rows["actual"] - rows["predicted"]).to_numpy() ** 2 for rows in (ols, last)]
    rng, draws = np.random.default_rng(5), []
    for _ in range(4000):
        at = np.concatenate([members[i] for i in rng.integers(len(members), size=len(members))])
        draws.append([np.sqrt(each[at].mean()) for each in squares])
    own, other = np.transpose(draws)
    for table, values in ((board.scores, own), (board.differences("persistence"), own - other)):
        found = table.query("model == 'ols'").iloc[0][["rmse_low", "rmse_high"]].astype(float)
        # Three standard errors of the 2.5% quantile of 1,000 draws against that of 4,000.
        estimate, n = table.query("model == 'ols'")["rmse"].iloc[0], len(members)
        widening = np.sqrt(n / (n - 1)) * stats.t.ppf(0.975, n - 1) / stats.norm.ppf(0.975)
        expected = estimate + widening * (np.quantile(values, [0.025, 0.975]) - estimate)
        low, high = found - expected
        assert low < 0.29 * values.std() and high > -0.29 * values.std()
        # Unseen units can only make a model's own error larger.
        assert table is not board.scores or abs(low) < 0.29 * values.std()


@pytest.mark.parametrize("units", [3, 5, 10])
def test_two_equal_models_seldom_differ_on_few_units(units):
    squares = np.random.default_rng(0).chisquare(4, size=(units, 2000, 2))
    resampling = Resampling(0.95, 1000, 0)
    rmse = np.sqrt(resampling.totals(squares) / (4 * units))
    _, low, high = resampling.interval(rmse[..., 0] - rmse[..., 1], units).T
    assert 0.03 < np.mean((low > 0) | (high < 0)) < 0.08


def test_intervals_hold_the_truth_when_units_are_very_unequal():
    # Errors scale with a lognormal(0, 1) size, so the true RMSEs are e and 0.8 e.
    rng, unit, held = np.random.default_rng(11), np.repeat(np.arange(30), 5), []
    for seed in range(200):
        errors = rng.normal(size=(2, 150)) * rng.lognormal(size=30)[unit] * [[1], [0.8]]
        frames = [pd.DataFrame({"unit": unit, "actual": unit, "error": each}) for each in errors]
        own, gap = (
            scoring.score(frames, NUMBER, Resampling(0.95, 200, seed), against) for against in (None, 0)
        )
        held.append(
            [own.rmse_low[0] < np.e < own.rmse_high[0], gap.rmse_low[1] < -0.2 * np.e < gap.rmse_high[1]]
        )
    assert np.mean(held, axis=0).min() > 0.9


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_share_of_none_or_all_has_the_exact_binomial_interval(outcome):
    found = scoring.mean_of(np.full(40, float(outcome)), pd.Series(range(40)), Resampling(0.95, 100, 0))
    np.testing.assert_allclose(
        found, [outcome, *stats.binomtest(40 * outcome, 40).proportion_ci()], atol=1e-9
    )


def test_a_column_that_is_a_lag_of_the_target_is_treated_as_one():
    data = simulate().dropna(subset="y").sort_values(["id", "year"])
    data = data.assign(before=data.groupby("id")["y"].shift(), after=data.groupby("id")["y"].shift(-2))
    panel, options = pp.Panel(data, "id", "year"), {"models": "ols", "known": "all", "own_past": False}
    tampered = panel.assign(y=data["y"].where(data["year"] <= 2007, -data["y"]))
    tampered = tampered.assign(before=tampered.data.groupby("id")["y"].shift())
    honest, blind = (
        pp.compare(each, "y", ["before"], split=pp.TimeSplit(2007), **options) for each in (panel, tampered)
    )
    assert honest.predictions["time"].nunique() > 1
    np.testing.assert_allclose(honest.predictions["predicted"], blind.predictions["predicted"])
    with pytest.raises(OptionError, match="held-out targets"):
        pp.compare(panel, "y", ["I(before^2)"], "ols", split=pp.UnitSplit(2))
    with pytest.raises(OptionError, match="later values"):
        pp.compare(panel, "y", ["after"], "ols", split=pp.TimeSplit(2007))


def test_differences_and_optimism_are_differences_of_scores(board):
    rmse = board.scores.set_index(["split", "model"])["rmse"]
    gaps = board.differences("persistence")
    assert set(gaps["split"]) == {TIME} and "persistence" not in set(gaps["model"])
    np.testing.assert_allclose(gaps["rmse"], rmse[TIME][gaps["model"]] - rmse[TIME, "persistence"])
    optimism = board.optimism(against="unit")
    assert optimism["model"].tolist() == ["ols", "ridge", "forest"]
    np.testing.assert_allclose(
        optimism["rmse"], (rmse["unseen units: 3 folds"] - rmse[TIME]).dropna()[optimism["model"]]
    )
    assert optimism["rmse"].between(optimism["rmse_low"], optimism["rmse_high"]).all()


def test_optimism_compares_splits_at_the_same_history():
    splits = [pp.TimeSplit(2007), pp.UnitSplit(2)]
    board = pp.compare(
        pp.Panel(simulate(), "id", "year"), "y", models="unit_mean", split=splits, history=[1, 3]
    )
    rmse = board.by_history("rmse").to_numpy()
    np.testing.assert_allclose(board.optimism("unit")["rmse"], rmse[1] - rmse[0])
    axis = board.plot("history").axes[0]
    drawn = np.array(axis.collections[0].get_segments())[:, :, 1]
    ends = board.scores[["rmse_low", "rmse_high"]].to_numpy()
    assert len(axis.lines) == 1 and any(np.array_equal(drawn, each) for each in ends.reshape(2, 2, 2))


def test_a_random_split_flatters_a_forest_that_can_recognise_units():
    data = simulate(units=40).assign(y=lambda d: np.random.default_rng(3).normal(size=40)[d["id"]])
    splits = [pp.RandomSplit(3), pp.UnitSplit(3)]
    board = pp.compare(pp.Panel(data, "id", "year"), "y", ["size"], ["forest"], split=splits, budget="small")
    (optimism,) = board.optimism().itertuples()
    assert "interpolation" in optimism.split and optimism.r2 > 0.9 and optimism.r2_low > 0


@pytest.mark.parametrize(
    ("by", "key"),
    [
        ("period", lambda rows: rows["time"]),
        ("horizon", lambda rows: rows["time"] - 2007),
        ("id", lambda rows: rows["unit"]),
        ("region", lambda rows: rows["unit"] % 3),
        ({unit: unit % 2 for unit in range(30)}, lambda rows: rows["unit"] % 2),
        ([(2008, 2008), (2009, 2011)], lambda rows: rows["time"] > 2008),
    ],
)
def test_scores_by_part(board, by, key):
    rows = rows_of(board, "ridge")
    expected = [reference(part) for _, part in rows.groupby(key(rows))]
    np.testing.assert_allclose(board.scores_by(by, "ridge", "time")[["rmse", "mae", "r2"]], expected)


def test_sub_periods_of_dates():
    data = simulate(periods=12).assign(
        year=lambda d: pd.Timestamp("2020-01-01") + (d["year"] - 2000) * pd.Timedelta(weeks=13)
    )
    board = pp.compare(pp.Panel(data, "id", "year"), "y", models="drift", split=pp.TimeSplit("2020-12-31"))
    years = board.predictions["time"].dt.year
    found = board.scores_by({"a": (2021, 2021), "b": ("2022-01-01", "2022-12-31")})
    assert found["n"].tolist() == [(years == 2021).sum(), (years == 2022).sum()]


def test_two_by_two(board):
    r2 = board.scores.set_index(["split", "model"])["r2"][TIME]
    # Ridge was not raced with the unit, so it counts only where it is named.
    expected = [[r2["ols"], r2["fe_trend"]], [r2["forest"], r2["forest+unit"]]]
    np.testing.assert_allclose(board.two_by_two("r2", split="time"), expected)
    named = board.two_by_two("r2", ["ols", "ridge", "fe_trend"], "time")
    np.testing.assert_allclose(named.loc["linear"], [r2[["ols", "ridge"]].mean(), r2["fe_trend"]])
    assert board.two_by_two(split="unit").isna().all(axis=None)


def test_planted_outperformers_and_clusters_are_found():
    data = simulate(units=30)
    data["y"] += 12 * (data["id"] == 7) - 12 * (data["id"] == 9)
    data["z"] += 100 * (data["id"] % 3)
    board = pp.compare(pp.Panel(data, "id", "year"), "y", ["x", "z"], ["ols"], split=pp.UnitSplit(5))
    assert board.outperformers("ols")["unit"].iloc[[0, -1]].tolist() == [7, 9]
    assert board.outperformers("ols", higher_is_better=False)["unit"][0] == 9
    clusters = board.clusters(by="z")
    assert (
        clusters["cluster"].nunique() == 3
        and (clusters.groupby(clusters["unit"] % 3)["cluster"].nunique() == 1).all()
    )


@pytest.mark.parametrize(("split", "count"), [(pp.TimeSplit(2011), False), (pp.UnitSplit(0.5), True)])
def test_conformal_intervals_cover_what_they_claim(split, count):
    data = simulate(units=400, periods=15, count=count)
    if not count:
        data["y"] = (
            data.assign(step=np.random.default_rng(1).normal(size=len(data))).groupby("id")["step"].cumsum()
        )
    model = "glm" if count else "persistence"
    board = pp.compare(pp.Panel(data, "id", "year"), "y", ["x", "size"], [model], split=split)
    for level in (0.5, 0.9):
        rows = board.intervals(level=level)
        inside = ((rows["low"] <= rows["actual"]) & (rows["actual"] <= rows["high"])).mean()
        assert board.coverage(level=level).loc[0, "coverage"] == pytest.approx(inside)
        assert inside == pytest.approx(level, abs=0.04)
    if count:
        assert rows["low"].min() == 0
    else:
        # A random walk's 90% interval is 1.645 x sqrt(horizon) either side.
        half = (rows["high"] - rows["predicted"]).groupby(rows["horizon"]).mean()
        np.testing.assert_allclose(half, 1.645 * np.sqrt(half.index), rtol=0.1)


def test_seed_spread_starts_from_the_boards_own_fit(board):
    spread = board.seed_spread("forest", 3, split="time")
    assert spread["seed"].tolist() == [0, 1, 2] and spread["rmse"].nunique() == 3
    assert spread.loc[0, "rmse"] == pytest.approx(reference(rows_of(board, "forest"))[0])
    assert board.seed_spread("ols", [4, 9], split="unit")["rmse"].nunique() == 1


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda board: board.differences("forrest"), OptionError, "Did you mean 'forest'"),
        (lambda board: board.differences("persistence", split="unit"), UnsupportedError, "never seen"),
        (lambda board: board.scores_by("time", split="rolling"), OptionError, "no split"),
        (lambda board: board.scores_by("regoin"), pp.PanelproofError, "Did you mean 'region'"),
        (lambda board: board.scores_by({"early": (1990, 1991)}), OptionError, "no test row"),
        (lambda board: board.by_history(), UnsupportedError, "history="),
        (lambda board: board.plot("intervals"), OptionError, "one model"),
        (lambda board: board.plot("pie"), OptionError, "'differences'"),
        (lambda board: board.clusters(k=31), OptionError, "from 2 to 30"),
    ],
)
def test_bad_requests_say_why(board, call, error, words):
    with pytest.raises(error, match=words):
        call(board)


def test_a_very_long_interval_is_cut_off_and_labelled():
    table = pd.DataFrame(
        {"model": ["a", "b"], "split": "s", "rmse": [2, 3], "rmse_low": 1, "rmse_high": [4, 500]}
    )
    (axis,) = estimates(table, "rmse", label="", title="").axes
    assert axis.get_xlim()[1] < 20 and [text.get_text() for text in axis.texts] == ["500"]
    (axis,) = lines(table.assign(waves=1), "waves", "rmse", label="", title="", intervals=True).axes
    assert axis.get_ylim()[1] < 20 and [text.get_text() for text in axis.texts] == ["500"]
