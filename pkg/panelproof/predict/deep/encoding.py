"""Raw sequences to the numbers that a network reads. Every constant comes from the training rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from panelproof.errors import DataError, LimitError, listing
from panelproof.predict.deep.examples import Sequences
from panelproof.predict.deep.settings import Shape

MOST_LEVELS = 1000
# Standard scores are nearly unchanged up to about this size, and grow like a logarithm past it.
SOFT_LIMIT = 2.0
# Rounded to this, a feature in other units gives the very same inputs. Training magnifies any difference.
GRID = 2.0**20


class Inputs(NamedTuple):
    sequence: np.ndarray  # rows x waves x channels
    seen: np.ndarray  # rows x waves; 0 masks a missed wave
    static: np.ndarray  # rows x channels

    def take(self, rows: np.ndarray | slice) -> "Inputs":
        return Inputs(*(part[rows] for part in self))


@dataclass(frozen=True)
class Code:
    """How one feature becomes channels: a standard score or dummies, and a flag if training had blanks."""

    name: str
    flagged: bool
    levels: list[str] | None = None
    centre: float = 0.0
    gain: float = 0.0
    softened: bool = True
    log_shift: float | None = None

    @property
    def width(self) -> int:
        return (1 if self.levels is None else len(self.levels)) + self.flagged

    def channels(self, values: np.ndarray, labels: tuple[str, ...] | None) -> list[np.ndarray]:
        blank = np.isnan(values)
        if (labels is None) != (self.levels is None) and not blank.all():
            then, now = ("numbers", "labels") if self.levels is None else ("labels", "numbers")
            raise DataError(
                f"{self.name!r} held {then} in training, and now holds {now}. Give it the same type."
            )
        if values.ndim == 2 and blank.any():
            values = _fill_from_other_waves(values, blank)
        if self.levels is None:
            scores = np.nan_to_num((_logged(values, self.log_shift) - self.centre) * self.gain)
            scores = SOFT_LIMIT * np.arcsinh(scores / SOFT_LIMIT) if self.softened else scores
            made = [np.round(scores * GRID) / GRID]
        else:
            codes = {label: code for code, label in enumerate(labels or ())}
            made = [values == codes.get(level, -1) for level in self.levels]
        return [*made, blank] if self.flagged else made


def _logged(values: np.ndarray, shift: float | None) -> np.ndarray:
    return values if shift is None else np.log(np.maximum(values, 0) + shift)


def _fill_from_other_waves(values: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """The row's latest earlier value or, with none, its first. All of them lie inside its own window."""
    source = np.where(blank, np.argmin(blank, axis=1)[:, None], np.arange(values.shape[1]))
    return np.take_along_axis(values, np.maximum.accumulate(source, axis=1), axis=1)


def _learn(
    name: str,
    values: np.ndarray,
    labels: tuple[str, ...] | None,
    past: bool = False,
    shift: float | None = None,
) -> Code:
    filled = values[~np.isnan(values)]
    flagged = 0 < len(filled) < len(values)
    if labels is not None:
        levels = [labels[code] for code in np.unique(filled).astype(int)]
        if len(levels) > MOST_LEVELS:
            raise LimitError(
                f"{name!r} has {len(levels):,} categories, past a network's limit of {MOST_LEVELS:,}. "
                "Merge some, or leave it out."
            )
        return Code(name, flagged, levels)
    filled = _logged(filled, shift)
    # Training says nothing about a feature that never varied, so it stays at zero whatever comes later.
    if len(filled) == 0 or np.ptp(filled) <= 1e-12 * np.abs(filled).max():
        return Code(name, flagged)
    return Code(name, flagged, None, float(filled.mean()), float(1 / filled.std()), not past, shift)


@dataclass(frozen=True)
class SequenceEncoder:
    waves: list[str]
    varying: list[Code]
    static: list[Code]

    @classmethod
    def learn(cls, data: Sequences, log_shift: float | None) -> "SequenceEncoder":
        """`log_shift` puts the target's past on the scale of a log link."""
        varying, static_names = [], list(data.static_names)
        for position, name in enumerate(data.names):
            # The first feature stays, so that there is always a sequence.
            if position and _never_changes(data, name):
                static_names.append(name)
                continue
            past = data.has_past and position == 0
            values = data.values[:, :, position][data.seen]
            varying.append(_learn(name, values, data.levels.get(name), past, log_shift if past else None))
        static = [
            _learn(name, _one_value(data, name), data.levels.get(name))
            for name in dict.fromkeys(static_names)
        ]
        return cls(list(data.waves), varying, static)

    @property
    def shape(self) -> Shape:
        return Shape(
            len(self.waves), *(sum(code.width for code in codes) for codes in (self.varying, self.static))
        )

    def encode(self, data: Sequences) -> Inputs:
        self._check(data)
        sequence = [
            code.channels(data.values[:, :, data.names.index(code.name)], data.levels.get(code.name))
            for code in self.varying
        ]
        static = [
            code.channels(_one_value(data, code.name), data.levels.get(code.name)) for code in self.static
        ]
        return Inputs(
            _stack(sequence, data.seen.shape), data.seen.astype(np.float32), _stack(static, (len(data),))
        )

    def _check(self, data: Sequences) -> None:
        varying, static = ([code.name for code in codes] for codes in (self.varying, self.static))
        fitted, given = dict.fromkeys(varying + static), dict.fromkeys(data.names + data.static_names)
        if list(data.waves) != self.waves:
            problem = f"the waves {listing(self.waves)}, not {listing(data.waves)}"
        elif fitted != given or not set(varying) <= set(data.names):
            problem = f"the features {listing(fitted, 20)}, not {listing(given, 20)}"
        elif unknown := [name for name in static if name in varying and name not in data.static_names]:
            problem = f"{listing(unknown)} as known at the outcome's date"
        else:
            return
        raise DataError(
            f"The network was fitted on {problem}. Build the sequences as they were for training."
        )


def _never_changes(data: Sequences, name: str) -> bool:
    values = data.values[:, :, data.names.index(name)]
    if name in data.static_names:
        values = np.column_stack([values, _one_value(data, name)])
    return values.shape[1] > 1 and not (np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)).any()


def _one_value(data: Sequences, name: str) -> np.ndarray:
    """A feature's value in the static vector or, failing that, its latest in the sequence."""
    if name in data.static_names:
        return data.static[:, data.static_names.index(name)]
    values = data.values[:, :, data.names.index(name)]
    return _fill_from_other_waves(values, np.isnan(values))[:, -1]


def _stack(features: list[list[np.ndarray]], leading: tuple[int, ...]) -> np.ndarray:
    channels = [channel for feature in features for channel in feature]
    return np.stack(channels, axis=-1, dtype=np.float32) if channels else np.zeros((*leading, 0), np.float32)
