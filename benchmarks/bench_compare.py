"""Speed of pp.compare: tuning against GridSearchCV, a study's table against a plain script, and scale.

    python benchmarks/bench_compare.py [tuning|study|small|million] [--cpu]

With --cpu, both sides run on one core and CPU time is measured, which a busy machine disturbs less.
"""

import json
import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import harness
import panelproof as pp

N_JOBS = 1 if "--cpu" in sys.argv else -1
FEATURES = [f"x{j}" for j in range(10)]
ORIGIN = 2017
ESTIMATORS = {
    "lasso": Lasso(tol=1e-6, max_iter=5000),
    "ridge": Ridge(),
    "elastic_net": ElasticNet(tol=1e-6, max_iter=5000),
    "forest": RandomForestRegressor(random_state=0),
    "boosting": GradientBoostingRegressor(random_state=0),
    "mlp": TransformedTargetRegressor(
        MLPRegressor(max_iter=500, random_state=0), transformer=StandardScaler()
    ),
}


def simulate(units=25, years=range(2000, 2023)):
    """The shape of the EU infant mortality study."""
    rng, n = np.random.default_rng(0), len(years)
    data = pd.MultiIndex.from_product([range(units), years], names=["id", "year"]).to_frame(index=False)
    for name in FEATURES:
        walk = rng.normal(size=(units, 1)) + rng.normal(0, 0.15, (units, n)).cumsum(axis=1)
        data[name] = np.exp(walk.ravel() / 3)
    level = (
        rng.normal(0, 0.2, units).repeat(n)
        - 0.03 * (data["year"] - years[0])
        + rng.normal(0, 0.08, len(data))
    )
    data["y"] = np.exp(1.8 + level - 0.4 * np.log(data["x0"]) + 0.2 * (data["x1"] > 1) * data["x2"])
    return data


def ours(data, models, **options):
    options = {"split": pp.TimeSplit(ORIGIN), "known": "all", "n_jobs": N_JOBS, **options}
    # The peers' scripts predict levels.
    options = {"own_past": False, **options}
    board = pp.compare(pp.Panel(data, "id", "year"), "y", FEATURES, models, **options)
    assert board.ok, board
    return board


def grid_search(data, model, grid):
    """What a careful user writes: scaling inside the pipeline, and expanding windows of whole years."""
    name, _, with_unit = model.partition("+")
    x = data[[*FEATURES, "year"]].to_numpy()
    x = np.hstack([x, pd.get_dummies(data["id"]).to_numpy()]) if with_unit else x
    train, year = data["year"].to_numpy() <= ORIGIN, data["year"][data["year"] <= ORIGIN].to_numpy()
    windows = [
        (np.flatnonzero(year <= end), np.flatnonzero((year > end) & (year <= end + 3)))
        for end in (2008, 2011, 2014)
    ]
    # Rounded as compare rounds, so that both sides grow the very same trees and the answers can be checked.
    rounding = FunctionTransformer(lambda z: np.round(z * 2**22) / 2**22)
    pipeline = Pipeline([("scale", ScaleNumbers()), ("round", rounding), ("model", ESTIMATORS[name])])
    prefix = "model__regressor__" if name == "mlp" else "model__"
    search = GridSearchCV(
        pipeline,
        {prefix + k: v for k, v in grid.items()},
        cv=windows,
        scoring="neg_mean_squared_error",
        n_jobs=N_JOBS,
    ).fit(x[train], data["y"][train].to_numpy())
    return {k.removeprefix(prefix): v for k, v in search.best_params_.items()}, search.predict(x[~train])


class ScaleNumbers(StandardScaler):
    """Standardises the features and the year, and leaves the dummies after them alone."""

    def fit(self, x, y=None):
        super().fit(x)
        self.mean_[len(FEATURES) + 1 :], self.scale_[len(FEATURES) + 1 :] = 0, 1
        return self


def same_answer(board, model, choice, predicted):
    fit = board.fits.set_index("model").loc[model]
    assert json.loads(fit["settings"]) == choice, (model, fit["settings"], choice)
    np.testing.assert_allclose(board.predictions.query("model == @model")["predicted"], predicted, rtol=1e-3)


def grid_of(board, model):
    return json.loads(board.fits.set_index("model").loc[model, "space"])


