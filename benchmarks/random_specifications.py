"""Seeded random specifications. Usage: random_specifications.py [COUNT] [FIRST_SEED] [--plain]

By default, linear and Poisson ones go through both engines. With --plain, those of the other estimators are
compared with the R packages called plainly, in one R process.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import panelproof as pp
from plain_calls import R_HELPERS, SEEDS_A_PANEL, Case, draw, simulate
from support.direct_r import run_r
from support.random_specs import outcome

VERIFIED_EVERY = 5  # the others run on the Python engine alone


def through_both_engines(seeds: range) -> bool:
    tally = Counter()
    for seed in seeds:
        try:
            found = outcome(seed)
        except Exception as error:
            found = repr(error)
        if found not in ("verified", "refused"):
            print(f"seed {seed}: {found}", flush=True)
            found = "unexplained"
        tally[found] += 1
    print(dict(tally))
    return not tally["unexplained"]


def answers_of_r(cases: dict[int, Case]) -> dict:
    """By seed, a matrix of estimates and errors, or the message with which R stopped."""
    frames, lines = {}, [R_HELPERS]
    for seed, case in cases.items():
        name = f"{case.shape}{seed // SEEDS_A_PANEL}"
        frames[name] = simulate(seed // SEEDS_A_PANEL, case.shape)
        stopped = 'function(e) gsub("\\\\s+", " ", conditionMessage(e))'
        lines.append(
            f'd <- {name}; emit("{seed}", tryCatch(suppressMessages({case.in_r}), error = {stopped}))'
        )
    return {int(seed): found for seed, found in run_r("\n".join(lines), **frames).items()}


def judge(seed: int, case: Case, theirs: np.ndarray | list[str]) -> tuple[str, str]:
    panel = pp.Panel(simulate(seed // SEEDS_A_PANEL, case.shape), "id", "year")
    is_verified = seed % VERIFIED_EVERY == 0
    try:
        fit = case.ours(panel, **({} if is_verified else {"engine": "python", "verify": False}))
    except pp.errors.PanelproofError as error:
        return ("both refuse", "") if isinstance(theirs, list) else ("we refuse", str(error))
    for one in fit.values() if hasattr(fit, "errors") else [fit]:
        if is_verified and not one.verification.ok:
            return "differ", str(one.verification)
    if isinstance(theirs, list):
        return "R stops", theirs[0]
    ours = case.table(fit)
    if ours.shape != theirs.shape:
        return "differ", f"{len(ours)} estimates, and {len(theirs)} in R"
    ours, theirs = (table[np.argsort(table[:, 0])] for table in (ours, theirs))
    gaps = (np.abs(ours - theirs) / theirs[:, 1:]).max(axis=0)
    if not (gaps < case.tolerance).all():
        return "differ", f"estimates by {gaps[0]:.2g} of an error, and errors by {gaps[1]:.2g}"
    return "agree", ""


def against_plain_r(seeds: range) -> bool:
    warnings.simplefilter("ignore")
    drawn = {seed: draw(seed) for seed in seeds}
    answers = answers_of_r({seed: case for seed, (_, case) in drawn.items()})
    verdicts = []
    for seed, (kind, case) in drawn.items():
        verdict, why = judge(seed, case, answers[seed])
        verdicts.append(verdict)
        if why:
            print(f"seed {seed}, {kind}, {case.shape}: {verdict}: {why}\n    {case.in_r}", flush=True)
    kinds = [kind for kind, _ in drawn.values()]
    print(pd.crosstab(pd.Series(kinds, name="kind"), pd.Series(verdicts, name="verdict"), margins=True))
    return "differ" not in verdicts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=2000)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--plain", action="store_true")
    asked = parser.parse_args()
    run = against_plain_r if asked.plain else through_both_engines
    sys.exit(not run(range(asked.first, asked.first + asked.count)))
