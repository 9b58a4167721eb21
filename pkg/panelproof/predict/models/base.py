"""The interface between `compare` and a model.

A model's `fit` gets a `Task` (inputs/task.py), which holds one fold's training data and no test row.
It returns a `Fitted`, whose `predict` gets `Rows` (inputs/rows.py): the test rows without their
targets, each with only what may be seen of it. A prediction must depend on its own row alone.

    class LastTwo(Model):
        def fit(self, task):
            if not task.sees_earlier_target:
                raise UnsupportedError("It needs the unit's earlier targets.")
            fallback = task.y.mean()

            def predict(rows):
                recent = rows.sequences(2).target
                return np.where(np.isnan(recent), fallback, recent).mean(axis=1)

            return Fitted(predict)

What a task offers:

    task.rows, task.y       the training rows and their targets
    task.staged             (rows, y) posed as the test rows will be: for models that read sequences
    task.inner              validation splits of the outer kind, each with .task, .rows and .y
    task.loss(y, predicted) the loss to tune by
    task.target_kind        a number, a count or yes/no; `task.limits` is the outcome's range
    task.features           name, levels and `known` of each column of `rows.x`
    task.static             which of them never change within a training unit
    task.history            the number of earlier waves allowed, or None; `task.n_waves` is how many exist
    task.seed, task.aim, task.count, task.yes_no, task.budget, task.kind, task.horizon, task.resources

For a yes/no target, a `fit` that gives scores and not probabilities takes `@probabilities.calibrating`.

`rows.x` holds each row's features as they may be seen, and `rows.sequences(k)` its k earlier waves, as
target, features and mask. `encoding.Encoder` imputes, scales and encodes either.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Aim, Task

Settings = Mapping[str, Any]  # values that JSON can hold


@dataclass(frozen=True, eq=False)
class Attribution:
    """SHAP values on the target's scale: `base + values.sum(axis=1)` is each row's prediction.

    Attributes:
        values: Rows x inputs. The dummies of one categorical feature are one input.
        inputs: Rows x inputs: the value of each input, to colour plots by. NaN where it has none.
        features: The feature behind each input. Use `task.table.target` for earlier targets.
        base: The mean prediction over the background, as one number or one for each row.
        waves: For each input, how many waves back it lies (1 is the origin), or 0 for none.
        method: How the values were computed, in a few words.
    """

    values: np.ndarray
    inputs: np.ndarray
    features: Sequence[str]
    base: float | np.ndarray
    waves: Sequence[int] | None = None
    method: str = "SHAP"


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model fitted to one training fold.

    Attributes:
        predict: From `Rows` to one finite number for each: for a yes/no target, a probability.
        settings: What tuning chose. `Model.fixed` gets it back.
        space: For each setting, the values or the range that was searched.
        trials: Each candidate's settings, with its validation loss under "loss".
        aim: What the predictions estimate: "mean", "median", or a few words.
        notes: Sentences that the user should read beside the scores.
        coefficients: For a linear model, the effect of one standard deviation of each input.
        ranking: For a model with tests, the joint Wald statistic of each feature.
        explain: From (rows, background rows) to their `Attribution`. Without it, `board.explain`
            samples SHAP values through `predict`.
    """

    predict: Callable[[Rows], np.ndarray]
    settings: Settings = field(default_factory=dict)
    space: Settings = field(default_factory=dict)
    trials: Sequence[Settings] = ()
    aim: str = "mean"
    notes: Sequence[str] = ()
    coefficients: Mapping[str, float] = field(default_factory=dict)
    ranking: Mapping[str, float] = field(default_factory=dict)
    explain: Callable[[Rows, Rows], Attribution] | None = None


class Model(ABC):
    """A recipe that holds options and no data. It is pickled to workers, and `fit` must not change it.

    Attributes:
        name: Its name on the board, where it is given in a list.
        form: "naive", "linear" or "flexible", and `with_unit` whether it gives each unit an effect. They
            place it in `board.two_by_two`.
        spreads_itself: If true, `fit` runs in the calling process and may use `task.resources` for its
            own processes, cluster and checkpoints. Its `Fitted` is kept for `board.explain`.
        fits_slowly: If true, one fit takes seconds, so other processes start without waiting to see that.
        is_slow: If true, many fits take seconds, so a search is spread out, and intervals take few backtests.
        extrapolates: If true, one wild input can take its predictions anywhere, so those of levels are held.
        poses_changes: Whether `own_past` decides what it sees and predicts in a forecast.
        in_forecasts: For a model with a form of its own, how it uses the target's past, after its name.
        only_yes_no: If true, it is refused for any other target.
        remark: What the methods paragraph must say of it, after its name.
    """

    name: str = ""
    form: ClassVar[str] = "flexible"
    with_unit: bool = False
    only_yes_no: bool = False
    spreads_itself: ClassVar[bool] = False
    fits_slowly: ClassVar[bool] = False
    is_slow: ClassVar[bool] = False
    extrapolates: ClassVar[bool] = False
    poses_changes: ClassVar[bool] = False
    in_forecasts: ClassVar[str] = ""
    remark: ClassVar[str] = ""

    @abstractmethod
    def fit(self, task: Task) -> Fitted:
        """Tune and fit. Raise `UnsupportedError`, saying why, if the model cannot serve this task."""

    def fixed(self, settings: Settings) -> "Model":
        """This model with the `settings` that an earlier fit chose, so that it does not search again.

        The board uses it to refit for explanations, conformal intervals and other seeds. On the same
        task it must give the same predictions. Tuples in `settings` may have become lists.
        """
        return self


class Entry(NamedTuple):
    model: Model
    aim: Aim | None  # its own, where that is not the comparison's
