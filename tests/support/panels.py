"""Simulated panels."""

import numpy as np
import pandas as pd

import panelproof as pp

ENGINES = ["r", "python"]


def simulate(units=14, periods=7, seed=0, missing=0.15):
    """Unbalanced, with effects, clustered errors, weights, a factor, an instrument and a count."""
    rng = np.random.default_rng(seed)
    n = units * periods
    unit, period = np.repeat(np.arange(units), periods), np.tile(np.arange(periods), units)
    effect, shock, instrument = rng.normal(size=units)[unit], rng.normal(size=n), rng.normal(size=n)
    frame = pd.DataFrame(
        {
            "id": unit + 1,
            "year": 2001 + period,
            "region": np.array(["east", "North", "south", "West"])[unit % 4],
            "g": rng.choice(["a", "b", "c"], n),
            "x": effect + rng.normal(size=n),
            "z": rng.normal(size=n) + 0.2 * period,
            "size": rng.lognormal(size=n),
            "flag": rng.random(n) < 0.4,
            "w": rng.uniform(0.5, 3, n),
            "inst": instrument,
            "inst2": rng.normal(size=n),
            "endog": instrument + 0.6 * shock + rng.normal(size=n),
        }
    )
    frame["y"] = 0.5 * frame.x - 0.3 * frame.z + effect + shock * (1 + 0.5 * np.abs(frame.x))
    frame["count"] = rng.poisson(np.exp(1 + 0.3 * frame.x - 0.2 * frame.z))
    return frame[rng.random(n) >= missing].reset_index(drop=True)


def as_panel(frame):
    return pp.Panel(frame, unit="id", time="year")


def dummies(frame, *columns):
    return np.hstack([pd.get_dummies(frame[column], dtype=float).to_numpy() for column in columns])


def growing(units=40, periods=14, seed=0):
    """Units of very different sizes, each with a growth rate of its own."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(0.03, 0.03, (units, 1)) + rng.normal(0, 0.01, (units, periods))
    data = pd.MultiIndex.from_product([range(units), range(periods)], names=["id", "t"]).to_frame(index=False)
    y = np.exp(rng.normal(5, 2, (units, 1)) + steps.cumsum(axis=1))
    return data.assign(y=y.ravel(), x=rng.normal(size=len(data)))
