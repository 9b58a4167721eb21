"""The random forest and gradient boosting. Each ensemble is grown once, and scored at every size."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeRegressor

from panelproof.extras import require
from panelproof.predict.inputs.design import Design
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Attribution, Fitted, Settings
from panelproof.predict.models.tuning import Grid, Learner, by_budget, unchecked

MAX_ROWS_A_TREE = 50_000
MAX_ROWS_UNBINNED = 10_000
# A forecast has twice the inputs, and a fit for each horizon.
MAX_ROWS_UNBINNED_IN_FORECASTS = 1000


def _tree_explainer(design: Design, estimator: Any) -> Callable[[Rows, Rows], Attribution]:
    def explain(rows: Rows, background: Rows) -> Attribution:
        require("explain", "SHAP for trees")
        import shap

        explainer = shap.TreeExplainer(estimator)
        values = explainer.shap_values(design.matrix(rows), check_additivity=False)
        return design.attribution(
            rows, values, float(np.ravel(explainer.expected_value)[0]), "exact tree SHAP"
        )

    return explain


class _LeafMedians:
    """The median of the training targets that share a row's leaves (Meinshausen's quantile forest)."""

    def __init__(self, training: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
        self.training, self.x = training, x
        self.values = np.unique(y)
        if len(self.values) > 256:
            self.values = np.quantile(y, (np.arange(256) + 0.5) / 256)
        self.bins = np.searchsorted((self.values[1:] + self.values[:-1]) / 2, y)

    def vote(self, tree: Any) -> np.ndarray:
        leaves = tree.apply(self.training)
        shares = 1 / np.bincount(leaves)[leaves]
        table = sparse.csr_array((shares, (leaves, self.bins)), shape=(tree.node_count, len(self.values)))
        return table[tree.apply(self.x)].toarray()

    def decide(self, votes: np.ndarray) -> np.ndarray:
        return self.values[(votes.cumsum(axis=1) >= 0.5 - 1e-9).argmax(axis=1)]


def _single(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x, dtype=np.float32)


class Forest(Learner):
    """scikit-learn's random forest. Counts split by Poisson deviance; a median comes from the leaves.

    On 0 and 1, squared error splits as Gini's impurity does, and a leaf's mean is a probability.
    """

    shared = ("n_estimators", "max_depth")
    has_median = True

    def default_grid(self, task: Task) -> Grid:
        # Noisy counts and large panels call for larger leaves.
        leaves = [5, 20] if task.count or len(task.y) > 5000 else [1, 5]
        leaves = [5, 20, 50] if task.yes_no else leaves
        return {
            "n_estimators": by_budget(task, [30], [100, 200], [100, 200, 500]),
            "max_depth": by_budget(task, [None], [6, None], [4, 8, 16, None]),
            "min_samples_leaf": by_budget(task, leaves, leaves, sorted({1, 2, 5, 20, *leaves})),
            "max_features": by_budget(task, [0.5], [0.33, 1.0], [0.2, 0.33, 0.6, 1.0]),
        }

    def sweep(self, task: Task, design: Design, x: np.ndarray, candidates: Sequence[Settings]) -> np.ndarray:
        """The very trees of `RandomForestRegressor`, without its cost for each tree of copying and checking."""
        training, x, n = np.asfortranarray(design.training, dtype=np.float32), _single(x), len(task.y)
        medians = _LeafMedians(_single(training), task.y, x) if task.aim == "median" else None
        sizes = {each["n_estimators"] for each in candidates}
        depths = sorted({each["max_depth"] for each in candidates}, key=lambda depth: -(depth or np.inf))
        stream = np.random.RandomState(task.seed)
        seeds = [stream.randint(np.iinfo(np.int32).max) for _ in range(max(sizes))]
        own = {name: value for name, value in candidates[0].items() if name not in self.shared}
        grower = DecisionTreeRegressor(criterion=_criterion(task), random_state=stream, **own)
        totals: dict[Any, Any] = dict.fromkeys(depths, 0.0)
        found = {}
        for size, seed in enumerate(seeds, start=1):
            stream.seed(seed)
            weights = np.bincount(stream.randint(0, n, n), minlength=n).astype(float)
            for depth in depths:
                # A tree that stopped short of this limit is also the tree for this limit.
                if depth == depths[0] or grower.tree_.max_depth >= depth:
                    stream.seed(seed)
                    grower.max_depth = depth
                    with config_context(assume_finite=True, skip_parameter_validation=size > 1):
                        grower.fit(training, task.y, sample_weight=weights, check_input=False)
                    vote = medians.vote(grower.tree_) if medians else grower.tree_.predict(x).ravel()
                totals[depth] = totals[depth] + vote
                if size in sizes:
                    mean = totals[depth] / size
                    found[size, depth] = medians.decide(mean) if medians else mean
        return np.array([found[each["n_estimators"], each["max_depth"]] for each in candidates])

    def train(self, task: Task, design: Design, settings: Settings) -> Fitted:
        capped = len(task.y) > MAX_ROWS_A_TREE
        forest = RandomForestRegressor(
            criterion=_criterion(task),
            max_samples=MAX_ROWS_A_TREE if capped else None,
            random_state=task.seed,
            **settings,
        ).fit(design.training, task.y)
        notes = [f"Each tree is grown on {MAX_ROWS_A_TREE:,} rows."] * capped
        if task.aim == "mean":
            explain = _tree_explainer(design, forest)
            return Fitted(lambda rows: forest.predict(design.matrix(rows)), notes=notes, explain=explain)

        def predict(rows: Rows) -> np.ndarray:
            x, trees, parts = _single(design.matrix(rows)), forest.estimators_, []
            for start in range(0, len(x), 50_000):
                medians = _LeafMedians(_single(design.training), task.y, x[start : start + 50_000])
                parts.append(
                    medians.decide(np.divide(sum(medians.vote(tree.tree_) for tree in trees), len(trees)))
                )
            return np.concatenate(parts)

        return Fitted(predict, aim="median", notes=notes)


def _criterion(task: Task) -> str:
    return "poisson" if task.count and task.y.any() else "squared_error"


def _classifies(task: Task) -> bool:
    """A classifier needs both outcomes among its training rows."""
    return task.yes_no and bool(np.ptp(task.y))


def _squared_error_stages(
    task: Task, training: np.ndarray, x: np.ndarray, settings: Settings
) -> Iterator[np.ndarray]:
    """The stages of `GradientBoostingRegressor`, without its copying, checking and scoring at each."""
    n, stream = len(task.y), np.random.RandomState(task.seed)
    both = _single(np.vstack([training, x]))
    grower = DecisionTreeRegressor(max_depth=settings["max_depth"], random_state=stream)
    predicted = np.full(len(both), task.y.mean())
    for stage in range(settings["n_estimators"]):
        bag = slice(n) if settings["subsample"] >= 1 else _in_bag(stream, n, settings["subsample"])
        with config_context(skip_parameter_validation=stage > 0):
            grower.fit(both[bag], task.y[bag] - predicted[bag], check_input=False)
        predicted = predicted + settings["learning_rate"] * grower.tree_.predict(both).ravel()
        yield predicted[n:]


def _in_bag(stream: np.random.RandomState, n: int, share: float) -> np.ndarray:
    """Knuth's selection sampling: a row is taken with chance (rows wanted) / (rows left)."""
    wanted, taken = max(int(share * n), 1), []
    for row, draw in enumerate((stream.uniform(size=n) * np.arange(n, 0, -1)).tolist()):
        if draw < wanted:
            taken.append(row)
            wanted -= 1
    return np.array(taken)


