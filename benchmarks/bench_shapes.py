"""The default call and the Python engine beside the plain R package, on random shapes.

Usage: bench_shapes.py [--seed 0] [--draws 20] [--each] [feols iv slopes fepois logit ...]

To add an estimator, add a line to CASES.
"""

import argparse
import os
import re
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import panelproof as pp
from harness import timed
from peer_r import time_in_r
from shapes import EFFECTS, draw_shape, simulate, with_id_type

ALONE = {"engine": "python", "verify": False}
DEFAULT_AT_MOST = 1.25
QUICKEST_PEER = 0.2  # seconds; the default call's target is for anything that takes R longer


class Case(NamedTuple):
    estimator: Callable
    formula: str  # with the shape's {right} and {effects}
    call: str  # in R, with {formula}, and {weights} where the estimator takes them
    rows: int  # about as many as take R half a second
    python_at_least: float
    effects: tuple[str, ...] = EFFECTS
    package: str = "fixest"
    answer: str = "result[, 1:2]"  # the estimates and then, if they are comparable, their standard errors
    tolerance: float = 1e-3  # in standard errors. It is the R package's default stopping rule that needs it


def fixest(function, *options):
    # By default fixest takes half of the cores. It gets all, as our engines do.
    arguments = ", ".join(["{formula}", "d", *options, "cluster = ~id", f"nthreads = {os.cpu_count()}"])
    return f"coeftable({function}({arguments}))"


def feglm(family):
    return partial(pp.feglm, family=family, bias_correction=False)


def on_effects(outcome):
    return outcome + " ~ {right} | {effects}"


FEOLS = fixest("feols", "{weights}")
TRENDS = ("id[year]", "id[year] + year", "id + year + job[z0]")
CASES = {
    "feols": Case(pp.feols, on_effects("y"), FEOLS, 600_000, 3),
    "iv": Case(pp.feols, on_effects("y") + " | price ~ z0 + z1", FEOLS, 400_000, 3),
    "slopes": Case(pp.feols, on_effects("y"), FEOLS, 400_000, 2, TRENDS),
    "fepois": Case(pp.fepois, on_effects("count"), fixest("fepois", "{weights}"), 200_000, 3),
    "logit": Case(
        feglm("logit"), on_effects("binary"), fixest("feglm", "binomial()", "{weights}"), 200_000, 2
    ),
    "probit": Case(
        feglm("probit"), on_effects("binary"), fixest("feglm", "binomial('probit')", "{weights}"), 150_000, 2
    ),
    "gamma": Case(
        feglm("gamma"), on_effects("cost"), fixest("feglm", "Gamma('log')", "{weights}"), 120_000, 2
    ),
    "negative_binomial": Case(
        feglm("negative_binomial"),
        on_effects("visits"),
        fixest("fenegbin"),
        50_000,
        2,
        answer="result[1:{k}, 1]",
    ),
}


class Draw(NamedTuple):
    shape: object
    peer: float  # seconds
    default: float  # over the peer's
    python: float  # the peer's over it


def draws_of(name, seed, count):
    """The same whichever other estimators are run."""
    rng, case = np.random.default_rng([seed, *name.encode()]), CASES[name]
    shapes = (draw_shape(rng, case.rows, case.effects) for _ in range(count))
    return [shape._replace(weighted=shape.weighted and "{weights}" in case.call) for shape in shapes]


def prepare(case, shape):
    """Our call, which takes further options, and what `time_in_r` needs for R's."""
    formula = case.formula.format(right=shape.right, effects=shape.effects)
    whole = simulate(shape)
    plain = whole.loc[:, whole.columns.isin(["id", "year", "w", *re.findall(r"\w+", formula)])]
    frame, recoding = with_id_type(plain, shape.id_type)
    weights = {"weights": "w"} if shape.weighted else {}

    def ours(**options):
        return case.estimator(formula, pp.Panel(frame, "id", "year"), **weights, **options)

    call = case.call.format(formula=formula, weights="weights = ~w" if weights else "weights = NULL")
    return ours, (plain, f"library({case.package}); {recoding}", call)


def measure(case, shape):
    ours, in_r = prepare(case, shape)
    tables, seconds = [], []
    for options in ({}, ALONE):

        def finished(options=options):
            fit = ours(**options)
            assert options or fit.verification.ok, f"{shape}: {fit.verification}"
            return fit.tidy()

        _, taken, table = timed(finished, 0)
        tables.append(table)
        seconds.append(taken)
    peer, expected = time_in_r(*in_r, case.answer.format(k=len(tables[0])), repeats=1)
    for table in tables:
        found, errors = np.r_[table.estimate, table.std_error], np.tile(table.std_error, 2)
        gaps = np.abs(found[: len(expected)] - expected) / errors[: len(expected)]
        assert gaps.max() < case.tolerance, f"{shape}: {gaps.max():.2g} standard errors from {case.package}"
    return Draw(shape, peer, seconds[0] / peer, peer / seconds[1])


def report(name, draws):
    case, peers = CASES[name], [draw.peer for draw in draws]
    defaults = [draw.default for draw in draws if draw.peer > QUICKEST_PEER] or [np.nan]
    pythons = [draw.python for draw in draws]
    cells = [
        name,
        f"{case.package}, {min(peers):.2g} to {max(peers):.2g} s",
        f"{statistics.median(defaults):.2f}x its time",
        f"{max(defaults):.2f}x",
        f"{sum(ratio <= DEFAULT_AT_MOST for ratio in defaults)} of {len(defaults)}",
        f"{statistics.median(pythons):.1f}x faster",
        f"{min(pythons):.1f}x",
        f"{sum(ratio >= case.python_at_least for ratio in pythons)} of {len(pythons)} at {case.python_at_least}x",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("estimators", nargs="*", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--each", action="store_true", help="also print every draw")
    asked = parser.parse_args()
    if unknown := set(asked.estimators) - set(CASES):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(CASES)}")
    print(f"\n## {asked.draws} random shapes each, from seed {asked.seed}\n")
    print(
        f"| Estimator | Peer | Default call, median | Worst | Within {DEFAULT_AT_MOST}x "
        "| Python engine, median | Worst | On target |\n" + "|---" * 8 + "|"
    )
    for name in asked.estimators or CASES:
        shapes, draws = draws_of(name, asked.seed, asked.draws), []
        # R starts, and loads its packages, outside the clock.
        prepare(CASES[name], shapes[0])[0]().tidy()
        for shape in shapes:
            draws.append(measure(CASES[name], shape))
            if asked.each:
                print("  {}: R {:.2f} s, default {:.2f}x its time, Python {:.1f}x faster".format(*draws[-1]))
        report(name, draws)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    main()
