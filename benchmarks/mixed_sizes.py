"""The default test of glmm beyond one random intercept. Usage: mixed_sizes.py [PANELS [DESIGNS [FAMILIES]]]

Prints how often, in percent, the 95% interval misses the true slope of x. Refused fits are not counted.
"""

import re
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import panelproof as pp


def series(rng, units, periods, correlation):
    root = np.linalg.cholesky(
        correlation ** np.abs(np.subtract.outer(np.arange(periods), np.arange(periods)))
    )
    return (rng.normal(size=(units, periods)) @ root.T).ravel()


def slopes(rng, units, periods, sd=1.0):
    unit, x = np.repeat(np.arange(units), periods), rng.normal(size=units * periods)
    effects = sd * (rng.normal(size=units)[unit] + 0.5 * rng.normal(size=units)[unit] * x)
    return "(x | id)", {"id": unit, "x": x}, effects


def crossed(rng, units, periods, level="row", sd=1.0):
    unit, year = np.divmod(np.arange(units * periods), periods)
    codes = {"row": np.arange(len(unit)), "id": unit, "year": year}[level]
    effects = sd * (rng.normal(size=units)[unit] + 0.5 * rng.normal(size=periods)[year])
    return (
        "(1 | id) + (1 | year)",
        {"id": unit, "year": year, "x": rng.normal(size=len(unit))[codes]},
        effects,
    )


def nested(rng, regions, level="row", each=5, periods=4, sd=1.0):
    unit = np.repeat(np.arange(regions * each), periods)
    codes = {"row": np.arange(len(unit)), "id": unit, "region": unit // each}[level]
    effects = sd * (rng.normal(size=regions * each)[unit] + 0.5 * rng.normal(size=regions)[unit // each])
    return (
        "(1 | region/id)",
        {"id": unit, "region": unit // each, "x": rng.normal(size=len(unit))[codes]},
        effects,
    )


def few(rng, units, correlation, periods=30):
    unit = np.repeat(np.arange(units), periods)
    effects = rng.normal(size=units)[unit] + 2 * correlation * series(rng, units, periods, correlation)
    return "(1 | id)", {"id": unit, "x": series(rng, units, periods, correlation)}, effects


DESIGNS = {
    "3 groups, serial correlation": partial(few, units=3, correlation=0.8),
    "5 groups, serial correlation": partial(few, units=5, correlation=0.8),
    **{f"Nested, x by {level}": partial(nested, regions=8, level=level) for level in ("row", "id", "region")},
    **{
        f"Crossed, x by {level}": partial(crossed, units=30, periods=8, level=level)
        for level in ("row", "id", "year")
    },
    "Random slope, 2,000 by 4": partial(slopes, units=2000, periods=4),
    "Crossed, 2,000 by 2": partial(crossed, units=2000, periods=2, sd=2),
}


def fit(rng, design, family, slope, **options):
    random, columns, effects = design(rng)
    linear = slope * columns["x"] + effects
    y = {
        "gaussian": rng.normal(linear),
        "poisson": rng.poisson(np.exp(linear)),
        "binomial": 1 * (linear + rng.logistic(size=len(linear)) > 0),
    }[family]
    frame = pd.DataFrame(columns | {"y": y})
    return pp.glmm(f"y ~ x + {random}", frame, family=family, engine="python", verify=False, **options)


def misses(design, family, slope, panels):
    rng = np.random.default_rng(0)
    for _ in range(panels):
        try:
            low, high = fit(rng, design, family, slope).conf_int().loc["x"]
        except pp.PanelproofError:
            continue
        yield low > slope or high < slope


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    panels, designs, families = [*sys.argv[1:], *["300", "", ""][len(sys.argv) - 1 :]]
    for name in filter(partial(re.search, designs), DESIGNS):
        # The approximation's bias is in proportion to the slope, so its designs need one.
        slope = 1 if "2,000" in name else 0
        for family in filter(partial(re.search, families), ("gaussian", "poisson", "binomial")):
            found = list(misses(DESIGNS[name], family, slope, int(panels)))
            print(f"{name}, {family}: {100 * np.mean(found):.1f} of {len(found)}", flush=True)
