"""feols and fepois beside fixest and pyfixest. Usage: bench_linear.py [small large graph poisson scaling]"""

import os
import sys
import tracemalloc
import warnings

import numpy as np
import pyfixest as pf

import panelproof as pp
from harness import header, row, timed
from peer_r import time_in_r
from shapes import RIGHT, panel_frame, worker_firm_frame

TWO_WAY = f"y ~ {RIGHT} | id + year"
ALONE = {"engine": "python", "verify": False}


def ours(frame, formula=TWO_WAY, estimator=pp.feols, repeats=5, **options):
    """From the data frame to the table of results."""
    first, seconds, table = timed(
        lambda: estimator(formula, pp.Panel(frame, "id", "year"), **options).tidy(), repeats
    )
    return first, seconds, np.r_[table.estimate, table.std_error]


def pyfixest(frame, formula=TWO_WAY, estimator=pf.feols, repeats=3, **options):
    _, seconds, table = timed(
        lambda: estimator(formula, frame, vcov={"CRV1": "id"}, **options).tidy(), repeats
    )
    return seconds, np.r_[table["Estimate"], table["Std. Error"]]


def fixest(frame, formula=TWO_WAY, repeats=5):
    call = f"coeftable(feols({formula}, d, cluster = ~id, nthreads = {os.cpu_count()}))"
    return time_in_r(frame, "library(fixest)", call, "result[, 1:2]", repeats)


def versus(shape, peer, theirs, own, rtol=1e-6, **target):
    (coef, se), (their_coef, their_se) = np.split(own[2], 2), np.split(theirs[1], 2)
    # pyfixest 0.60 counts K differently from one process to the next, which scales all its errors alike.
    factor = np.clip(np.median(se / their_se), 0.97, 1.03) if peer == "pyfixest" else 1
    np.testing.assert_allclose(np.r_[coef, se], np.r_[their_coef, factor * their_se], rtol=rtol)
    row(shape, peer, theirs[0], own[1], own[0], **target)


def small():
    frame = panel_frame(25, 23)
    own = ours(frame, repeats=50, **ALONE)
    versus("fe-small, Python engine", "pyfixest", pyfixest(frame, repeats=50), own, at_least=2)
    in_r = fixest(frame, repeats=50)
    versus("fe-small, Python engine", "fixest", in_r, own)
    versus("fe-small, R engine, verified", "fixest", in_r, ours(frame, repeats=50))


def large():
    frame = panel_frame(200_000, 10, missing=0.2).drop(columns="count")
    own, in_r = ours(frame, **ALONE), fixest(frame)
    versus("fe-large, Python engine", "fixest", in_r, own, at_least=3)
    versus("fe-large, Python engine", "pyfixest", pyfixest(frame), own, at_least=3)
    versus("fe-large, R engine, verified", "fixest", in_r, ours(frame), at_most=1.25)
    for kind in ("CR2", "CR3"):
        first, seconds, _ = ours(frame, vcov=kind, **ALONE)
        row(f"fe-large, {kind}", "our CR1", own[1], seconds, first, at_most=3)
    row(
        "fe-large, peak memory",
        "input columns",
        frame.memory_usage().sum() / 1e6,
        peak(frame),
        at_most=3,
        unit="MB",
    )


def peak(frame):
    tracemalloc.start()
    pp.feols(TWO_WAY, pp.Panel(frame, "id", "year"), **ALONE)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most / 1e6


def graph():
    frame, formula = worker_firm_frame(), "y ~ x0 + x1 + x2 | id + firm + job_year"
    own = ours(frame, formula, repeats=3, **ALONE)
    # pyfixest's default demeaner gives up on this graph.
    theirs = pyfixest(frame, formula, repeats=1, demeaner=pf.LsmrDemeaner())
    versus("worker-firm, Python engine", "pyfixest", theirs, own, rtol=1e-4, at_least=1)


def poisson():
    frame, formula = panel_frame(100_000, 10), f"count ~ {RIGHT} | id + year"
    own = ours(frame, formula, pp.fepois, repeats=3, **ALONE)
    versus(
        "fepois, a million rows",
        "pyfixest",
        pyfixest(frame, formula, pf.fepois, 1),
        own,
        rtol=1e-4,
        at_least=2,
    )


def scaling():
    """Ten times the rows should cost about ten times as much."""
    frames = [panel_frame(units, 12, missing=0.1, seed=1) for units in (70_000, 700_000)]
    row(
        "7.6 million rows",
        "a tenth of them",
        *(ours(frame, repeats=2, **ALONE)[1] for frame in frames),
        at_most=15,
    )
    row("7.6 million rows, memory", "a tenth of them", *map(peak, frames), at_most=11, unit="MB")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="pyfixest")
    header("Linear and Poisson models")
    for part in sys.argv[1:] or ["small", "large", "graph", "poisson", "scaling"]:
        {each.__name__: each for each in (small, large, graph, poisson, scaling)}[part]()
