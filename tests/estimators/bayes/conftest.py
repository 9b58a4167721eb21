import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import panelproof as pp
from panelproof.errors import PanelproofWarning
from support import need_extra


@pytest.fixture(scope="session", autouse=True)
def _extra():
    need_extra("bayes")


@pytest.fixture(scope="session")
def simulate():
    """A panel with the linear predictor 0.5 + 0.3 x + the effects asked for, and its unit effects."""

    def make(family, units=30, periods=6, sd=0.7, slope_sd=0.0, cor=0.0, year_sd=0.0, school_sd=0.0, seed=0):
        rng = np.random.default_rng(seed)
        unit, year = np.divmod(np.arange(units * periods), periods)
        x = rng.normal(size=len(unit)) + 0.5 * rng.normal(size=units)[unit]
        first, second = rng.normal(size=(2, units))
        slopes = slope_sd * (cor * first + np.sqrt(1 - cor**2) * second)
        linear = 0.5 + (0.3 + slopes[unit]) * x + sd * first[unit]
        # There are few years and schools, so their effects get exactly the mean and spread asked for.
        years, schools = rng.normal(size=periods)[year], rng.normal(size=units)[unit // 5]
        linear += sum(s * stats.zscore(values) for s, values in [(year_sd, years), (school_sd, schools)] if s)
        exposure, trials = rng.uniform(1, 3, len(unit)), rng.integers(1, 9, len(unit))
        chance, mean = 1 / (1 + np.exp(-linear)), exposure * np.exp(linear)
        y = {
            "gaussian": lambda: rng.normal(linear, 0.8),
            "bernoulli": lambda: rng.binomial(1, chance),
            "binomial": lambda: rng.binomial(trials, chance),
            "poisson": lambda: rng.poisson(mean),
            "negative_binomial": lambda: rng.negative_binomial(3, 3 / (3 + mean)),
        }[family]()
        columns = {"id": unit + 1, "year": 2000 + year, "school": unit // 5, "x": x, "y": y}
        return pd.DataFrame(columns | {"exposure": exposure, "trials": trials, "effect": sd * first[unit]})

    return make


@pytest.fixture(scope="session")
def short_run():
    """Too few draws to pass the diagnostics, for tests that are about something else."""

    def fit(formula, data, **options):
        with warnings.catch_warnings():
            pattern = "The chains disagree|The effective sample size|.* diverged"
            warnings.filterwarnings("ignore", pattern, PanelproofWarning)
            return pp.bayes(
                formula, data, **{"draws": 60, "tune": 40, "chains": 2, "seed": 1, "n_jobs": 1} | options
            )

    return fit
