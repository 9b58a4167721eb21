"""GEE and mixed models against geepack, statsmodels, GPBoost, glmmTMB and glmer.

    python benchmarks/bench_glm.py [gee] [glmm] [slope] [memory] [glmer-10] [glmer]

The first four run by default. Plain glmer takes minutes on glmm-10, and longer on glmm. glmmTMB needs an R
that has it, named by PANELPROOF_PEER_RSCRIPT. Our times run from the data frame, and R's peers from R's.
"""

import os
import sys
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd

import panelproof as pp
import peer_r
from harness import header, row, timed


def simulate(units, waves, regressors, seed=0):
    """Counts with a random intercept. Half the regressors are dummies, and half of each kind vary in time."""
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(units), waves)
    columns = {}
    linear = 0.8 + 0.6 * rng.normal(size=units)[unit]
    for j in range(regressors):
        values = rng.normal(size=units)[unit] if j % 2 else rng.normal(size=len(unit))
        columns[f"x{j}"] = (values > 0.5).astype(float) if j % 4 > 1 else values
        linear = linear + rng.normal() * 0.4 / np.sqrt(regressors) * columns[f"x{j}"]
    keys = {"id": unit, "wave": np.tile(np.arange(waves), units), "y": rng.poisson(np.exp(linear))}
    return pd.DataFrame(keys | columns), "y ~ " + " + ".join(columns)


def time_in_r(frame, package, call, repeats=0, part="", rscript=None):
    """The median seconds, the coefficients and their standard errors."""
    answer = f"as.matrix(coef(summary(result)){part}[, 1:2])"
    seconds, numbers = peer_r.time_in_r(
        frame, f"library({package}); data <- d", call, answer, repeats, rscript
    )
    return seconds, *numbers.reshape(2, -1)


def gaps(fit, coef, se):
    """The largest difference of a coefficient, in standard errors, and the largest relative one of those."""
    return (np.abs(fit.coef - coef) / fit.se).max(), np.abs(se / fit.se - 1).max()


def check(fit, coef, se, tolerance):
    assert max(gaps(fit, coef, se)) < tolerance, gaps(fit, coef, se)


def ours(estimator, formula, frame, repeats, **options):
    def call():
        return estimator(formula, pp.Panel(frame, "id", "wave"), family="poisson", **options)

    return timed(call, repeats)


def bench_gee():
    import statsmodels.api as sm

    header("GEE: Poisson, exchangeable")
    for shape, size in {"gee": (10_777, 3, 40), "gee-long": (200, 100, 10)}.items():
        frame, formula = simulate(*size)
        first, python, fit = ours(
            pp.gee, formula, frame, 15, corstr="exchangeable", engine="python", verify=False
        )
        call = f"geeglm({formula}, poisson, data, id = id, corstr = 'exchangeable')"
        geeglm, *answer = time_in_r(frame, "geepack", call, repeats=3)
        check(fit, *answer, 1e-2)
        row(f"{shape}, Python engine", "geepack", geeglm, python, first, at_least=15)

        def peer(frame=frame, formula=formula):
            options = {"family": sm.families.Poisson(), "cov_struct": sm.cov_struct.Exchangeable()}
            return sm.GEE.from_formula(formula, "id", frame, **options).fit(ddof_scale=0)

        _, theirs, result = timed(peer, 2)
        check(fit, result.params.to_numpy(), result.bse.to_numpy(), 1e-4)
        row(f"{shape}, Python engine", "statsmodels", theirs, python, first, at_least=15)
        first, seconds, fit = ours(pp.gee, formula, frame, 3, corstr="exchangeable")
        assert fit.verification.ok
        row(f"{shape}, R engine, verified", "geepack", geeglm, seconds, first, at_most=1)


def bench_glmm():
    import gpboost

    header("Mixed model: Poisson, random intercept, Laplace, with standard errors")
    frame, formula = simulate(10_777, 3, 40)
    formula += " + (1 | id)"
    first, python, fit = ours(pp.glmm, formula, frame, 15, nagq=1, engine="python", verify=False)

    def peer():
        model = gpboost.GPModel(group_data=frame["id"].to_numpy(), likelihood="poisson")
        design = np.column_stack([np.ones(len(frame)), frame.filter(like="x")])
        model.fit(y=frame["y"].to_numpy(), X=design)
        return np.asarray(model.get_coef(std_err=True))

    _, theirs, answer = timed(peer, 3)
    check(fit, *answer, 0.2)
    row("glmm, Python engine", "GPBoost", theirs, python, first, at_least=2)
    if rscript := os.environ.get("PANELPROOF_PEER_RSCRIPT"):
        theirs, *answer = time_in_r(
            frame, "glmmTMB", f"glmmTMB({formula}, data, poisson)", 1, "$cond", rscript
        )
        check(fit, *answer, 1e-2)
        row("glmm, Python engine", "glmmTMB", theirs, python, first, at_least=100)
    else:
        print("\nglmmTMB is skipped: PANELPROOF_PEER_RSCRIPT does not name an Rscript that has it.")
    print()
    for nagq in (1, "auto"):
        _, seconds, fit = ours(pp.glmm, formula, frame, 1, nagq=nagq)
        assert fit.verification.ok
        print(f"glmm, R engine, verified, nagq={nagq!r}: {seconds:.3g} s with {fit.nagq} point(s).")


