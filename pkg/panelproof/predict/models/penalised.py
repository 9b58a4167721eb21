"""Lasso, ridge and elastic net. A whole path of penalties costs little more than one fit."""

from collections.abc import Sequence

import numpy as np

from panelproof.predict.inputs.design import Design, design_of
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Settings
from panelproof.predict.models.linear import linear_fit
from panelproof.predict.models.paths import Line, glm_path
from panelproof.predict.models.tuning import Grid, Learner, by_budget


def _ladder(task: Task, top: float, decades: int) -> list[float]:
    """Penalties from strong to weak, so that a tie goes to the simpler model."""
    steps = np.logspace(0, -decades, by_budget(task, 1, 5, 10) * decades + 1)
    return [float(f"{top * step:.4g}") for step in steps]


class Lasso(Learner):
    """Least squares, Poisson or logistic regression, with scikit-learn's lasso penalty `alpha`."""

    form = "linear"
    shared = ("alpha",)
    is_slow = False
    tuning_rows = 100_000
    logs = "target"

    def default_grid(self, task: Task) -> Grid:
        # With standardised inputs, every slope is zero from the target's standard deviation up.
        return {"alpha": _ladder(task, task.y.std() or 1, 4)}

    def lines(self, task: Task, design: Design, candidates: Sequence[Settings]) -> list[Line]:
        alphas = [each["alpha"] for each in candidates]
        return glm_path(
            design.training, task.y, task.target_kind.family, alphas, candidates[0].get("l1_ratio", 1.0)
        )

    def sweep(self, task: Task, design: Design, x: np.ndarray, candidates: Sequence[Settings]) -> np.ndarray:
        return np.array([line.predict(x) for line in self.lines(task, design, candidates)])

    def train(self, task: Task, design: Design, settings: Settings) -> Fitted:
        return linear_fit(task, design, self.lines(task, design, [settings])[0])

    def selected(self, task: Task) -> set[str]:
        """The features with a slope at the best penalty."""
        design, slopes = design_of(task.aiming("mean"), logs=self.logs), self.fit_flat(task).coefficients
        columns = design.encoder.columns
        return {design.inputs[column.feature].source for column in columns if slopes.get(column.name)}


class ElasticNet(Lasso):
    """The lasso's penalty and ridge's, mixed by `l1_ratio`."""

    def default_grid(self, task: Task) -> Grid:
        ratios = by_budget(task, [0.5], [0.2, 0.5, 0.8], [0.05, 0.2, 0.5, 0.8, 0.95])
        return {**super().default_grid(task), "l1_ratio": ratios}


class Ridge(Lasso):
    """Least squares, Poisson or logistic regression, with scikit-learn's ridge penalty `alpha`."""

    def default_grid(self, task: Task) -> Grid:
        return {"alpha": _ladder(task, 10 * len(task.y) * (task.y.mean() or 1 if task.count else 1), 7)}

    def lines(self, task: Task, design: Design, candidates: Sequence[Settings]) -> list[Line]:
        alphas = [each["alpha"] / len(task.y) for each in candidates]
        return glm_path(design.training, task.y, task.target_kind.family, alphas, 0.0)
