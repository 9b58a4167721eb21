"""The networks as models of `pp.compare`."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone

from panelproof.errors import UnsupportedError, check_choice
from panelproof.extras import require
from panelproof.predict.deep.examples import Sequences
from panelproof.predict.deep.forecasts import HORIZON, Forecasts
from panelproof.predict.deep.network import Network
from panelproof.predict.deep.search import Search
from panelproof.predict.deep.settings import ARCHITECTURES, blueprint_of, recipe_of
from panelproof.predict.deep.windows import from_rows
from panelproof.predict.inputs.changes import changes_of
from panelproof.predict.inputs.design import TREND
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.targets import COUNT, NUMBER, TargetKind
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Attribution, Fitted, Model, Settings

WAVES_WITHOUT_HISTORY = 5
FEWEST_ROWS = 4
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
    in_forecasts = (
        "read the target's own past as a sequence, with one fit for all horizons to its change since the origin, "
        "added to a ridge regression (or to its level, for small counts, yes/no targets and under a log link)"
    )

    def fit(self, task: Task) -> Fitted:
        changes = changes_of(task)
        if changes is None or (not changes.in_levels and self._needs_levels()):
            return self._fit_levels(task)
        posed = Forecasts(task, changes, _Window.of(task).sequences)
        if len(posed.y) < FEWEST_ROWS:
            return self._fit_levels(task)
        network, fitted = self._train(task, posed.kind, posed.training, posed.y)
        forecast = posed.forecaster(network.predict, fitted.aim)

        @cache
        def from_features() -> Fitted:
            return self.fixed(fitted.settings)._fit_levels(task)

        def predict(rows: Rows) -> np.ndarray:
            # A unit with no target yet has no change to predict.
            is_new, predicted = np.isnan(rows.earlier().last), np.empty(len(rows))
            if is_new.any():
                predicted[is_new] = from_features().predict(rows.take(np.flatnonzero(is_new)))
            if not is_new.all():
                predicted[~is_new] = forecast(rows.take(np.flatnonzero(~is_new)))
            return predicted.clip(*task.limits)

        return replace(fitted, predict=predict)

    def _needs_levels(self) -> bool:
        """Whether the user asked for a log link, which cannot give a fall."""
        network = self.estimator.network if isinstance(self.estimator, Search) else self.estimator
        return bool(network.count) or network.loss == "poisson" or network.link == "log"

    def _fit_levels(self, task: Task) -> Fitted:
        rows, actual = task.staged
        if len(actual) < FEWEST_ROWS:
            raise UnsupportedError(
                f"A network needs at least {FEWEST_ROWS} training rows that follow an earlier wave, "
                f"and this fold has {len(actual)}."
            )
        window = _Window.of(task)
        network, fitted = self._train(task, task.target_kind, window.read(rows), actual)
        return replace(
            fitted,
            predict=lambda rows: network.predict(window.read(rows)),
            explain=lambda rows, background: _attribution(
                network, window.read(rows), window.read(background)
            ),
        )

    def _train(self, task: Task, kind: TargetKind, data: Sequences, y: np.ndarray) -> tuple[Network, Fitted]:
        """The network, and what the board keeps of it. The caller says how it predicts from `Rows`."""
        estimator = self._estimator_for(task, kind, data).fit(data, y)
        searched = isinstance(estimator, Search)
        network = estimator.best_estimator_ if searched else estimator
        return network, Fitted(
            predict=network.predict,
            settings=estimator.best_params_ if searched else dict(self.chosen or {}),
            space=estimator.space_ if searched else {},
            trials=_trials(estimator),
            aim={"absolute": "median", "log_loss": "probability"}.get(network.loss_, "mean"),
        )

    def fixed(self, settings: Settings) -> "Contender":
        return Contender(self.estimator, self.name, self.by_budget, dict(settings))

    def _estimator_for(self, task: Task, kind: TargetKind, data: Sequences) -> Any:
        search = self.estimator if isinstance(self.estimator, Search) else None
        network = clone(search.network if search else self.estimator)
        if self.by_budget:
            network.set_params(**BY_BUDGET[task.budget])
            search = Search(network) if task.budget == "large" else None
        if self.grid is not None:
            search = clone(search or Search(network)).set_params(space=self.grid)
        network.set_params(seed=network.seed + task.seed)
        if network.count is None:
            network.set_params(count=kind is COUNT)
        if network.loss == "auto" and task.aim == "median":
            network.set_params(loss="absolute")
        if network.loss == "auto" and kind is NUMBER and not network.count:
            network.set_params(loss="squared")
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

    def sequences(self, rows: Rows) -> Sequences:
        return from_rows(
            rows, self.target, self.waves, has_past=self.has_past, varying=self.varying, beside=self.beside
        )

    def read(self, rows: Rows) -> Sequences:
        data = self.sequences(rows)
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
