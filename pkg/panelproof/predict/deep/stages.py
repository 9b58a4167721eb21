"""The course of a search: random starts, Bayesian rounds, and then a grid around the best."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from panelproof.errors import EstimationError
from panelproof.predict.deep.examples import Sequences
from panelproof.predict.deep.oracle import Oracle, Point
from panelproof.predict.deep.spaces import Space
from panelproof.predict.deep.trials import Candidate, Trial
from panelproof.predict.running.checkpoint import Checkpoint, digest
from panelproof.predict.running.workers import CRASH, Workers
from panelproof.records import plain

GRID_SHARE = 0.25
RANDOM_SHARE, MOST_RANDOM = 0.35, 12


class SearchBudget(NamedTuple):
    trials: int
    seconds: float  # infinite where only the trials count


class Tuning:
    """What the phases of one search share: its workers, checkpoint, clock and progress bar."""

    def __init__(
        self, workers: Workers, store: Checkpoint | None, round_size: int, tick: Callable[[int], object]
    ) -> None:
        self.workers, self.store, self.round_size, self.tick = workers, store, round_size, tick
        self.data_digest = digest(*(_contents(*part) for part in workers.shared if part)) if store else None
        self.started = time.monotonic()
        self.records: list[dict[str, Any]] = []

    @property
    def clock(self) -> float:
        return time.monotonic() - self.started

    def tune(self, base: Mapping[str, Any], space: Space, budget: SearchBudget) -> dict[str, Any]:
        """The values in `space` with the lowest validation loss. `budget.seconds` is a time on the clock."""
        phase = _Phase(self, base, space)
        begun = self.clock
        timed = math.isfinite(budget.seconds)
        if timed:
            phase.take_up_saved()
        sizes = [len(values) for values in space.values()]
        oracle = Oracle(sizes, base["seed"])
        # The network's own settings go first, so that the search ends no worse than it began.
        own = tuple(
            values.index(base[name]) if base[name] in values else len(values) // 2
            for name, values in space.items()
        )
        n_bayesian = budget.trials - int(GRID_SHARE * budget.trials)
        n_random = min(math.ceil(RANDOM_SHARE * budget.trials), MOST_RANDOM)
        switch = begun + (1 - GRID_SHARE) * (budget.seconds - begun)
        phase.run("random", [own, *oracle.at_random(n_random - 1, {own: None})], switch)
        for stage, propose, total, until in (
            ("bayesian", oracle.by_bound, n_bayesian, switch),
            ("grid", oracle.around_best, budget.trials, budget.seconds),
            # A small grid can run out before the budget does.
            ("bayesian", oracle.by_bound, budget.trials, budget.seconds),
        ):
            while (left := total - len(phase.trials)) > 0 and self.clock < until:
                points = propose(
                    left if stage == "grid" and not timed else min(left, self.round_size), phase.losses
                )
                if not points:
                    break
                phase.run(stage, points, until)
        return phase.close()


def _contents(data: Sequences, actual: np.ndarray) -> list[Any]:
    """All that a trial reads from the data."""
    arrays = (data.values, data.seen, data.static, data.unit_codes, data.periods, actual)
    about = repr((data.names, data.static_names, data.levels, data.has_past))
    return [about, *map(np.ascontiguousarray, arrays)]


class _Phase:
    """The trials of one architecture."""

    def __init__(self, tuning: Tuning, base: Mapping[str, Any], space: Space) -> None:
        self.tuning, self.base, self.space = tuning, base, space
        self.prefix = f"trial-{digest(tuning.data_digest, repr(plain([{**base, 'n_seeds': 1}, space])))}-"
        store = tuning.store
        found = filter(None, map(store.read, store.names(self.prefix))) if store else ()
        saved = [Trial(tuple(point), *rest) for (point, *rest), _ in found]
        self.saved = {trial.point: trial for trial in sorted(saved, key=lambda trial: trial.clock)}
        self.trials: dict[Point, Trial] = {}

    @property
    def losses(self) -> dict[Point, float]:
        return {point: math.inf if trial.loss is None else trial.loss for point, trial in self.trials.items()}

    def settings(self, point: Point) -> dict[str, Any]:
        return {name: values[at] for (name, values), at in zip(self.space.items(), point, strict=True)}

    def take_up_saved(self) -> None:
        """A timed search cannot retrace its steps, so it takes all saved trials and the time they used."""
        self.trials.update(self.saved)
        spent = max((trial.clock for trial in self.saved.values()), default=0)
        self.tuning.started -= max(spent - self.tuning.clock, 0)

    def run(self, stage: str, points: list[Point], until: float) -> None:
        tuning, first = self.tuning, None if self.trials else points[0]

        def finish(candidate: Candidate, result: Trial | None) -> None:
            point = candidate[0]
            self.saved[point] = (result or Trial(point, error=CRASH))._replace(
                stage=stage, clock=tuning.clock
            )
            if tuning.store and result:
                tuning.store.write(self.prefix + "-".join(map(str, point)), plain(self.saved[point]), {})
            tuning.tick(1)

        tuning.tick(sum(point in self.saved for point in points))
        tuning.workers.run(
            [(point, {**self.base, **self.settings(point)}) for point in points if point not in self.saved],
            finish,
            is_long=lambda _: True,
            is_wanted=lambda candidate: candidate[0] == first or tuning.clock < until,
        )
        # In the order proposed, whichever finished first.
        self.trials.update({point: self.saved[point] for point in points if point in self.saved})

    def close(self) -> dict[str, Any]:
        for point, trial in self.trials.items():
            outcome = {name: getattr(trial, name) for name in ("stage", "loss", "epochs", "seconds", "error")}
            self.tuning.records.append({**self.base, **self.settings(point), **outcome})
        losses = self.losses
        best = min(losses, key=losses.__getitem__)
        if math.isinf(losses[best]):
            raise EstimationError(
                f"Every trial of the search failed. The first said: {self.trials[best].error}"
            )
        return self.settings(best)
