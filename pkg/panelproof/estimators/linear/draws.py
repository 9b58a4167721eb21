"""The wild bootstrap's cluster weights. Both engines use the same draws, so that they can agree exactly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_ROOT_5 = 5**0.5
# The values of each kind of weight, and their probabilities where those are unequal.
WEIGHTS: dict[str, tuple[tuple[float, ...], tuple[float, float] | None]] = {
    "rademacher": ((1.0, -1.0), None),
    "webb": (tuple(sign * square**0.5 for square in (1.5, 1, 0.5) for sign in (1, -1)), None),
    "mammen": (((1 - _ROOT_5) / 2, (1 + _ROOT_5) / 2), (0.5 + 0.5 / _ROOT_5, 0.5 - 0.5 / _ROOT_5)),
}
_CELLS_IN_BLOCK = 2**18


@dataclass(frozen=True)
class Draws:
    kind: str
    n_clusters: int
    reps: int
    seed: int

    @property
    def values(self) -> np.ndarray:
        return np.array(WEIGHTS[self.kind][0])

    @property
    def enumerated(self) -> bool:
        """Whether every possible draw is used once, since there are no more of them than `reps`."""
        return self.n_clusters < 64 and len(self.values) ** self.n_clusters <= self.reps

    @property
    def count(self) -> int:
        return len(self.values) ** self.n_clusters if self.enumerated else self.reps

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in `values` (draws x clusters), and each draw's weight in the p-value."""
        base, chances = len(self.values), WEIGHTS[self.kind][1]
        generator = np.random.default_rng(self.seed)
        stride = max(16, _CELLS_IN_BLOCK // self.n_clusters)
        for start in range(0, self.count, stride):
            shape = (min(stride, self.count - start), self.n_clusters)
            mass = np.ones(shape[0])
            if self.enumerated:
                codes = (
                    np.arange(start, start + shape[0])[:, None] // base ** np.arange(self.n_clusters) % base
                )
                mass = mass if chances is None else np.array(chances)[codes].prod(axis=1)
            elif chances is not None:
                codes = generator.random(shape) >= chances[0]
            elif base == 2:
                cells = shape[0] * shape[1]
                codes = np.unpackbits(np.frombuffer(generator.bytes(cells // 8 + 1), np.uint8), count=cells)
            else:
                codes = generator.integers(base, size=shape, dtype=np.uint8)
            yield codes.reshape(shape).astype(np.uint8, copy=False), mass
