"""Columns over periods and units that are zero in most periods, as instruments and time effects are."""

import numpy as np


class Collector:
    """Gathers named columns, period by period."""

    def __init__(self, n_periods: int) -> None:
        self._positions: dict[tuple, int] = {}
        self._rows: list[dict[int, np.ndarray]] = [{} for _ in range(n_periods)]

    def add(self, name: tuple, period: int, values: np.ndarray, differenced: bool = False) -> None:
        if not values.any():
            return
        position = self._positions.setdefault((differenced, *name), len(self._positions))
        self._rows[period][position] = self._rows[period].get(position, 0) + values
        if differenced:
            self._rows[period - 1][position] = self._rows[period - 1].get(position, 0) - values

    def finish(self, n_units: int) -> "Blocks":
        """It lets go of each period once that is copied."""
        blocks = []
        for rows in self._rows:
            blocks.append((np.array(list(rows), dtype=int), np.reshape(list(rows.values()), (-1, n_units))))
            rows.clear()
        return Blocks(list(self._positions), blocks)


class Blocks:
    """For each period, the positions of the columns that are not zero there, and their values over the units."""

    def __init__(self, names: list[tuple], blocks: list[tuple[np.ndarray, np.ndarray]]) -> None:
        self.names, self._blocks = names, blocks

    def __len__(self) -> int:
        return len(self.names)

    def products(self, other: "Blocks", weights: np.ndarray | None = None) -> np.ndarray:
        """These columns by the other's, summed over periods and over units with these weights."""
        sums = np.zeros((len(self), len(other)))
        for (positions, values), (others, theirs) in zip(self._blocks, other._blocks, strict=True):
            sums[np.ix_(positions, others)] += values @ (theirs if weights is None else theirs * weights).T
        return sums

    def total(self, grid: np.ndarray) -> np.ndarray:
        """Each column's product with an array of periods by units."""
        sums = np.zeros(len(self))
        for (positions, values), row in zip(self._blocks, grid, strict=True):
            sums[positions] += values @ row
        return sums

    def by_unit(self, grid: np.ndarray) -> np.ndarray:
        """The same within each unit: columns by units."""
        sums = np.zeros((len(self), grid.shape[1]))
        for (positions, values), row in zip(self._blocks, grid, strict=True):
            sums[positions] += values * row
        return sums

    def combined(self, weights: np.ndarray) -> np.ndarray:
        """One combination of the columns, by period and unit."""
        return np.array([weights[positions] @ values for positions, values in self._blocks])
