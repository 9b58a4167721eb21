"""How many threads NumPy's and SciPy's products get."""

import contextlib
from typing import Any

from threadpoolctl import threadpool_limits

_MANY_CELLS = 100_000


def one_blas_thread(cells: int) -> Any:
    """A context for work on that many cells of data.

    Products of long, thin matrices gain less from BLAS's threads than their spinning costs, above all beside R.
    Finding the libraries takes milliseconds, which small data are spared.
    """
    return threadpool_limits(1) if cells >= _MANY_CELLS else contextlib.nullcontext()
