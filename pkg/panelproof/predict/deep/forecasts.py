"""A forecast posed for a network: one fit to the changes at all horizons, each on its horizon's own scale."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from panelproof.predict.deep.examples import Sequences
from panelproof.predict.inputs.changes import Changes, holder
from panelproof.predict.inputs.encoding import Encoder
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.targets import NUMBER
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.paths import linear_path

HORIZON = "(horizon)"
RIDGE = 20  # in rows


class Forecasts:
    """The sequence holds each wave's gap from the last target, and the static vector what the learners get.

    A ridge regression on that vector comes first, and the network learns the departures from it. A small panel
    stops a network before it has learned even a straight line.

    Small counts and yes/no targets stay levels, as they do for the learners.

    Attributes:
        training: The inputs to train on.
        y: What to predict from them, and `kind` its kind.
    """

    def __init__(self, task: Task, changes: Changes, sequences: Callable[[Rows], Sequences]) -> None:
        self._changes, self._sequences = changes, sequences
        self.kind = task.target_kind if changes.in_levels else NUMBER
        self._rows, self.y = changes.mixed()
        if len(self.y) == 0:
            return
        inputs = changes.read(self._rows)
        self._held = holder(inputs.x, inputs.features)
        self.training = self._read(self._rows)
        if changes.in_levels:
            return
        self._usual = np.zeros((max(changes.distances) + 1, 4))
        for ahead in changes.distances:
            seen = changes.over(ahead)
            self._usual[ahead] = seen.mean(), seen.std() or 1, seen.min(), seen.max()
        centre, spread, lowest, highest = self._usual[self._horizons(self._rows)].T
        self._actual = (changes.scale.to(self.y) - self._origins(self._rows)).clip(lowest, highest)
        # Rounded, so that a target in other units gives the very same network.
        standard = ((self._actual - centre) / spread).round(6)
        self._encoder = Encoder(inputs.features, inputs.x)
        (self._line,) = linear_path(self._encoder.transform(inputs.x), standard, [RIDGE / len(standard)], 0.0)
        self.y = (standard - self._straight(self.training)).round(6)

    def _straight(self, data: Sequences) -> np.ndarray:
        return self._line.predict(self._encoder.transform(data.static))

    def _horizons(self, rows: Rows) -> np.ndarray:
        return self._changes.nearest(rows.earlier().last_ago)

    def _origins(self, rows: Rows) -> np.ndarray:
        return self._changes.scale.to(rows.earlier().last)

    def _read(self, rows: Rows) -> Sequences:
        changes, data, inputs = self._changes, self._sequences(rows), self._changes.read(rows)
        values = data.values.copy()
        if not changes.in_levels:
            values[:, :, 0] = changes.scale.to(values[:, :, 0]) - self._origins(rows)[:, None]
        for feature, scale in zip(rows.features, changes.feature_scales, strict=True):
            if feature.name in data.names:
                position = data.names.index(feature.name)
                values[:, :, position] = scale.to(values[:, :, position])
        return replace(
            data,
            values=values,
            static=np.column_stack([self._held(inputs.x), np.log(self._horizons(rows))]),
            static_names=(*(feature.name for feature in inputs.features), HORIZON),
            levels={each.name: each.levels for each in inputs.features if each.levels is not None},
        )

    def forecaster(
        self, network: Callable[[Sequences], np.ndarray], aim: str
    ) -> Callable[[Rows], np.ndarray]:
        """From the fitted network's predictions to forecasts, for rows that have an earlier target."""
        if self._changes.in_levels:
            return lambda rows: network(self._read(rows))
        scale = self._changes.scale

        def scaled(rows: Rows, data: Sequences) -> np.ndarray:
            centre, spread, lowest, highest = self._usual[self._horizons(rows)].T
            return self._origins(rows) + (centre + spread * (self._straight(data) + network(data))).clip(
                lowest, highest
            )

        shifts = np.zeros(len(self._usual))
        if aim == "mean":
            horizons, fitted = self._horizons(self._rows), scaled(self._rows, self.training)
            actual = self._origins(self._rows) + self._actual
            for ahead in self._changes.distances:
                shifts[ahead] = scale.mean_factor(actual[horizons == ahead], fitted[horizons == ahead])
        return lambda rows: scale.back(scaled(rows, self._read(rows)) + shifts[self._horizons(rows)])