class Boosting(Learner):
    """scikit-learn's gradient boosting, on histograms for counts, yes/no outcomes and many rows."""

    shared = ("n_estimators",)
    has_median = True

    def default_grid(self, task: Task) -> Grid:
        grid = {
            "n_estimators": by_budget(
                task, [25, 50], [25, 50, 100, 200, 300], [50, 100, 200, 400, 700, 1000]
            ),
            "learning_rate": by_budget(task, [0.1], [0.03, 0.1], [0.01, 0.03, 0.1]),
            "max_depth": by_budget(task, [3], [2, 4], [2, 3, 4, 6]),
        }
        bins_sooner = task.forecasts and "subsample" not in (self.grid or {})
        most = MAX_ROWS_UNBINNED_IN_FORECASTS if bins_sooner else MAX_ROWS_UNBINNED
        is_binned = task.count or task.yes_no or len(task.y) > most
        return (
            grid if is_binned else {**grid, "subsample": by_budget(task, [1.0], [0.7, 1.0], [0.5, 0.7, 1.0])}
        )

    def _grow(self, task: Task, design: Design, settings: Settings) -> Any:
        loss = "absolute_error" if task.aim == "median" else _criterion(task)
        if "subsample" in settings:
            booster = GradientBoostingRegressor(loss=loss, random_state=task.seed, **settings)
        else:
            kind = HistGradientBoostingClassifier if _classifies(task) else HistGradientBoostingRegressor
            booster = kind(
                loss="log_loss" if _classifies(task) else loss,
                max_iter=settings["n_estimators"],
                learning_rate=settings["learning_rate"],
                max_depth=settings["max_depth"],
                min_samples_leaf=min(20, len(task.y) // 50 + 1),
                early_stopping=False,
                random_state=task.seed,
            )
        with unchecked():
            return booster.fit(design.training, task.y)

    def sweep(self, task: Task, design: Design, x: np.ndarray, candidates: Sequence[Settings]) -> np.ndarray:
        sizes = [each["n_estimators"] for each in candidates]
        largest = candidates[sizes.index(max(sizes))]
        if "subsample" in largest and task.aim == "mean":
            stages = _squared_error_stages(task, design.training, x, largest)
        elif _classifies(task):
            stages = (both[:, 1] for both in self._grow(task, design, largest).staged_predict_proba(x))
        else:
            stages = self._grow(task, design, largest).staged_predict(x)
        found = {size: predicted for size, predicted in enumerate(stages, start=1) if size in sizes}
        return np.array([found[size] for size in sizes])

    def train(self, task: Task, design: Design, settings: Settings) -> Fitted:
        booster, floor = self._grow(task, design, settings), 0 if task.count else -np.inf
        if _classifies(task):
            return Fitted(lambda rows: booster.predict_proba(design.matrix(rows))[:, 1])
        return Fitted(
            lambda rows: np.maximum(booster.predict(design.matrix(rows)), floor),
            aim=task.aim,
            # A count's trees add up on the log scale or are cut at zero, so their SHAP would not add up.
            explain=None if task.count else _tree_explainer(design, booster),
        )
