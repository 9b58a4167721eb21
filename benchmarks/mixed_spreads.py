"""The standard deviations of a binary glmm, by default and by Laplace. Usage: mixed_spreads.py [PANELS]

Prints the means over simulated panels, and the median seconds of the Python engine and of the verified call.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import panelproof as pp
from mixed_sizes import nested, slopes


def rated(rng, units, raters, periods):
    unit = np.repeat(np.arange(units), periods)
    rater = rng.integers(raters, size=len(unit))
    effects = 1.5 * rng.normal(size=units)[unit] + rng.normal(size=raters)[rater]
    return "(1 | id) + (1 | rater)", {"id": unit, "rater": rater, "x": rng.normal(size=len(unit))}, effects


DESIGNS = {
    "Random slope, 2,000 by 4": (partial(slopes, units=2000, periods=4, sd=1.5), (1.5, 0.75)),
    "Nested, 200 by 5 by 3": (partial(nested, regions=200, periods=3, sd=1.5), (1.5, 0.75)),
    "Crossed, 1,000 by 3, 50 raters": (partial(rated, units=1000, raters=50, periods=3), (1.5, 1)),
    "Crossed, 600 by 4, 480 raters": (partial(rated, units=600, raters=480, periods=4), (1.5, 1)),
}


def timed_fit(design, seed, **options):
    rng = np.random.default_rng(seed)
    random, columns, effects = design(rng)
    frame = pd.DataFrame(columns | {"y": 1 * (columns["x"] + effects > rng.logistic(size=len(effects)))})
    began = time.perf_counter()
    fit = pp.glmm(f"y ~ x + {random}", frame, family="binomial", **options)
    return *fit.re_sd, time.perf_counter() - began


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 20)
    for name, (design, truth) in DESIGNS.items():
        print(f"{name}: truly {truth}")
        for nagq in (1, "auto"):
            found = np.array([timed_fit(design, s, nagq=nagq, engine="python", verify=False) for s in seeds])
            verified = np.median([timed_fit(design, s, nagq=nagq)[-1] for s in seeds[:3]])
            print(
                f"  nagq={nagq}: {found[:, :2].mean(axis=0).round(2)}, "
                f"{np.median(found[:, 2]):.2g} s and {verified:.2g} s",
                flush=True,
            )
