"""Each model against an outside reference: pandas, statsmodels or scikit-learn on a hand-built matrix."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import ElasticNet, Lasso, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import panelproof as pp
from panelproof.predict.models.paths import glm_path
from panelproof.results.families import POISSON
from support.leakage import FEATURES, simulate

DATA = simulate().dropna().reset_index(drop=True)
TRAIN, TEST = DATA[DATA["year"] <= 2006], DATA[DATA["year"] > 2006]
COUNTS = simulate(count=True).dropna().reset_index(drop=True)
NUMBERS = ["x", "z", "policy"]


def race(models, data=DATA, features=NUMBERS, **options):
    options = {"split": pp.TimeSplit(2006), "known": "all", "n_jobs": 1, "resamples": 100, **options}
    # The references predict levels. test_own_past.py has those of the default design.
    options = {"own_past": False, **options}
    board = pp.compare(pp.Panel(data, "id", "year"), "y", features, models, **options)
    assert board.ok, board.scores["note"].tolist()
    return board


def predicted(*given, **options):
    return race(*given, **options).predictions["predicted"].to_numpy()


def test_baselines():
    past = TRAIN.groupby("id").agg(["first", "last"]).loc[TEST["id"]]
    slope = (past["y", "last"] - past["y", "first"]) / (past["year", "last"] - past["year", "first"])
    np.testing.assert_array_equal(predicted("persistence"), past["y", "last"])
    np.testing.assert_allclose(predicted("unit_mean"), TRAIN.groupby("id")["y"].mean()[TEST["id"]])
    line = past["y", "last"] + slope * (TEST["year"].to_numpy() - past["year", "last"])
    np.testing.assert_allclose(predicted("drift"), line)
    recent = TRAIN[TRAIN["year"] > 2002].groupby("id")["y"].mean()
    np.testing.assert_allclose(predicted("unit_mean", history=4), recent[TEST["id"]])


def test_a_unit_that_enters_after_the_origin_is_still_predicted_by_all():
    data = DATA[(DATA["id"] != 3) | (DATA["year"] > 2006)]
    rows = race(["persistence", "damped_trend", "twoway_fe", "ridge+unit"], data, budget="small").predictions
    assert (rows.groupby("model").size() == len(TEST)).all()
    at_origin = data.loc[data["year"] == 2006, "y"].mean()
    np.testing.assert_allclose(rows.query("unit == 3 and model == 'persistence'")["predicted"], at_origin)


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        ("ols", "y ~ x + np.log(z) + policy + colour + size + year"),
        ("glm", "y ~ x + np.log(z) + policy + colour + size + year"),
        ("fe_trend", "y ~ x + np.log(z) + policy + colour + year + C(id)"),
        ("ols+unit", "y ~ x + np.log(z) + policy + colour + year + C(id)"),
        ("twoway_fe", "y ~ x + np.log(z) + policy + colour + C(year) + C(id)"),
    ],
)
def test_least_squares_matches_statsmodels(model, formula):
    test = TEST.assign(year=2006) if model == "twoway_fe" else TEST
    theirs = smf.ols(formula, TRAIN).fit()
    board = race(model, features=FEATURES)
    np.testing.assert_allclose(board.predictions["predicted"], theirs.predict(test), rtol=1e-6)
    slope = board.coefficients().set_index("term").loc["x", "estimate"]
    assert slope == pytest.approx(theirs.params["x"] * TRAIN["x"].std(ddof=0), rel=1e-6)


@pytest.mark.parametrize("z", ["z", "log(z)"])
def test_log_linear_takes_logs_of_what_is_positive_and_not_logged_yet(z):
    data = DATA.assign(z=DATA["z"] + 2)
    theirs = smf.ols("np.log(y) ~ x + np.log(z + 2) + year", TRAIN).fit().predict(TEST)
    np.testing.assert_allclose(predicted("log_linear", data, ["x", z]), np.exp(theirs), rtol=1e-9)


@pytest.mark.parametrize("family", [sm.families.Poisson(), sm.families.Binomial()])
def test_glm_takes_its_family_from_the_target(family):
    data = COUNTS if isinstance(family, sm.families.Poisson) else COUNTS.assign(y=(COUNTS["y"] > 2) * 1)
    theirs = smf.glm("y ~ x + z + policy + year", data[data["year"] <= 2006], family=family).fit()
    np.testing.assert_allclose(predicted("glm", data), theirs.predict(data[data["year"] > 2006]), rtol=1e-5)


def test_history_regresses_the_last_wave_on_those_before_it():
    data = simulate(units=60, periods=4, count=True).groupby("id").filter(lambda rows: len(rows) == 4)
    rows = race("glm", data, ["z"], split=pp.UnitSplit(0.25), history=2, known=[]).predictions
    wide = data.pivot(index="id", columns="year", values=["y", "z"])
    past = wide["y"][[2001, 2002]]
    x = sm.add_constant(
        np.column_stack([np.log1p(past), np.log1p(past.mean(axis=1)), wide["z"][[2001, 2002]]])
    )
    held = wide.index.isin(rows["unit"])
    theirs = sm.GLM(wide["y", 2003][~held], x[~held], sm.families.Poisson()).fit().predict(x[held])
    np.testing.assert_allclose(rows["predicted"], theirs, rtol=1e-4)


def test_penalised_poisson_matches_scikit_learn_and_meets_the_lasso_conditions():
    x, y = StandardScaler().fit_transform(COUNTS[NUMBERS]), COUNTS["y"].to_numpy(float)
    (ridge,) = glm_path(x, y, POISSON, [0.5], 0.0)
    np.testing.assert_allclose(
        ridge.slopes, PoissonRegressor(alpha=0.5, tol=1e-10).fit(x, y).coef_, atol=1e-6
    )
    _, lasso = glm_path(x, y, POISSON, [0.01, 0.4], 1.0)
    gradient, active = x.T @ (y - lasso.predict(x)) / len(y), lasso.slopes != 0
    assert active.tolist() == [True, False, True] and (abs(gradient[~active]) < 0.4).all()
    np.testing.assert_allclose(gradient[active], 0.4 * np.sign(lasso.slopes[active]), atol=1e-4)


ALPHAS = {"alpha": [3.0, 0.3, 0.1, 0.01, 0.001]}
FOREST = {
    "n_estimators": [3, 8],
    "max_depth": [3, 7, None],
    "min_samples_leaf": [1, 9],
    "max_features": [0.5],
}
BOOSTING = {"n_estimators": [5, 20], "learning_rate": [0.1, 0.5], "max_depth": [2], "subsample": [0.7, 1.0]}


@pytest.mark.parametrize(
    ("name", "estimator", "grid"),
    [
        ("lasso", Lasso(tol=1e-10), ALPHAS),
        ("ridge", Ridge(), {"alpha": [1000.0, 30.0, 1.0]}),
        ("elastic_net", ElasticNet(tol=1e-10), {**ALPHAS, "l1_ratio": [0.2, 0.8]}),
        ("forest", RandomForestRegressor(random_state=0), FOREST),
        ("boosting", GradientBoostingRegressor(random_state=0), BOOSTING),
        (None, DecisionTreeRegressor(random_state=0), {"max_depth": [1, 3]}),
    ],
)
def test_tuning_gives_the_losses_choice_and_predictions_of_grid_search(name, estimator, grid):
    columns = [*NUMBERS, "year"]
    windows = [
        (np.flatnonzero(TRAIN["year"] < year), np.flatnonzero(TRAIN["year"] == year))
        for year in (2004, 2005, 2006)
    ]
    pipeline = make_pipeline(
        StandardScaler(), FunctionTransformer(lambda x: np.round(x * 2**22) / 2**22), estimator
    )
    step = pipeline.steps[-1][0]
    search = GridSearchCV(
        pipeline, {f"{step}__{k}": v for k, v in grid.items()}, cv=windows, scoring="neg_mean_squared_error"
    )
    search.fit(TRAIN[columns], TRAIN["y"])
    board = race({"model": (name or estimator, grid)})
    np.testing.assert_allclose(
        board.trials("model")["loss"], -search.cv_results_["mean_test_score"], rtol=1e-5
    )
    assert {
        f"{step}__{k}": v for k, v in json.loads(board.fits.loc[0, "settings"]).items()
    } == search.best_params_
    np.testing.assert_allclose(board.predictions["predicted"], search.predict(TEST[columns]), rtol=1e-5)
    assert dict(zip(board.settings["setting"], board.settings["searched"], strict=True)) == grid


def test_a_users_own_search_is_run_on_the_inner_splits():
    grid = {"max_depth": [1, 2, 3]}
    board = race(
        {"pair": (DecisionTreeRegressor(), grid), "search": GridSearchCV(DecisionTreeRegressor(), grid, cv=7)}
    )
    assert board.trials("pair")["loss"].tolist() == board.trials("search")["loss"].tolist()


def skewed_counts():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"id": np.arange(1200) // 2, "year": np.arange(1200) % 2, "x": rng.uniform(-1, 1, 1200)}
    )
    return data.assign(y=rng.poisson(np.exp(1 + data["x"]) * rng.gamma(0.5, 2, 1200)))


@pytest.mark.parametrize("model", ["glm", "lasso", "forest", "boosting", "mlp"])
def test_a_median_wins_on_absolute_error_and_a_mean_on_squared(model):
    board = race([model, f"{model}+median"], skewed_counts(), ["x"], split=pp.UnitSplit(0.5), budget="small")
    mean, median = board.scores.itertuples()
    assert (mean.aim, median.aim) == ("mean", "median")
    assert median.mae < mean.mae and mean.rmse < median.rmse
    assert board.predictions["predicted"].min() >= 0


def test_counts_are_tuned_by_poisson_deviance():
    train = COUNTS[COUNTS["year"] <= 2006]
    windows = [
        (np.flatnonzero(train["year"] < year), np.flatnonzero(train["year"] == year))
        for year in (2004, 2005, 2006)
    ]
    pipeline = make_pipeline(StandardScaler(), PoissonRegressor(tol=1e-10))
    grid = {"poissonregressor__alpha": [1e-9]}
    search = GridSearchCV(pipeline, grid, cv=windows, scoring="neg_mean_poisson_deviance")
    theirs = -search.fit(train[[*NUMBERS, "year"]], train["y"]).best_score_
    assert race(("ridge", {"alpha": [1e-9, 1e3]}), COUNTS).trials("ridge").loc[0, "loss"] == pytest.approx(
        theirs, rel=1e-5
    )


def declining(noise):
    rng = np.random.default_rng(0)
    data = pd.MultiIndex.from_product([range(30), range(1990, 2011)], names=["id", "year"]).to_frame(
        index=False
    )
    truth = rng.uniform(3, 30, 30)[data["id"]] * np.exp(-0.05 * (data["year"] - 1990))
    data = data.assign(truth=truth, y=truth * np.exp(rng.normal(0, noise, len(data))))
    return data[rng.random(len(data)) > 0.1]


def test_damped_trend_continues_an_exact_decline_across_gaps():
    board = race("damped_trend", declining(0), [])
    np.testing.assert_allclose(board.predictions["predicted"], board.predictions["actual"], rtol=1e-9)
    assert board.settings.set_index("setting").loc["scale", "chosen"] == "log"


def test_damped_trend_pools_noisy_trends_and_the_ensemble_finds_it():
    board = race(["persistence", "drift", "damped_trend", "ensemble"], declining(0.1), [], budget="small")
    gaps = board.differences("damped_trend").set_index("model")
    assert (gaps.loc[["persistence", "drift"], "rmse_low"] > 0).all()
    weights = board.settings.query("model == 'ensemble'").set_index("setting").loc["weights", "chosen"]
    assert sum(weights.values()) == pytest.approx(1) and weights["damped_trend"] >= 0.7


def test_the_ensemble_is_the_weighted_mean_of_its_members():
    board = race(["persistence", "ols", ("ensemble", {"members": ["persistence", "ols"]})])
    weights = board.settings.set_index("setting").loc["weights", "chosen"]
    wide = board.predictions.pivot(index=["unit", "time"], columns="model", values="predicted")
    assert len(weights) == 2
    np.testing.assert_allclose(wide["ensemble"], wide[list(weights)] @ pd.Series(weights))


def test_trimming_leaves_test_rows_alone_unless_asked():
    ceiling = TRAIN["y"].quantile(0.8)
    theirs = smf.ols("y ~ x + z + policy + year", TRAIN[TRAIN["y"] <= ceiling]).fit().predict(TEST)
    np.testing.assert_allclose(predicted("ols", trim=0.8), theirs)
    board = race("ols", trim=0.8, trim_test=True)
    np.testing.assert_allclose(board.predictions["predicted"], theirs[TEST["y"] <= ceiling])
    assert "test targets trimmed" in board.scores.loc[0, "split"]


EVERY = [
    "auto",
    "ols",
    "drift",
    "damped_trend",
    "twoway_fe",
    "log_linear",
    "elastic_net",
    "svr",
    "sgd",
    "forest+unit",
    "boosting",
    "mlp",
]


def test_no_result_depends_on_row_order_id_type_or_units():
    data = simulate()
    other = data.sample(frac=1, random_state=1).assign(
        id=lambda d: "u" + d["id"].astype(str),
        x=lambda d: d["x"] * 1e9,
        z=lambda d: d["z"] / 1e7,
        size=lambda d: d["size"] * 1.8,
    )
    splits = [pp.TimeSplit(2006), pp.RandomSplit(0.3)]
    one, two = (
        pp.compare(pp.Panel(rows, "id", "year"), "y", FEATURES, EVERY, split=splits, budget="small", n_jobs=1)
        for rows in (data, other)
    )
    np.testing.assert_allclose(one.predictions["predicted"], two.predictions["predicted"], rtol=1e-9)
    pd.testing.assert_frame_equal(one.scores, two.scores, rtol=1e-8)