def tuning():
    harness.header("Tuning: 450 training rows, 3 inner folds, the same grid and the same choice")
    data = simulate()
    sixteen = {
        "n_estimators": [100, 300],
        "learning_rate": [0.03, 0.1],
        "max_depth": [2, 4],
        "subsample": [0.7, 1.0],
    }
    cases = [(name, {}) for name in ("lasso", "ridge", "elastic_net", "forest", "boosting")]
    for model, given in [*cases, ("boosting", sixteen)]:
        first, mine, board = harness.timed(lambda m=model, g=given: ours(data, [(m, g)]), 2)
        grid = grid_of(board, model)
        _, theirs, answer = harness.timed(lambda m=model, g=grid: grid_search(data, m, g), 1)
        same_answer(board, model, *answer)
        shape = f"{model}, {'given' if given else 'default'} grid of {len(board.trials(model))}"
        harness.row(shape, "GridSearchCV", theirs, mine, first, at_least=2)


def plain_table(data, grids):
    train, test = data[data["year"] <= ORIGIN], data[data["year"] > ORIGIN]
    answers = {model: grid_search(data, model, grid) for model, grid in grids.items()}

    def regress(columns, y):
        x = np.hstack(columns)
        return LinearRegression().fit(x[train.index], y).predict(x[test.index])

    x, year, units = (
        data[FEATURES].to_numpy(),
        data[["year"]].to_numpy(),
        pd.get_dummies(data["id"]).to_numpy(),
    )
    plain = {
        "persistence": test["id"].map(train.groupby("id")["y"].last()),
        "unit_mean": test["id"].map(train.groupby("id")["y"].mean()),
        "ols": regress([x, year], train["y"]),
        "fe_trend": regress([x, year, units], train["y"]),
        "twoway_fe": regress(
            [x, units, pd.get_dummies(data["year"].clip(upper=ORIGIN)).to_numpy()], train["y"]
        ),
        "log_linear": np.exp(regress([np.log(x), year], np.log(train["y"]))),
    }
    return answers | {model: ({}, predicted) for model, predicted in plain.items()}


def study():
    harness.header("The infant mortality study's table: 12 models, 6 of them tuned")
    data = simulate()
    tuned = [f"{name}{unit}" for name in ("boosting", "forest", "mlp") for unit in ("", "+unit")]
    plain = ["persistence", "unit_mean", "ols", "fe_trend", "twoway_fe", "log_linear"]
    _, mine, board = harness.timed(lambda: ours(data, tuned + plain), 0)
    _, theirs, answers = harness.timed(lambda: plain_table(data, {m: grid_of(board, m) for m in tuned}), 0)
    for model, answer in answers.items():
        same_answer(board, model, *answer)
    harness.row("25 units x 23 years", "a scikit-learn script", theirs, mine, at_least=2)


def small():
    harness.header("A small job on every core, against the same job on one")
    data, models = simulate(), ["persistence", "ols", "twoway_fe", "lasso", "ridge"]
    one, every = (harness.timed(lambda n=n: ours(data, models, n_jobs=n), 9)[1] for n in (1, -1))
    harness.row("5 quick models", "n_jobs=1", one, every, at_most=1.1)


def million():
    print("\n## Scale: 10 features, 20 periods, the last 4 forecast, one core\n")
    print("| Rows | Models | Time | Peak memory | The data frame |\n|---|---|---|---|---|", flush=True)
    for models in ("persistence,damped_trend,ols,twoway_fe,lasso", "boosting", "auto", "pp.forecast"):
        for units in (5000, 50_000):
            subprocess.run([sys.executable, __file__, "--at-scale", str(units), models], check=True)


def at_scale(units, models):
    data = simulate(units, range(2002, 2022))
    start = time.process_time()
    if models == "pp.forecast":
        pp.forecast(pp.Panel(data, "id", "year"), "y", FEATURES, horizon=4)
    else:
        ours(data, models.split(","), n_jobs=1, own_past=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(
        f"| {len(data):,} | {models.replace(',', ', ')} | {time.process_time() - start:.1f} s | {peak:,.0f} MB "
        f"| {data.memory_usage().sum() / 1e6:.0f} MB |"
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    if "--at-scale" in sys.argv:
        at_scale(int(sys.argv[2]), sys.argv[3])
        sys.exit()
    if "--cpu" in sys.argv:
        harness.time = type("CpuClock", (), {"perf_counter": time.process_time})
    parts = {part.__name__: part for part in (tuning, study, small, million)}
    for name in [word for word in sys.argv[1:] if word != "--cpu"] or parts:
        parts[name]()
