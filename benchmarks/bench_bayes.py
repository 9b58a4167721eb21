"""pp.bayes against Bambi: seconds for 1,000 effective draws of the worst parameter, unit effects included.

Each fit runs in a new process with empty compile caches, and its time runs from the data frame to
draws with diagnostics: compilation is in, and importing the libraries is out.
Both sides keep 4 chains of 1,000 draws, under their own default priors and tuning.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor

from harness import header, row

UNITS, PERIODS = 500, 10
SLOPES = {"x1": 0.3, "x2": -0.2, "x3": 0.1}
FORMULA = f"y ~ {' + '.join(SLOPES)} + (1 | id)"
NAMES = {"panelproof": ("(Intercept)", "sd((Intercept) | id)"), "Bambi": ("Intercept", "1|id_sigma")}
# The family, the units' standard deviation and the target. Bambi mixes worse the more the units differ.
SHAPES = {
    "Gaussian, ICC 0.5": ("gaussian", 1.0, 30),
    "Gaussian, ICC 0.9": ("gaussian", 3.0, 30),
    "Poisson": ("poisson", 0.7, 2),
}


def make_frame(family, sd):
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(UNITS), PERIODS)
    x = rng.normal(size=(len(unit), len(SLOPES))) + 0.5 * rng.normal(size=(UNITS, len(SLOPES)))[unit]
    linear = 0.5 + x @ list(SLOPES.values()) + rng.normal(size=UNITS)[unit] * sd
    y = rng.normal(linear) if family == "gaussian" else rng.poisson(np.exp(linear))
    return pd.DataFrame(x, columns=list(SLOPES)).assign(y=y, id=unit)


def measure(side, shape):
    family, sd, _ = SHAPES[shape]
    frame = make_frame(family, sd)
    arviz = import_module("arviz")
    import_module("pymc")
    library = import_module("bambi" if side == "Bambi" else "panelproof.estimators.bayes.api")
    start, before = time.perf_counter(), sum(os.times()[:4])
    if side == "Bambi":
        model = library.Model(FORMULA, frame, family=family)
        result = model.fit(chains=4, cores=min(4, os.cpu_count()), random_seed=1, progressbar=False)
    else:
        result = library.bayes(FORMULA, frame, family=family, seed=1)
    seconds = time.perf_counter() - start
    get_reusable_executor().shutdown()  # A process's CPU time is counted once it has ended.
    cpu = sum(os.times()[:4]) - before
    idata = result if side == "Bambi" else result.idata
    ess, draws = arviz.ess(idata), [idata.posterior[name] for name in (*SLOPES, *NAMES[side])]
    return {
        "seconds": seconds,
        "cpu": cpu,
        "ess": min(float(values.min()) for values in ess.data_vars.values()),
        "means": [float(values.mean()) for values in draws],
        "sds": [float(values.std()) for values in draws],
    }


def measure_cold(side, shape):
    with tempfile.TemporaryDirectory() as cache:
        empty = {
            "NUMBA_CACHE_DIR": cache,
            "PYTENSOR_FLAGS": f"base_compiledir={cache}",
            "PANELPROOF_QUIET": "1",
        }
        done = subprocess.run(
            [sys.executable, __file__, side, shape], env=os.environ | empty, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def main():
    header("Bayes: seconds for 1,000 effective draws of the worst parameter, compilation included")
    details = []
    for shape, (*_, target) in SHAPES.items():
        ours, theirs = measure_cold("panelproof", shape), measure_cold("Bambi", shape)
        # Four Monte Carlo errors of the side that mixes worse.
        error = 4 / np.sqrt(min(ours["ess"], theirs["ess"]))
        assert (np.abs(np.subtract(ours["means"], theirs["means"])) < error * np.array(ours["sds"])).all()
        np.testing.assert_allclose(ours["sds"], theirs["sds"], rtol=error)
        costs = [1000 * side["seconds"] / side["ess"] for side in (theirs, ours)]
        row(f"bayes: {shape}, {UNITS} x {PERIODS}", "Bambi", *costs, at_least=target)
        details += [
            f"- {shape}, {name}: {side['ess']:,.0f} effective draws in {side['seconds']:.1f} s "
            f"({side['cpu']:.1f} s of CPU), {side['ess'] / side['seconds']:.3g} a second"
            for name, side in (("panelproof", ours), ("Bambi", theirs))
        ]
    print("", *details, sep="\n")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
