"""feglm and many fits at once, beside fixest and alpaca. Usage: bench_feglm.py [logit others many]"""

import os
import sys
import warnings

import numpy as np

import panelproof as pp
from harness import header, row, timed
from peer_r import time_in_r
from shapes import REGRESSORS, panel_frame

ALONE = {"engine": "python", "verify": False}
RIGHT = "x0 + x1 + x2 | id + year"
MANY = "c(y0, y1, y2, y3, y4) ~ csw(x0, x1, x2, x3, x4) | id + year"
THREADS = f"nthreads = {os.cpu_count()}"


def outcomes():
    frame, rng = panel_frame(20_000, 10, missing=0.1), np.random.default_rng(1)
    index = 0.3 * (frame.x0 - frame.x1 + frame.x2) + 0.5 * rng.normal(size=20_000)[frame.id]
    return frame[["id", "year", "x0", "x1", "x2"]].assign(
        binary=(index + rng.logistic(size=len(frame)) > 0).astype(float),
        cost=rng.gamma(2, np.exp(index) / 2),
        visits=rng.poisson(rng.gamma(2, np.exp(1 + index) / 2)).astype(float),
    )


def versus(shape, peer, theirs, frame, outcome, at_least=None, at_most=None, **options):
    first, seconds, table = timed(
        lambda: pp.feglm(f"{outcome} ~ {RIGHT}", pp.Panel(frame, "id", "year"), **options).tidy(), 3
    )
    np.testing.assert_allclose(table.estimate, theirs[1], rtol=1e-4)
    row(shape, peer, theirs[0], seconds, first, at_least=at_least, at_most=at_most)


def in_fixest(frame, call):
    return time_in_r(
        frame, "library(fixest)", f"coeftable({call}, cluster = ~id, {THREADS}))", "result[1:3, 1]", 2
    )


def logit():
    frame = outcomes()
    theirs = in_fixest(frame, f"feglm(binary ~ {RIGHT}, d, binomial()")
    versus("logit, Python engine", "fixest", theirs, frame, "binary", 2, bias_correction=False, **ALONE)
    versus(
        "logit, R engine, verified", "fixest", theirs, frame, "binary", at_most=1.25, bias_correction=False
    )
    call = f"summary(biasCorr(feglm(binary ~ {RIGHT}, d, binomial())), type = 'clustered', cluster = ~id)$cm"
    theirs = time_in_r(frame, "library(alpaca)", call, "result[, 1]", 1)
    versus("corrected logit, Python engine", "alpaca", theirs, frame, "binary", 5, **ALONE)


def others():
    frame = outcomes()
    for family, outcome, call in (
        ("probit", "binary", f"feglm(binary ~ {RIGHT}, d, binomial('probit')"),
        ("gamma", "cost", f"feglm(cost ~ {RIGHT}, d, Gamma('log')"),
        ("negative_binomial", "visits", f"fenegbin(visits ~ {RIGHT}, d"),
    ):
        options = {"family": family, "bias_correction": False, **ALONE}
        versus(f"{family}, Python engine", "fixest", in_fixest(frame, call), frame, outcome, 2, **options)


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
    for name in sys.argv[1:] or ["logit", "others", "many"]:
        globals()[name]()
