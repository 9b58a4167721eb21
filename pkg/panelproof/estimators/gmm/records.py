"""What the engines are asked about a GMM model, and what they answer."""

from typing import NamedTuple

import numpy as np

from panelproof.estimators.common.records import Design

MAX_PERIODS = 500
MAX_INSTRUMENTS = 3000
MAX_CELLS = 2 * 10**8  # units times periods times instruments: plm holds them all


class Instrument(NamedTuple):
    """A variable whose lags, from the first to the last, are instruments."""

    variable: int
    first: int
    last: int


class Request(NamedTuple):
    instruments: tuple[Instrument, ...]
    instrumented: tuple[int, ...]  # the regressors' variables that are not their own instruments
    time: int | None  # with time effects, the variable whose levels name them
    system: bool
    steps: int
    collapse: bool
    orders: tuple[int, ...] = (1, 2)  # of the tests for autocorrelation
    is_collapse_named: bool = True


class Answer(NamedTuple):
    design: Design
    coef: np.ndarray
    vcov: np.ndarray
    n_units: int
    n_instruments: int  # those that are linearly independent
    is_singular: bool  # the covariance of the moments
    hansen: float
    two_step_hansen: float  # the same, unless the fit has one step
    ar: np.ndarray  # for each order; NaN where there is no test
    # Difference-in-Hansen and its degrees of freedom, for each instrument's variable and then the level
    # equation. NaN where the other instruments do not identify the model.
    subsets: np.ndarray
