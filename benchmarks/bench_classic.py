"""Random effects and dynamic GMM against plm, polars-reg and pydynpd.

polars-reg is used if it can be imported. pydynpd needs NumPy 1, so PANELPROOF_PYDYNPD_PYTHON names the Python of an
environment that has it. The optional argument scales the number of units: 1 is the full size, and takes minutes.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

import panelproof as pp
from harness import header, row, timed
from peer_r import time_in_r

PYTHON = {"engine": "python", "verify": False}
REGRESSORS = [f"x{at}" for at in range(5)]
PYDYNPD = """
import contextlib, io, sys, time, pandas as pd
from pydynpd import regression
frame, start = pd.read_csv(sys.argv[1]), time.perf_counter()
with contextlib.redirect_stdout(io.StringIO()):
    regression.abond("y L1.y x | gmm(y, 2:.) gmm(x, 2:.)" + sys.argv[2], frame, ["id", "year"])
print(time.perf_counter() - start)
"""


def keys(units):
    return {"id": np.repeat(np.arange(units), 10), "year": np.tile(np.arange(10), units)}


def static_frame(units, rng):
    frame = pd.DataFrame(keys(units) | {name: rng.normal(size=10 * units) for name in REGRESSORS})
    frame["y"] = (
        frame[REGRESSORS].sum(axis=1) + np.repeat(rng.normal(size=units), 10) + rng.normal(size=len(frame))
    )
    return frame[rng.random(len(frame)) > 0.1].reset_index(drop=True)


def dynamic_frame(units, rng):
    x, y = rng.normal(size=(2, units, 30)) + rng.normal(size=(units, 1))
    for period in range(1, 30):
        x[:, period] += 0.5 * x[:, period - 1]
        y[:, period] += 0.5 * y[:, period - 1] + x[:, period]
    return pd.DataFrame(keys(units) | {"x": x[:, 20:].ravel(), "y": y[:, 20:].ravel()})


def against_plm(shape, frame, call, ours, at_least):
    """Returns the Python engine's seconds."""
    first, seconds, fit = timed(partial(ours, **PYTHON), repeats=3)
    theirs, coef = time_in_r(frame, "library(plm)", call, "coef(result)[2]", repeats=0)
    assert np.isclose(fit.coef.iloc[1], coef[0], rtol=1e-6)
    row(f"{shape}, Python engine", "plm", theirs, seconds, first, at_least=at_least)
    row(f"{shape}, default call", "plm", theirs, timed(ours, repeats=0)[0], at_most=1.25)
    return seconds


def random_effects(units, rng):
    frame, formula = static_frame(units, rng), f"y ~ {' + '.join(REGRESSORS)}"
    ours = partial(pp.random_effects, formula, pp.Panel(frame, "id", "year"))
    call = f'plm({formula}, d, index = c("id", "year"), model = "random")'
    shape = f"random effects, {units:,} x 10"
    seconds = against_plm(shape, frame, call, ours, None)
    if find_spec("polars_reg"):
        import polars
        import polars_reg

        peer = partial(polars_reg.panel_re, formula, polars.from_pandas(frame), "id", "year", cluster="id")
        row(f"{shape}, Python engine", "polars-reg", timed(peer, repeats=3)[1], seconds, at_least=2)


def gmm(frame, system):
    # Without time effects, plm's system GMM has no constant.
    options = {"instruments": "l(y, 2:99) + l(x, 2:99)", "system": system, "time_effects": system}
    ours = partial(pp.gmm, "y ~ l(y) + x", pp.Panel(frame, "id", "year"), **options)
    model = 'transformation = "ld"' if system else 'effect = "individual"'
    call = (
        '{ fit <- pgmm(y ~ lag(y, 1) + x | lag(y, 2:99) + lag(x, 2:99), d, index = c("id", "year"), '
        f'model = "twosteps", {model}); summary(fit); fit }}'
    )
    shape = f"{'system' if system else 'difference'} GMM with tests, {len(frame) // 10:,} x 10"
    seconds = against_plm(shape, frame, call, ours, 60)
    if python := os.environ.get("PANELPROOF_PYDYNPD_PYTHON"):
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            frame.to_csv(file.name, index=False)
            command = [python, "-c", PYDYNPD, file.name, " | timedumm" if system else " | nolevel"]
            theirs = float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        row(f"{shape}, Python engine", "pydynpd", theirs, seconds, at_least=20)


if __name__ == "__main__":
    scale, rng = float(sys.argv[1]) if len(sys.argv) > 1 else 0.5, np.random.default_rng(0)
    pp.random_effects("y ~ x0", pp.Panel(static_frame(50, rng), "id", "year"))  # starts R, and loads plm
    header("Random effects and dynamic GMM")
    random_effects(int(100_000 * scale), rng)
    dynamic = dynamic_frame(int(10_000 * scale), rng)
    gmm(dynamic, system=False)
    gmm(dynamic, system=True)
