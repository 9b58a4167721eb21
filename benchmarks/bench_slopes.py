"""Varying slopes beside fixest. Usage: bench_slopes.py"""

import os

import numpy as np

import panelproof as pp
from harness import header, row, timed
from peer_r import time_in_r
from shapes import RIGHT, panel_frame

TRENDS = f"y ~ {RIGHT} | id[year] + year"


def main():
    header("Varying slopes")
    frame = panel_frame(50_000, 10, missing=0.2).drop(columns="count")
    call = f"coeftable(feols({TRENDS}, d, cluster = ~id, nthreads = {os.cpu_count()}))"
    theirs, expected = time_in_r(frame, "library(fixest)", call, "result[, 1:2]", 3)
    for shape, options, repeats, target in (
        ("unit trends, Python engine", {"engine": "python", "verify": False}, 5, {"at_least": 2}),
        ("unit trends, R engine, verified", {}, 1, {"at_most": 1.25}),
    ):
        first, ours, table = timed(
            lambda options=options: pp.feols(TRENDS, pp.Panel(frame, "id", "year"), **options).tidy(), repeats
        )
        np.testing.assert_allclose(np.r_[table.estimate, table.std_error], expected, rtol=1e-5)
        row(shape, "fixest", theirs, ours, first, **target)


if __name__ == "__main__":
    main()
