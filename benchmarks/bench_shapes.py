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
from peer_r import Peer
from shapes import (
    EFFECTS,
    draw_shape,
    simulate,
    with_cohorts,
    with_dynamics,
    with_id_type,
    with_random_effects,
)

ALONE = {"engine": "python", "verify": False}
QUICKEST_PEER = 0.2  # seconds; the default call's target is for anything that takes R longer


class Case(NamedTuple):
    estimator: Callable
    formula: str  # with the shape's {right} and {effects}
    call: str  # in R, with {formula} or {right}, and {weights} where the estimator takes them
    rows: int  # about as many as take R half a second
    python_at_least: float
    effects: tuple[str, ...] = EFFECTS
    package: str = "fixest"
    answer: str = "result[, 1:2]"  # the estimates and then, if they are comparable, their standard errors
    tolerance: float = 1e-3  # in standard errors. It is the R package's default stopping rule that needs it
    default_at_most: float = 1.25
    adapt: Callable = lambda frame, shape: frame
    fixed: tuple[tuple[str, object], ...] = ()  # the features of a shape that the peer cannot vary


def fixest(function, *options):
    # By default fixest takes half of the cores. It gets all, as our engines do.
    arguments = ", ".join(["{formula}", "d", *options, "cluster = ~id", f"nthreads = {os.cpu_count()}"])
    return f"coeftable({function}({arguments}))"


def feglm(family):
    return partial(pp.feglm, family=family, bias_correction=False)


def on_effects(outcome):
    return outcome + " ~ {right} | {effects}"


def scoring(family, outcome, in_r, rows):
    """fixest's scoring steps stop early under these links, so its answer comes from a second, untimed fit."""
    call = partial(fixest, "feglm", in_r, "{weights}")
    answer = call("glm.tol = 1e-11", "glm.iter = 100") + "[, 1:2]"
    return Case(feglm(family), on_effects(outcome), call(), rows, 2, answer=answer)


def lme4(estimator, formula, call, rows, python_at_least, effects="id", **more):
    # Only the estimates are compared, since our default errors are clustered where the data call for that.
    answer = "coef(result)[, 1]"
    options = {"tolerance": 0.02, "adapt": with_random_effects} | more
    return Case(
        estimator, formula, f"summary({call})", rows, python_at_least, (effects,), "lme4", answer, **options
    )


