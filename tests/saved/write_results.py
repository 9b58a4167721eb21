"""Writes the files that format1/ lacks, each beside its table. Add new kinds of result, and rewrite no file."""

from pathlib import Path

import pandas as pd

import panelproof as pp

HERE = Path(__file__).parent
PYTHON = {"engine": "python", "verify": False}


def results():
    panel = pp.Panel(pd.read_csv(HERE / "v1" / "data.csv"), unit="unit", time="year")
    fit = pp.feols("y ~ x + l(x) + I(-(x + 1) * x) | unit", panel)
    posterior, gee, glmm = (pp.load(HERE / "v1" / f"{name}.pickle") for name in ("bayes", "gee", "glmm"))
    staggered = panel.assign(first=lambda d: d.year.max() - d.unit.str[1:].astype(int) % 3 + 1)
    lasso = pp.lasso_select("y ~ x + group", panel, **PYTHON)
    units = panel.data["unit"].factorize()[0]
    rollout = panel.assign(d=(panel.data["year"] - panel.data["year"].min() >= 2 + 2 * (units % 4)) * 1)
    weak = pp.feols("y ~ 1 | unit | x ~ l(x)", panel, **PYTHON)
    random = pp.random_effects("y ~ x", panel, mundlak=True)
    return {
        "random_effects": random,
        "first_difference": pp.first_difference("y ~ x", panel),
        "gmm": pp.gmm("y ~ l(y) + x", panel, system=True, collapse=True),
        "serial_correlation": random.serial_correlation(),
        "feols": fit,
        "did": pp.did("y ~ x", rollout, treated="d", **PYTHON).by("event"),
        "bacon": pp.bacon("y ~ d", rollout, **PYTHON),
        "feglm": pp.feglm("I(x > l(x)) ~ y | unit", panel, bias_correction=False),
        "weak_instruments": weak,
        "anderson_rubin": weak.anderson_rubin(),
        "instrument_diagnostics": weak.diagnostics(),
        "joint_bootstrap": pp.wild_bootstrap(fit, ["x", "l(x)"], reps=99, joint=True),
        "several": pp.feols("y ~ csw(x, l(x)) | unit", panel, **PYTHON),
        "wald": pp.feols("y ~ x + I(unit == 'u00')", panel, **PYTHON).wald("x"),
        "influence": fit.influence(),
        "bootstrap": pp.wild_bootstrap(fit, "x", reps=99, seed=0),
        "bootstraps": pp.wild_bootstrap(fit, ["x", "l(x)"], reps=99, seed=0),
        "sunab": pp.feols("y ~ sunab(first, year) | unit + year", staggered, vcov="CR1", **PYTHON),
        "lasso": lasso,
        "forecast": pp.forecast(panel, "y", horizon=2),
        "selected": pp.gee(lasso.formula, panel, **PYTHON),
        "side_by_side": pp.side_by_side([gee, glmm, posterior]),
        "combine": posterior.combine("exp(x)"),
        "margins": pp.margins(fit),
        "means": pp.means(gee, at={"x": [0, 1, 2]}),
        "contrasts": pp.means(gee, at={"x": [0, 1, 2]}).contrasts(),
        "glmm": (mixed := pp.glmm("y ~ x + (1 | unit)", panel, df="kenward-roger", **PYTHON)),
        "lr_test": pp.lr_test(pp.feols("y ~ x", panel, **PYTHON), mixed),
        "loo": posterior.loo(),
        "check": posterior.check(),
        "audit": pp.audit("y ~ x | unit", panel, coef={"x": 1.0}, se={"x": 0.2}, **PYTHON),
    }


def table_of(result):
    try:
        return result.as_table()
    except NotImplementedError:
        return next(field for field in vars(result).values() if isinstance(field, pd.DataFrame))


if __name__ == "__main__":
    for name, result in results().items():
        if not (path := HERE / "format1" / f"{name}.zip").exists():
            result.save(path)
            table_of(result).to_csv(path.with_suffix(".csv"))
            assert pp.load(path).summary() == result.summary()
