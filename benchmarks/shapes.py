"""The simulated data that the benchmarks share: a seeded generator of shapes, and two fixed designs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

REGRESSORS = [f"x{j}" for j in range(10)]
RIGHT = " + ".join(REGRESSORS)

EFFECTS = ("id", "id + year", "id + region^year + job", "id + year + job + shift")
ID_TYPES = ("integer", "long integer", "text", "category")


class Shape(NamedTuple):
    units: int
    periods: int
    missing: float  # the share of the grid's rows that are absent
    incomplete: float  # the share of the others that lack the outcome
    effects: str
    jobs: int
    mobility: float  # the chance of a new job in each period
    regressors: int
    factor_levels: int  # of the regressor `kind`, or 0 for none
    weighted: bool
    id_type: str
    shuffled: bool
    seed: int

    @property
    def numeric(self):
        return REGRESSORS[: self.regressors]

    @property
    def right(self):
        return " + ".join(self.numeric + (["factor(kind)"] if self.factor_levels else []))

    def __str__(self):
        parts = [
            f"{self.units:,} x {self.periods} less {self.missing:.0%}",
            f"{self.regressors} regressors",
            self.factor_levels and f"a factor of {self.factor_levels}",
            self.effects,
            self.incomplete and "missing values",
            self.weighted and "weights",
            f"{self.id_type} ids",
            self.shuffled and "shuffled",
        ]
        return ", ".join(filter(None, parts))


def draw_shape(rng, rows, effects=EFFECTS):
    """A panel of between 0.7 and 1.4 times `rows`, with one of these sets of effects."""
    periods, missing = int(rng.integers(6, 25)), rng.choice([0, rng.uniform(0.05, 0.35)], p=[0.2, 0.8])
    return Shape(
        units=int(rows * 2 ** rng.uniform(-0.5, 0.5) / periods / (1 - missing)),
        periods=periods,
        missing=missing,
        incomplete=rng.choice([0, 0, 0.03]),
        effects=str(rng.choice(effects)),
        jobs=int(rng.integers(50, 600)),
        mobility=rng.choice([0.2, 0.5, 1]),
        regressors=int(rng.integers(2, 9)),
        factor_levels=int(rng.choice([0, 0, 3, 6])),
        weighted=rng.random() < 0.3,
        id_type=str(rng.choice(ID_TYPES)),
        shuffled=rng.random() < 0.3,
        seed=int(rng.integers(2**31)),
    )


def simulate(shape):
    """Its frame, with integer ids. `z0` and `z1` are instruments for `price`, and each family has an outcome."""
    rng, grid = np.random.default_rng(shape.seed), (shape.units, shape.periods)
    unit, period = np.indices(grid).reshape(2, -1)
    n = len(unit)
    moves = (rng.random(n) < shape.mobility) | (period == 0)
    frame = pd.DataFrame(
        {
            "id": unit,
            "year": 2000 + period,
            "region": rng.integers(20, size=shape.units)[unit],
            "job": rng.integers(shape.jobs, size=n + 1)[moves.cumsum()],
            "shift": rng.integers(8, size=n),
            "kind": rng.integers(max(shape.factor_levels, 1), size=n),
            "w": rng.uniform(0.2, 3, n),
        }
    )
    effect = rng.normal(size=shape.units)[unit] + 0.5 * rng.normal(size=shape.periods)[period]
    if "job" in shape.effects:
        effect += 0.5 * rng.normal(size=shape.jobs)[frame.job]
    index = 0.5 * effect + 0.05 * frame.kind
    for name in shape.numeric:
        values = 0.5 * effect + rng.normal(size=n)
        index += 0.08 * values
        # Real columns come in all units, and seldom about zero.
        frame[name] = (values + rng.choice([0, 3])) * rng.choice([1, 1, 0.01, 1000])
    error, z0, z1 = rng.normal(size=(3, n))
    frame = frame.assign(z0=z0, z1=z1, price=0.5 * (z0 + z1 + error + effect) + rng.normal(size=n))
    outcomes = {
        "y": index + error,
        "count": rng.poisson(np.exp(0.5 + index)),
        "binary": index + rng.logistic(size=n) > 0,
        "cost": rng.gamma(2, np.exp(index) / 2),
        "visits": rng.poisson(rng.gamma(2, np.exp(1 + index) / 2)),
    }
    lacks = rng.random(n) < shape.incomplete
    frame = frame.assign(**{name: np.where(lacks, np.nan, values) for name, values in outcomes.items()})
    rows = np.flatnonzero(rng.random(n) >= shape.missing)
    return frame.take(rng.permutation(rows) if shape.shuffled else rows).reset_index(drop=True)


def _standardised(frame, shape):
    """On columns in very different units, glmer does not converge and pgmm discards instruments."""
    return frame.assign(
        **{name: (frame[name] - frame[name].mean()) / frame[name].std() for name in shape.numeric}
    )


def with_random_effects(frame, shape):
    """`growth` has a random slope of `time`."""
    rng, time = np.random.default_rng([shape.seed, 1]), (frame.year - 2000) / shape.periods
    return _standardised(frame, shape).assign(
        time=time,
        growth=frame.y + time * (0.5 + rng.normal(size=shape.units)[frame.id]),
    )


def with_dynamics(frame, shape):
    """`y` carries over half of its last value."""
    wide = frame.pivot(index="id", columns="year", values="y").fillna(0)
    carried = signal.lfilter([1], [1, -0.5], wide)[wide.index.get_indexer(frame.id), frame.year - 2000]
    return _standardised(frame, shape).assign(y=np.where(frame.y.isna(), np.nan, carried))


def with_cohorts(frame, shape):
    """`cohort` is the first year of treatment, and 0 for the three units in ten that have none."""
    rng = np.random.default_rng([shape.seed, 1])
    onsets = rng.choice(np.arange(2002, 2000 + shape.periods), size=rng.integers(2, 7))
    cohort = np.where(rng.random(shape.units) < 0.3, 0, rng.choice(onsets, shape.units))[frame.id]
    return frame.assign(cohort=cohort, y=frame.y + 0.3 * ((cohort > 0) & (frame.year >= cohort)))


def with_id_type(frame, id_type):
    """The frame with such ids, and the R code that gives them to its copy there, `d`."""
    if id_type == "integer":
        return frame, ""
    if id_type == "long integer":
        return frame.assign(id=10**11 + 7919 * frame.id), "d$id <- 1e11 + 7919 * d$id"
    labels = pd.Index([f"u{unit}" for unit in range(frame.id.max() + 1)])
    if id_type == "text":
        return frame.assign(id=labels[frame.id]), "d$id <- paste0('u', d$id)"
    return frame.assign(id=pd.Categorical.from_codes(frame.id, labels)), "d$id <- factor(d$id)"


def panel_frame(units, periods, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    unit, period = np.repeat(np.arange(units), periods), np.tile(np.arange(periods), units)
    effect = rng.normal(size=units)[unit] + rng.normal(size=periods)[period]
    columns = {name: 0.5 * effect + rng.normal(size=len(unit)) for name in REGRESSORS}
    signal = 0.05 * sum(columns.values()) + effect
    frame = pd.DataFrame(
        {"id": unit, "year": 2000 + period, **columns, "y": signal + rng.normal(size=len(unit))}
    )
    frame["count"] = rng.poisson(np.exp(0.5 + 0.4 * signal)).astype(float)
    return frame[rng.random(len(frame)) >= missing].reset_index(drop=True)


def worker_firm_frame(workers=100_000, periods=10, firms=10_000, seed=0):
    """One worker in twenty moves each year, to a firm nearby: a sparse, poorly connected graph."""
    frame = panel_frame(workers, periods, seed=seed)
    rng = np.random.default_rng(seed + 1)
    moves = (rng.random((workers, periods)) < 0.05) * rng.integers(-50, 51, (workers, periods))
    frame["firm"] = ((rng.integers(firms, size=workers)[:, None] + moves.cumsum(axis=1)) % firms).ravel()
    frame["job_year"] = rng.integers(500, size=workers)[frame.id] * periods + frame.year - 2000
    premium = rng.normal(size=firms)[frame.firm]
    return frame.assign(y=frame.y + premium, x0=frame.x0 + premium)
