"""The corrected logit beside alpaca, and many fits at once beside fixest. Usage: bench_feglm.py [logit many]"""

import os
import sys
import warnings

import numpy as np

import panelproof as pp
from harness import header, row, timed
from peer_r import time_in_r
from shapes import REGRESSORS, panel_frame

ALONE = {"engine": "python", "verify": False}
LOGIT = "binary ~ x0 + x1 + x2 | id + year"
MANY = "c(y0, y1, y2, y3, y4) ~ csw(x0, x1, x2, x3, x4) | id + year"
THREADS = f"nthreads = {os.cpu_count()}"


def logit():
    frame, rng = panel_frame(20_000, 10, missing=0.1), np.random.default_rng(1)
    index = 0.3 * (frame.x0 - frame.x1 + frame.x2) + 0.5 * rng.normal(size=20_000)[frame.id]
    frame = frame[["id", "year", *REGRESSORS[:3]]].assign(
        binary=(index + rng.logistic(size=len(frame)) > 0) * 1.0
    )
    call = f"summary(biasCorr(feglm({LOGIT}, d, binomial())), type = 'clustered', cluster = ~id)$cm"
    theirs, expected = time_in_r(frame, "library(alpaca)", call, "result[, 1]", 1)
    first, seconds, table = timed(lambda: pp.feglm(LOGIT, pp.Panel(frame, "id", "year"), **ALONE).tidy(), 3)
    np.testing.assert_allclose(table.estimate, expected, rtol=1e-4)
    row("corrected logit, Python engine", "alpaca", theirs, seconds, first, at_least=5)


def many_outcomes():
    frame, rng = panel_frame(100_000, 10, missing=0.1), np.random.default_rng(1)
    outcomes = {f"y{j}": frame.y + rng.normal(size=len(frame)) for j in range(5)}
    return frame[["id", "year", *REGRESSORS[:5]]].assign(**outcomes)


def many():
    frame = many_outcomes()
    call = f"lapply(as.list(feols({MANY}, d, cluster = ~id, {THREADS})), coeftable)"
    theirs = time_in_r(frame, "library(fixest)", call, "sort(unlist(lapply(result, `[`, , 2)))", 1)
    first, seconds, table = timed(lambda: pp.feols(MANY, pp.Panel(frame, "id", "year"), **ALONE).tidy(), 3)
    np.testing.assert_allclose(np.sort(table.std_error), theirs[1], rtol=1e-6)
    row("many, Python engine", "fixest", theirs[0], seconds, first, at_least=10)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    header("feglm")
    for name in sys.argv[1:] or ["logit", "many"]:
        globals()[name]()
