"""The estimator that tunes a network."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import cpu_count
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from panelproof.errors import OptionError, whole
from panelproof.predict.deep.examples import in_order
from panelproof.predict.deep.network import Network
from panelproof.predict.deep.settings import blueprint_of, positive, recipe_of, unused_by
from panelproof.predict.deep.spaces import BACKBONE, Space, checked_space, default_space
from panelproof.predict.deep.stages import SearchBudget, Tuning
from panelproof.predict.deep.trials import run_trial
from panelproof.predict.running.checkpoint import Checkpoint
from panelproof.predict.running.workers import Workers
from panelproof.progress import progress_bar

DEFAULT_TRIALS, MOST_TRIALS = 20, 2000


class Search(RegressorMixin, BaseEstimator):
    """Tunes a network by Bayesian optimisation, then by a grid around the best trials, and refits the best.

    Every trial is judged on the same validation units or periods, taken from the rows given to `fit`.

    Args:
        network: The network to tune. What is not searched stays as it is there.
        trials: The most trials, in all stages together. By default 20, unless `minutes` is given.
        minutes: Start no trial after this long. The result then depends on the machine's speed.
        space: For each setting, the values to try, in order of size. By default the units, layers, dropout,
            rate and front end.
        backbone: For a hybrid, a fitted `Search` or a `Network` whose units, layers and dropout it keeps.
            Without one, the first half of the budget tunes the recurrent network alone.
        folder: Where finished trials are kept. The same call on the same data resumes from them.
        n_jobs: The number of processes, or -1 for one a core.
        client: A Dask client to run the trials on.
        round_size: How many trials are proposed at once, and so how many can run side by side.

    Attributes:
        best_estimator_: The best network, fitted.
        best_params_: The settings that were chosen.
        best_loss_: Their validation loss.
        trials_: A row for each trial.
        space_: The values that were searched.
    """

    def __init__(
        self,
        network: Network,
        *,
        trials: int | None = None,
        minutes: float | None = None,
        space: Mapping[str, Sequence[Any]] | None = None,
        backbone: "Search | Network | None" = None,
        folder: str | os.PathLike[str] | None = None,
        n_jobs: int = 1,
        client: Any = None,
        round_size: int = 4,
    ) -> None:
        self.network = network
        self.trials = trials
        self.minutes = minutes
        self.space = space
        self.backbone = backbone
        self.folder = folder
        self.n_jobs = n_jobs
        self.client = client
        self.round_size = round_size

    def __sklearn_clone__(self) -> Self:
        # A cluster cannot be copied, and a backbone must keep what it was tuned to.
        return type(self)(**{**self.get_params(deep=False), "network": clone(self.network)})

    def fit(self, X: Any, y: Any, validation_data: tuple[Any, Any] | None = None) -> Self:
        """Search, then fit the best network. The arguments are those of `Network.fit`."""
        base, chosen = self.checked_settings()
        if validation_data is None and not base["validation"]:
            raise OptionError(
                "A search needs validation rows. Set validation above 0, or pass validation_data."
            )
        phases = self._phases(base)
        trials = whole("trials", self._most_trials(), len(phases), MOST_TRIALS)
        seconds = math.inf if self.minutes is None else 60 * positive("minutes", self.minutes)
        round_size = whole("round_size", self.round_size)
        # A further process would load TensorFlow and then mostly wait.
        n_jobs = min(cpu_count() if self.n_jobs == -1 else whole("n_jobs", self.n_jobs), round_size)
        store = None if self.folder is None else Checkpoint(self.folder, "folder")
        if self.client is not None and not hasattr(self.client, "submit"):
            raise OptionError(f"client= takes a distributed.Client, not {type(self.client).__name__}.")
        data = (in_order(X, y), None if validation_data is None else in_order(*validation_data))
        with progress_bar(
            f"Tuning {base['architecture']}", None if self.minutes else trials, " trials"
        ) as bar:
            tuning = Tuning(Workers(run_trial, data, n_jobs, self.client), store, round_size, bar.update)
            for done, (architecture, space) in enumerate(phases, 1):
                budget = SearchBudget(
                    trials * done // len(phases) - len(tuning.records), seconds * done / len(phases)
                )
                chosen = chosen | tuning.tune({**base, **chosen, "architecture": architecture}, space, budget)
        self.best_params_ = chosen
        self.space_ = {name: values for _, space in phases for name, values in space.items()}
        self.trials_ = _table(tuning.records, list(self.space_))
        self.best_loss_ = float(
            self.trials_.loc[self.trials_["architecture"] == base["architecture"], "loss"].min()
        )
        self.best_estimator_ = clone(self.network).set_params(**chosen).fit(X, y, validation_data)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The best network's predictions."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    def checked_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The network's settings, and those that it takes from `backbone`."""
        if not isinstance(self.network, Network):
            raise OptionError(
                f"Search takes a network, such as pp.deep.Network('gru'), not {self.network!r}."
            )
        base = self.network.get_params()
        blueprint = blueprint_of(base)
        recipe_of(base)
        base["architecture"] = blueprint.architecture
        if self.backbone is None:
            return base, {}
        source = getattr(self.backbone, "best_estimator_", self.backbone)
        if not isinstance(source, Network):
            raise OptionError("backbone= takes a Network, or a Search that has been fitted.")
        body = blueprint_of(source.get_params()).architecture
        if blueprint.architecture != f"cnn_{body}":
            raise OptionError(
                f"A {body} cannot be the backbone of a {blueprint.architecture}. "
                "A cnn_gru takes a gru, and a cnn_lstm takes an lstm."
            )
        return base, {name: getattr(source, name) for name in (*BACKBONE, "learning_rate")}

    def _most_trials(self) -> int:
        if self.trials is not None:
            return self.trials
        return DEFAULT_TRIALS if self.minutes is None else MOST_TRIALS

    def _phases(self, base: Mapping[str, Any]) -> list[tuple[str, Space]]:
        """Each architecture to tune, in turn, with its space."""
        architecture = base["architecture"]
        space = default_space(architecture) if self.space is None else checked_space(self.space, base)
        of_backbone = {name: values for name, values in space.items() if name in BACKBONE}
        if not architecture.startswith("cnn_") or not of_backbone:
            return [(architecture, space)]
        front = {name: values for name, values in space.items() if name not in BACKBONE}
        if self.backbone is None:
            rate = {name: values for name, values in space.items() if name == "learning_rate"}
            first = (architecture.removeprefix("cnn_"), of_backbone | rate)
            return [first, (architecture, front)] if front else [(architecture, space)]
        if self.space is not None:
            raise OptionError(
                f"{next(iter(of_backbone))!r} is fixed by backbone=. Leave it out of the space."
            )
        return [(architecture, front)]


def _table(records: list[dict[str, Any]], settings: list[str]) -> pd.DataFrame:
    columns = ["architecture", "stage", *settings, "loss", "epochs", "seconds", "error"]
    rows = [{**record, **dict.fromkeys(unused_by(record["architecture"]))} for record in records]
    table = pd.DataFrame(rows, columns=columns).astype({"loss": float}).rename_axis("trial")
    return table.assign(**table[[name for name in settings if table[name].hasnans]].convert_dtypes())