def simulate_slopes(units=5000, visits=8):
    """A trial with dropout, and a random intercept and slope."""
    rng = np.random.default_rng(0)
    unit, time = np.repeat(np.arange(units), visits), np.tile(np.arange(visits), units)
    frame = pd.DataFrame({"id": unit, "time": time, "arm": unit % 2, "x": rng.normal(size=len(unit))})
    effects = rng.normal(size=units)[unit] + 0.3 * rng.normal(size=units)[unit] * time
    frame["y"] = 0.2 * time * frame["arm"] + 0.5 * frame["x"] + effects + rng.normal(size=len(unit))
    return frame[time < rng.integers(3, visits + 3, units)[unit]], "y ~ time * arm + x + (time | id)"


def bench_slope():
    import mixedlm
    import mixedlm_rs

    header("Linear mixed model with a random slope, by REML")
    frame, formula = simulate_slopes()
    calls = {
        "z": ("lme4", f"summary(lmer({formula}, data))", 20),
        "satterthwaite": ("lmerTest", f"summary(lmer({formula}, data))", None),
        "kenward-roger": ("lmerTest", f"summary(lmer({formula}, data), ddf = 'Kenward-Roger')", 20),
    }
    for df, (package, call, target) in calls.items():
        first, seconds, fit = timed(
            lambda df=df: pp.glmm(formula, frame, df=df, engine="python", verify=False), 9
        )
        prepare = f"library({package}); data <- d"
        theirs, numbers = peer_r.time_in_r(frame, prepare, call, "coef(result)[, 1:2]", 1)
        check(fit, *numbers.reshape(2, -1), 1e-2)
        row(
            f"slope, df={df}",
            "pbkrtest" if df == "kenward-roger" else package,
            theirs,
            seconds,
            first,
            target,
        )
        if df == "satterthwaite":
            theirs = timed(lambda: mixedlm.satterthwaite_df(mixedlm.lmer(formula, frame)), 3)[1]
            row(f"slope, df={df}", "mixedlm", theirs, seconds, first, at_least=2)
    for units, target in ((5000, 1), (50_000, 2)):
        frame, formula = simulate_slopes(units)
        first, seconds, fit = timed(
            partial(pp.glmm, formula, frame, vcov="model", df="z", engine="python", verify=False), 9
        )
        model = partial(
            mixedlm_rs.mixedlm, "y ~ time * arm + x", frame, groups=frame["id"], re_formula="~time"
        )
        _, theirs, result = timed(lambda model=model: model().fit(), 9)
        # It puts the interaction before x.
        check(fit, *np.array([result.fe_params, result.bse_fe])[:, [0, 1, 2, 4, 3]], 1e-2)
        row(f"slope, {units:,} subjects", "mixedlm-rs", theirs, seconds, first, at_least=target)


def bench_glmer(shape, regressors):
    header(f"Mixed model against plain glmer: {shape}")
    frame, formula = simulate(10_777, 3, regressors)
    formula += " + (1 | id)"
    first, seconds, fit = ours(pp.glmm, formula, frame, 3, nagq=1)
    assert fit.verification.ok
    # Plain glmer stops short of the optimum, so its distance is printed. The glmm part checks ours against glmmTMB.
    theirs, *answer = time_in_r(frame, "lme4", f"glmer({formula}, data, poisson)")
    row(f"{shape}, R engine, verified", "glmer", theirs, seconds, first, at_least=20)
    print(
        "\nglmer stops {:.2g} standard errors away; its errors are off by up to {:.2%}.".format(
            *gaps(fit, *answer)
        )
    )


def bench_memory():
    header("A million rows in the Python engine: peak memory beyond the data frame")
    models = {
        "GEE": (pp.gee, "", {"corstr": "exchangeable"}),
        "mixed model": (pp.glmm, " + (1 | id)", {}),
    }
    for regressors in (10, 40):
        frame, formula = simulate(250_000, 4, regressors)
        design = len(frame) * (regressors + 1) * 8
        for name, (estimator, random, options) in models.items():
            options = options | {"engine": "python", "verify": False}
            ours(estimator, formula + random, frame[:2000], 0, **options)
            seconds = ours(estimator, formula + random, frame, 0, **options)[0]
            tracemalloc.start()
            ours(estimator, formula + random, frame, 0, **options)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            shape = f"{name}, {regressors} regressors, in {seconds:.2g} s"
            row(shape, "design matrix", design / 1e6, peak / 1e6, at_most=4, unit="MB")


PARTS = {
    "gee": bench_gee,
    "glmm": bench_glmm,
    "slope": bench_slope,
    "memory": bench_memory,
    "glmer-10": lambda: bench_glmer("glmm-10", 10),
    "glmer": lambda: bench_glmer("glmm", 40),
}

if __name__ == "__main__":
    warnings.simplefilter("error", pp.PanelproofWarning)
    chosen = sys.argv[1:] or ["gee", "glmm", "slope", "memory"]
    if unknown := set(chosen) - set(PARTS):
        sys.exit(f"Unknown part {unknown.pop()!r}. Choose from {', '.join(PARTS)}.")
    for part in chosen:
        PARTS[part]()
