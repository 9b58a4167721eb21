"""Learners that fit a scikit-learn estimator once for each candidate: SVR, SGD, the MLP and the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.model_selection import GridSearchCV, ParameterGrid, ParameterSampler, RandomizedSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC, SVR

from panelproof.errors import OptionError, UnsupportedError, did_you_mean
from panelproof.predict.inputs.design import Design
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Settings
from panelproof.predict.models.paths import HIGHEST_MULTIPLE
from panelproof.predict.models.tuning import Grid, Learner, by_budget
from panelproof.records import plain

MAX_SVR_ROWS = 30_000


def _belief_in_yes(classifier: Any, x: np.ndarray) -> np.ndarray:
    """The finest that it has: a probability, a margin or a class."""
    if hasattr(classifier, "predict_proba"):
        return np.asarray(classifier.predict_proba(x), dtype=float)[:, 1]
    return np.ravel(getattr(classifier, "decision_function", classifier.predict)(x)).astype(float)


class _Wrapped(Learner):
    def build(self, task: Task, design: Design, settings: Settings) -> Any:
        raise NotImplementedError

    def scaling(self, task: Task) -> tuple[float, float]:
        """The target's centre and scale, so that one grid suits a target in any units."""
        return (0.0, 1.0) if task.yes_no else (task.y.mean(), task.y.std() or 1.0)

    def classifies(self, task: Task) -> bool:
        return task.yes_no

    def _fit(self, task: Task, design: Design, settings: Settings) -> tuple[Any, Callable[..., np.ndarray]]:
        centre, scale = self.scaling(task)
        estimator = self.build(task, design, settings)
        if self.classifies(task):
            if not np.ptp(task.y):
                return None, lambda x: np.full(len(x), task.y[0])
            estimator.fit(design.training.copy(order="C"), task.y.astype(int))
            return estimator, lambda x: _belief_in_yes(estimator, x.copy())
        # Copies, since an estimator may write to its inputs, which other models share.
        estimator.fit(design.training.copy(order="C"), (task.y - centre) / scale)

        def predict(x: np.ndarray) -> np.ndarray:
            return centre + scale * np.ravel(estimator.predict(x.copy()))

        if not task.count:
            return estimator, predict
        highest = (
            task.highest(predict(design.training)) if self.logs else HIGHEST_MULTIPLE * max(task.y.max(), 1)
        )
        return estimator, lambda x: predict(x).clip(0, highest)

    def sweep(self, task: Task, design: Design, x: np.ndarray, candidates: Sequence[Settings]) -> np.ndarray:
        return np.array([self._fit(task, design, settings)[1](x) for settings in candidates])

    def train(self, task: Task, design: Design, settings: Settings) -> Fitted:
        estimator, predict = self._fit(task, design, settings)
        fitted = Fitted(lambda rows: predict(design.matrix(rows)), aim=task.aim)
        if not isinstance(estimator, SGDRegressor | SGDClassifier):
            return fitted
        return replace(
            fitted, coefficients=design.coefficients(estimator.coef_.ravel() * self.scaling(task)[1])
        )


class Svr(_Wrapped):
    """Support vector regression, or classification, with a Gaussian kernel. `gamma` is relative to 1 / inputs."""

    has_median = True
    tuning_rows = 3000

    def default_grid(self, task: Task) -> Grid:
        if len(task.y) > MAX_SVR_ROWS:
            raise UnsupportedError(
                f"Its time grows with the square of the rows, so it takes up to {MAX_SVR_ROWS:,}. Use boosting."
            )
        grid = {
            "C": by_budget(task, [1.0, 10.0], [0.3, 3.0, 30.0], [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]),
            "gamma": by_budget(task, [1.0], [0.1, 0.3, 1.0], [0.03, 0.1, 0.3, 1.0, 3.0]),
        }
        return grid if task.yes_no else {**grid, "epsilon": by_budget(task, [0.1], [0.1], [0.03, 0.1, 0.3])}

    def gives_scores(self, settings: Settings) -> bool:
        return True

    def build(self, task: Task, design: Design, settings: Settings) -> Any:
        scaled = {**settings, "gamma": settings["gamma"] / (design.training.var(axis=0).sum() or 1)}
        # Unweighted, the best margin for a rare outcome is often to say no to every row.
        return SVC(class_weight="balanced", **scaled) if task.yes_no else SVR(**scaled)

    def train(self, task: Task, design: Design, settings: Settings) -> Fitted:
        return replace(super().train(task, design, settings), aim="near the median")


class Sgd(_Wrapped):
    """A linear model by stochastic gradient descent, with squared, absolute or log loss."""

    form = "linear"
    has_median = True
    is_slow = False

    def default_grid(self, task: Task) -> Grid:
        return {
            "alpha": by_budget(task, [1e-2, 1e-4], [1e-1, 1e-2, 1e-3, 1e-4], np.logspace(0, -6, 7).tolist()),
            "penalty": by_budget(task, ["l2"], ["l2", "l1"], ["l2", "l1", "elasticnet"]),
        }

    def build(self, task: Task, design: Design, settings: Settings) -> Any:
        loss = "epsilon_insensitive" if task.aim == "median" else "squared_error"
        # A step much over 1 / |row|^2 overshoots on that row, and the descent then diverges.
        step = min(0.01, 2 / np.einsum("ij,ij->i", design.training, design.training).max())
        if task.yes_no:
            # Log loss curves a quarter as much as squared error. The steps shrink as the regressor's do.
            pace = {"learning_rate": "invscaling", "eta0": 4 * step, "power_t": 0.25}
            return SGDClassifier(loss="log_loss", tol=1e-4, random_state=task.seed, **pace, **settings)
        return SGDRegressor(loss=loss, epsilon=0.0, eta0=step, tol=1e-4, random_state=task.seed, **settings)


