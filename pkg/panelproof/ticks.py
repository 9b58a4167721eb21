"""Ticks on a horizontal axis whose numbers do not run into each other."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from matplotlib.ticker import AutoLocator


class RoomyLocator(AutoLocator):
    """matplotlib leaves each number three ems, which is too little for 125000 or -0.00025."""

    axis: Any

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ticks, fewer = super().tick_values(vmin, vmax), copy(self)
        axis_ems = 3 * self.axis.get_tick_space()
        for bins in range(len(ticks) - 2, 1, -1):
            label_ems = 0.65 * max(len(f"{tick:.7g}") for tick in ticks) + 0.7
            if axis_ems * (ticks[1] - ticks[0]) >= label_ems * abs(vmax - vmin):
                break
            fewer.set_params(nbins=bins)
            ticks = AutoLocator.tick_values(fewer, vmin, vmax)
        return ticks
