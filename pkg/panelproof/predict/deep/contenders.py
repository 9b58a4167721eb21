"""The networks as models of `pp.compare`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone

from panelproof.errors import UnsupportedError, check_choice
from panelproof.extras import require
from panelproof.predict.deep.examples import Sequences
from panelproof.predict.deep.network import Network
from panelproof.predict.deep.search import Search
from panelproof.predict.deep.settings import ARCHITECTURES, blueprint_of, recipe_of
from panelproof.predict.deep.windows import from_rows
from panelproof.predict.inputs.design import TREND
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Attribution, Fitted, Model, Settings

WAVES_WITHOUT_HISTORY = 5
FEWEST_ROWS = 4
HORIZON = "(horizon)"
# Five seeds let each fifth of the training units stop one of them early, so that all are learned from.
BY_BUDGET: dict[str, dict[str, int]] = {
    "small": {"units": 16, "filters": 16, "head": 16, "epochs": 30, "patience": 5},
    "default": {"n_seeds": 5},
    "large": {"n_seeds": 5},
}


def from_name(name: str) -> Model:
    """One of the six architectures, sized by the comparison's budget."""
    require("deep", f"The model {name!r}")
    return Contender(Network(check_choice("model", name, ARCHITECTURES)), name, by_budget=True)


def from_estimator(estimator: Network | Search) -> Model:
    """A user's own network or search. Whatever it has been fitted to is left behind."""
    require("deep", "A sequence network")
    if isinstance(estimator, Search):
        base, _ = estimator.checked_settings()
        return SearchContender(clone(estimator), f"{base['architecture']} (tuned)")
    recipe_of(estimator.get_params())
    return Contender(clone(estimator), blueprint_of(estimator.get_params()).architecture)


@dataclass
class Contender(Model):
    estimator: Any
    name: str = ""
    by_budget: bool = False
    chosen: Settings | None = None
    grid: Settings | None = None  # from ("gru", {"units": [16, 32]})
    fits_slowly = True

    def fit(self, task: Task) -> Fitted:
        rows, actual = task.staged
        if len(actual) < FEWEST_ROWS:
            raise UnsupportedError(
                f"A network needs at least {FEWEST_ROWS} training rows that follow an earlier wave, "
                f"and this fold has {len(actual)}."
            )
        window = _Window.of(task)
        data = window.read(rows)
        estimator = self._estimator_for(task, data).fit(data, actual)
        searched = isinstance(estimator, Search)
        network = estimator.best_estimator_ if searched else estimator
        return Fitted(
            predict=lambda rows: network.predict(window.read(rows)),
            settings=estimator.best_params_ if searched else dict(self.chosen or {}),
            space=estimator.space_ if searched else {},
            trials=_trials(estimator),
            aim="median" if network.loss_ == "absolute" else "mean",
            explain=lambda rows, background: _attribution(
                network, window.read(rows), window.read(background)
            ),
        )

    def fixed(self, settings: Settings) -> Model:
        return Contender(self.estimator, self.name, self.by_budget, dict(settings))

    def _estimator_for(self, task: Task, data: Sequences) -> Any:
        search = self.estimator if isinstance(self.estimator, Search) else None
        network = clone(search.network if search else self.estimator)
        if self.by_budget:
            network.set_params(**BY_BUDGET[task.budget])
            search = Search(network) if task.budget == "large" else None
        if self.grid is not None:
            search = clone(search or Search(network)).set_params(space=self.grid)
        network.set_params(seed=network.seed + task.seed)
        if network.count is None:
            network.set_params(count=task.count)
        if network.loss == "auto" and task.aim == "median":
            network.set_params(loss="absolute")
        if network.validate_on == "auto":
            by_periods = (task.forecasts or np.ptp(data.unit_codes) == 0) and np.ptp(data.periods) > 0
            network.set_params(validate_on="periods" if by_periods else "units")
        if self.chosen is not None or search is None:
            return network.set_params(**self.chosen or {})
        return clone(search).set_params(network=network, **self._resources(task))

    def _resources(self, task: Task) -> dict[str, Any]:
        return {}


class SearchContender(Contender):
    """Its trials use the comparison's processes, cluster and checkpoints."""

    spreads_itself: ClassVar[bool] = True

    def _resources(self, task: Task) -> dict[str, Any]:
        given = task.resources
        return {
            "n_jobs": given.n_jobs,
            "client": given.client or self.estimator.client,
            "folder": given.folder,
        }


def _trials(estimator: Network | Search) -> list[Any]:
    if isinstance(estimator, Search):
        return estimator.trials_.drop(columns="seconds").to_dict("records")
    return [{"loss": estimator.validation_loss_}] if estimator.validation else []


@dataclass(frozen=True, eq=False)
class _Window:
    """Which inputs a task's rows give a network. It is decided once, on the training data."""

    target: str
    waves: int
    has_past: bool
    varying: np.ndarray
    beside: np.ndarray
    clock: str | None

    @classmethod
    def of(cls, task: Task) -> "_Window":
        has_origin = task.forecasts or task.history is not None
        # Any other feature's value in `Rows.x` is that of the last wave in the sequence.
        newer = np.array(
            [each.known or each.delay > 0 or not has_origin for each in task.features], dtype=bool
        )
        clock = "period" if task.setup.trend else None
        return cls(
            task.table.target,
            task.history or min(max(task.n_waves - 1, 1), WAVES_WITHOUT_HISTORY),
            task.sees_earlier_target,
            ~task.static,
            task.static | newer,
            # A network cannot carry a trend past its training dates, so a forecast reads its horizon instead.
            "horizon" if task.forecasts else clock,
        )

    def read(self, rows: Rows) -> Sequences:
        data = from_rows(
            rows, self.target, self.waves, has_past=self.has_past, varying=self.varying, beside=self.beside
        )
        if self.clock is None:
            return data
        static = np.column_stack([data.static, getattr(rows, self.clock)])
        return replace(
            data,
            static=static,
            static_names=(*data.static_names, TREND if self.clock == "period" else HORIZON),
        )


def _attribution(network: Network, data: Sequences, background: Sequences) -> Attribution:
    found = network.explain(data, background)
    back = {wave: len(data.waves) - position for position, wave in enumerate(data.waves)}
    players = list(found.values.columns)
    return Attribution(
        found.values.to_numpy(),
        np.asarray(found.inputs),
        [name for name, _ in players],
        found.base_value,
        [back.get(wave, 0) for _, wave in players],
        "expected gradients",
    )