# geeglm takes each run of equal numbers as a cluster.
GEEGLM = """{{
  sorted <- na.omit(d[order(d$id), ])
  coef(summary(geeglm({formula}, poisson, sorted, id = match(id, id), corstr = "exchangeable")))
}}"""
PLM = """{{
  fit <- plm({formula}, d, index = c("id", "year"), model = "random")
  cbind(coef(fit), sqrt(diag(vcovHC(fit, type = "sss"))))
}}"""
PGMM = """coef(summary(pgmm(
  y ~ lag(y, 1) + {right} | lag(y, 2:4), d, index = c("id", "year"), model = "twosteps"
)))"""
ATT_GT = """aggte(type = "simple", att_gt(
  "y", "year", "id", "cohort", data = if (is.numeric(d$id)) d else transform(d, id = match(id, id)),
  control_group = "notyettreated", base_period = "universal", bstrap = FALSE, cband = FALSE
))"""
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
    "probit": scoring("probit", "binary", "binomial('probit')", 150_000),
    "gamma": scoring("gamma", "cost", "Gamma('log')", 120_000),
    "negative_binomial": Case(
        feglm("negative_binomial"),
        on_effects("visits"),
        fixest("fenegbin"),
        50_000,
        2,
        answer="result[1:{k}, 1]",
    ),
    "gee": Case(
        partial(pp.gee, family="poisson", corstr="exchangeable"),
        "count ~ {right}",
        GEEGLM,
        15_000,
        15,
        ("id",),
        "geepack",
        "unlist(result[, 1:2])",
        0.01,
    ),
    "random_slope": lme4(pp.glmm, "growth ~ {right} + time + (time | id)", "lmer({formula}, d)", 40_000, 20),
    "crossed": lme4(
        pp.glmm, "y ~ {right} + (1 | id) + (1 | job)", "lmer({formula}, d)", 20_000, 3, "id + job"
    ),
    # glmer gets as many quadrature points as our default took, since the answers would differ otherwise.
    "glmm": lme4(
        partial(pp.glmm, family="poisson"),
        "count ~ {right} + (1 | id)",
        "glmer({formula}, d, poisson, nAGQ = {nagq})",
        3_000,
        20,
        default_at_most=0.1,
    ),
    "random_effects": Case(pp.random_effects, "y ~ {right}", PLM, 50_000, 10, ("id",), "plm", "result[, 1]"),
    "gmm": Case(
        partial(pp.gmm, instruments="l(y, 2:4)"),
        "y ~ l(y) + {right}",
        PGMM,
        6_000,
        20,
        ("id",),
        "plm",
        adapt=with_dynamics,
        fixed=(("factor_levels", 0),),
    ),
    # Where rows are missing, att_gt computes another estimator.
    "did": Case(
        partial(pp.did, cohort="cohort"),
        "y ~ 1",
        ATT_GT,
        120_000,
        10,
        ("id + year",),
        "did",
        "result$overall.att",
        adapt=with_cohorts,
        fixed=(("missing", 0), ("incomplete", 0), ("regressors", 0), ("factor_levels", 0)),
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
    shapes = (draw_shape(rng, case.rows, case.effects)._replace(**dict(case.fixed)) for _ in range(count))
    return [shape._replace(weighted=shape.weighted and "{weights}" in case.call) for shape in shapes]


def prepare(case, shape):
    """Our call, which takes further options, and the peer's, which takes the process and our fit."""
    formula = case.formula.format(right=shape.right, effects=shape.effects)
    whole = case.adapt(simulate(shape), shape)
    plain = whole.loc[:, whole.columns.isin(["id", "year", "w", "cohort", *re.findall(r"\w+", formula)])]
    frame, recoding = with_id_type(plain, shape.id_type)
    weights = {"weights": "w"} if shape.weighted else {}

    def ours(**options):
        fit = case.estimator(formula, pp.Panel(frame, "id", "year"), **weights, **options)
        assert options or fit.verification.ok, f"{shape}: {fit.verification}"
        return fit, fit.tidy()

    def theirs(peer, fit):
        call, answer = (
            code.format(
                formula=formula,
                right=shape.right,
                weights="weights = ~w" if weights else "weights = NULL",
                nagq=getattr(fit, "nagq", None),
                k=len(fit.coef),
            )
            for code in (case.call, case.answer)
        )
        return peer.time(plain, f"library({case.package}); {recoding}", call, answer, repeats=1)

    return ours, theirs


def measure(case, shape, peer):
    """Each side's second call is timed, so that it has loaded its packages and grown its memory."""
    ours, theirs = prepare(case, shape)
    _, default, (fit, verified) = timed(ours, 1)
    _, python, (_, alone) = timed(partial(ours, **ALONE), 1)
    seconds, expected = theirs(peer, fit)
    for table in (verified, alone):
        table = table.head(len(expected) // 2) if case.call is PGMM else table  # plm leaves out the periods
        found, errors = np.r_[table.estimate, table.std_error], np.tile(table.std_error, 2)
        gaps = np.abs(found[: len(expected)] - expected) / errors[: len(expected)]
        assert gaps.max() < case.tolerance, f"{shape}: {gaps.max():.2g} standard errors from {case.package}"
    return Draw(shape, seconds, default / seconds, seconds / python)


def report(name, draws):
    case, peers = CASES[name], [draw.peer for draw in draws]
    defaults = [draw.default for draw in draws if draw.peer > QUICKEST_PEER] or [np.nan]
    pythons = [draw.python for draw in draws]
    cells = [
        name,
        f"{case.package}, {min(peers):.2g} to {max(peers):.2g} s",
        f"{statistics.median(defaults):.2f}x its time",
        f"{max(defaults):.2f}x",
        f"{sum(ratio <= case.default_at_most for ratio in defaults)} of {len(defaults)} within {case.default_at_most}x",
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
        "| Estimator | Peer | Default call, median | Worst | On target "
        "| Python engine, median | Worst | On target |\n" + "|---" * 8 + "|"
    )
    for name in asked.estimators or CASES:
        shapes, draws = draws_of(name, asked.seed, asked.draws), []
        with Peer() as peer:
            for shape in shapes:
                draws.append(measure(CASES[name], shape, peer))
                if asked.each:
                    print(
                        "  {}: R {:.2f} s, default {:.2f}x its time, Python {:.1f}x faster".format(*draws[-1])
                    )
        report(name, draws)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    main()