class Mlp(_Wrapped):
    """scikit-learn's multi-layer perceptron, with Poisson loss for counts and log loss for yes/no outcomes."""

    logs = "target"

    def default_grid(self, task: Task) -> Grid:
        # A network that has learned its rows by heart is certain, which log loss does not forgive.
        penalties = ([1.0, 10.0], [0.1, 1.0, 10.0]) if task.yes_no else ([0.1], [0.01, 1.0])
        return {
            "hidden_layer_sizes": by_budget(
                task, [[16]], [[32], [32, 16]], [[32], [128], [64, 32], [128, 64]]
            ),
            "alpha": by_budget(task, *penalties, [0.001, 0.01, 0.1, 1.0, 10.0]),
            "learning_rate_init": by_budget(task, [0.02], [0.003, 0.01], [0.001, 0.003, 0.01]),
        }

    def scaling(self, task: Task) -> tuple[float, float]:
        return (0.0, task.y.mean() or 1.0) if task.count else super().scaling(task)

    def build(self, task: Task, design: Design, settings: Settings) -> Any:
        # A large panel gets its steps in fewer passes.
        passes = int(np.clip(5e6 / len(task.y), 10, by_budget(task, 200, 500, 1000)))
        if task.yes_no:
            return MLPClassifier(max_iter=passes, random_state=task.seed, **settings)
        loss = "poisson" if task.count else "squared_error"
        return MLPRegressor(loss=loss, max_iter=passes, random_state=task.seed, **settings)


@dataclass
class OwnEstimator(_Wrapped):
    """Any scikit-learn regressor or classifier, fitted on the same encoded inputs as the built-in learners.

    Args:
        estimator: The estimator. A `GridSearchCV` or `RandomizedSearchCV` gives its estimator and its
            candidates, and they are searched on the inner splits in place of its own `cv`.
        grid: Values of its parameters to search.
    """

    estimator: Any = None
    extrapolates = False
    has_median = True

    def __post_init__(self) -> None:
        super().__post_init__()
        is_tagged = hasattr(self._inner, "__sklearn_tags__")
        self.only_yes_no = hasattr(self._inner, "predict_proba") or (is_tagged and is_classifier(self._inner))
        parameters = self._parameters()
        for name in self.grid or ():
            if name not in parameters:
                kind = type(self._inner).__name__
                raise OptionError(f"{kind} has no parameter {name!r}. {did_you_mean(name, parameters)}")

    @property
    def _inner(self) -> Any:
        is_search = isinstance(self.estimator, GridSearchCV | RandomizedSearchCV)
        return self.estimator.estimator if is_search else self.estimator

    @property
    def form(self) -> str:  # type: ignore[override]
        return "linear" if type(self._inner).__module__.startswith("sklearn.linear_model") else "flexible"

    def _parameters(self) -> dict[str, Any]:
        return self._inner.get_params() if hasattr(self._inner, "get_params") else {}

    def candidates(self, task: Task) -> list[dict[str, Any]]:
        search = self.estimator
        if isinstance(search, RandomizedSearchCV):
            seed = search.random_state if isinstance(search.random_state, int) else task.seed
            return list(ParameterSampler(search.param_distributions, search.n_iter, random_state=seed))
        return list(ParameterGrid(search.param_grid if isinstance(search, GridSearchCV) else self.grid or {}))

    def space(self, task: Task) -> dict[str, list[Any]]:
        space: dict[str, dict[str, Any]] = {}
        for settings in self.candidates(task):
            for name, value in settings.items():
                space.setdefault(name, {})[repr(value)] = value
        return {name: list(values.values()) for name, values in space.items()}

    def scaling(self, task: Task) -> tuple[float, float]:
        return 0.0, 1.0

    def fit_flat(self, task: Task) -> Fitted:
        if self.chosen is None:
            return super().fit_flat(task)
        # Saved settings are JSON, so the candidate that they spell is looked up.
        spelled = (each for each in self.candidates(task) if plain(each) == plain(self.chosen))
        return Learner.fit_flat(self.fixed(next(spelled, self.chosen)), task)

    def classifies(self, task: Task) -> bool:
        if self.only_yes_no and not task.yes_no:
            raise UnsupportedError("It is a classifier, and the target is not a yes/no outcome.")
        return self.only_yes_no

    def gives_scores(self, settings: Settings) -> bool:
        # Some classifiers have probabilities under one setting and not under another.
        return not hasattr(self._with(settings), "predict_proba")

    def _with(self, settings: Settings) -> Any:
        estimator = clone(self._inner, safe=False)
        if not hasattr(estimator, "set_params"):
            return estimator
        return estimator.set_params(**clone(dict(settings), safe=False))

    def build(self, task: Task, design: Design, settings: Settings) -> Any:
        estimator = self._with(settings)
        if not hasattr(estimator, "set_params"):
            return estimator
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, task.seed))

    def train(self, task: Task, design: Design, settings: Settings) -> Fitted:
        fitted = replace(super().train(task, design, settings), aim="its own")
        if not any(name.split("__")[-1] == "cv" for name in self._parameters()):
            return fitted
        note = (
            "It tunes itself on its own folds of the training rows. Give a grid to tune on the split's kind."
        )
        return replace(fitted, notes=[note])
