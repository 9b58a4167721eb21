"""Grid search inside the training fold, sharing work between candidates where a learner can."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from sklearn import config_context
from sklearn.model_selection import ParameterGrid

from panelproof.errors import LimitError, OptionError, did_you_mean
from panelproof.predict.inputs.changes import changes_of
from panelproof.predict.inputs.design import Design, design_of
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Settings
from panelproof.predict.models.horizons import Flat
from panelproof.predict.models.median import as_aimed
from panelproof.predict.models.probabilities import logistic_curve

MAX_CANDIDATES = 10_000
Grid = Mapping[str, Sequence[Any]]


@dataclass
class Learner(Flat):
    """A model with a grid of settings, fitted on the fold's flat design.

    Args:
        grid: Values to search, in place of the default ones for those settings.
        with_unit: Add a dummy for each unit.
    """

    grid: Grid | None = None
    with_unit: bool = False
    chosen: Settings | None = field(default=None, repr=False)
    losses: Sequence[float] | None = field(default=None, repr=False)  # of each candidate, if already scored

    shared: ClassVar[tuple[str, ...]] = ()  # candidates that differ only in these are swept together
    has_median: ClassVar[bool] = False
    is_slow: ClassVar[bool] = True
    tuning_rows: ClassVar[int] = 20_000
    logs: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for name, values in (self.grid or {}).items():
            if isinstance(values, str) or not np.iterable(values) or not len(values):
                raise OptionError(f"The grid's {name!r} must be a list of one or more values to try.")
        if (size := np.prod([float(len(values)) for values in (self.grid or {}).values()])) > MAX_CANDIDATES:
            raise LimitError(f"The grid has {size:,.0f} candidates, and the limit is {MAX_CANDIDATES:,}.")

    def default_grid(self, task: Task) -> Grid:
        raise NotImplementedError

    def train(self, task: Task, design: Design, settings: Settings) -> Fitted:
        raise NotImplementedError

    def sweep(self, task: Task, design: Design, x: np.ndarray, candidates: Sequence[Settings]) -> np.ndarray:
        """Each candidate's predictions for the encoded rows `x`."""
        raise NotImplementedError

    def space(self, task: Task) -> dict[str, list[Any]]:
        default = self.default_grid(task)
        for name in self.grid or ():
            if name not in default:
                raise OptionError(f"It has no setting {name!r}. {did_you_mean(name, default)}")
        return {name: list(values) for name, values in {**default, **(self.grid or {})}.items()}

    def candidates(self, task: Task) -> list[dict[str, Any]]:
        return list(ParameterGrid(self.space(task)))

    def fixed(self, settings: Settings) -> "Learner":
        return replace(self, chosen=settings, losses=None)

    def untuned(self) -> "Learner":
        return replace(self, chosen=None, losses=None)

    def _own_aim(self, task: Task) -> Task:
        return task if self.has_median else task.aiming("mean")

    def _validation(self, task: Task) -> Task:
        return task.at_most(self.tuning_rows)

    def score(self, task: Task, part: int = 0, parts: int = 1) -> dict[int, float]:
        """The mean validation loss of each candidate, by position, in one part of the grid."""
        changes = changes_of(task)
        return self._score(self._own_aim(changes.at(changes.typical) if changes else task), part, parts)

    def _score(self, task: Task, part: int = 0, parts: int = 1) -> dict[int, float]:
        candidates = self.candidates(task)
        families: dict[str, list[int]] = {}
        for position, settings in enumerate(candidates):
            apart = repr([value for name, value in settings.items() if name not in self.shared])
            families.setdefault(apart if self.shared else str(position), []).append(position)
        mine = list(families.values())[part::parts]
        if len(candidates) == 1 or not mine:
            return {}
        inner = self._validation(task).inner
        losses = np.zeros((len(inner), len(candidates)))
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            for fold, holdout in zip(losses, inner, strict=True):
                design = design_of(holdout.task, self.with_unit, self.logs)
                x = design.matrix(holdout.rows)
                for family in mine:
                    predicted = self.sweep(holdout.task, design, x, [candidates[i] for i in family])
                    if task.yes_no and self.gives_scores(candidates[family[0]]):
                        predicted = np.array([_on_own_curve(scores, holdout.y) for scores in predicted])
                    fold[family] = task.loss(holdout.y, np.maximum(predicted, 0 if task.count else -np.inf))
        return {i: float(losses[:, i].mean()) for family in mine for i in family} if inner else {}

    def fit_flat(self, task: Task) -> Fitted:
        own = self._own_aim(task)
        design = design_of(own, self.with_unit, self.logs)
        if not design.encoder.columns:
            level = float(np.median(task.y) if task.aim == "median" else task.y.mean())
            notes = ["No input varies in training, so it predicts one value."]
            return Fitted(lambda rows: np.full(len(rows), level), aim=task.aim, notes=notes)
        settings, trials, notes = (self.chosen, [], []) if self.chosen is not None else self._tune(own)
        fitted = self.train(own, design, settings)
        fitted = replace(
            fitted, settings=settings, space=self.space(own), trials=trials, notes=[*notes, *fitted.notes]
        )
        return fitted if self.has_median else as_aimed(task, fitted)

    def _tune(self, task: Task) -> tuple[Settings, list[Settings], list[str]]:
        candidates = self.candidates(task)
        if len(candidates) == 1:
            return candidates[0], [], []
        losses = self.losses or [loss for _, loss in sorted(self._score(task).items())]
        if not losses:
            return candidates[len(candidates) // 2], [], ["The training data are too few to tune on."]
        notes = []
        if (sample := self._validation(task)) is not task:
            notes.append(f"Tuned on a sample of whole units, with about {round(len(sample.y), -3):,} rows.")
        best = int(np.argmin(np.nan_to_num(losses, nan=np.inf)))
        trials: list[Settings] = [
            {**each, "loss": loss} for each, loss in zip(candidates, losses, strict=True)
        ]
        return candidates[best], trials, notes


def _on_own_curve(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Every candidate's curve has two numbers from the validation rows, so it flatters them all alike."""
    if not np.isfinite(scores).all():
        return scores * np.nan
    horizons = np.ones(len(y))
    return logistic_curve(scores, y, horizons)(scores, horizons)


def by_budget(task: Task, small: Any, default: Any, large: Any) -> Any:
    return {"small": small, "default": default, "large": large}[task.budget]


def unchecked() -> Any:
    """Skips scikit-learn's checks for missing values, which the encoder has already ruled out."""
    return config_context(assume_finite=True)
