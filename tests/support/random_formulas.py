"""Seeded random formulas from the whole grammar, against fixest, geepack and lme4 called on their text."""

import json
import random
import re
import warnings

import numpy as np
import pandas as pd

import panelproof as pp
from panelproof.estimators.common.reading_checks import objection_of_r
from support.direct_r import run_r

SAME = "same terms and estimates"
SAME_FIT = "same fit, with other columns left out or other names"
REFUSED = "refused by R"
ACCEPTED = (SAME, SAME_FIT, REFUSED)

_NUMBERS = [
    *["x", "z", "x", "z", "treat", "gappy", "`a b`", "log(size)", "log(size, 2)", "log(size, base = 3)"],
    *["log2(size)", "log10(size)", "log1p(size)", "exp(z)", "sqrt(size)", "abs(x)", "asinh(z)", "I(x^2)"],
    *["I(x/size - 1)", "I(-z^2 + 2 * x)", "I(x * flag)", "as.numeric(z > 0)", "as.numeric(flag)"],
    *["round(x, 1)", "floor(z)", "ceiling(size)", "ifelse(z > 0, gappy, 1)", "pmin(x, z)", "pmax(gappy, 0)"],
    *["poly(z, 2, raw = TRUE)", "ns(x, knots = 0, Boundary.knots = c(-1, 1))"],
]
_CONDITIONS = [
    *["I(x > 0)", "I(year >= 2004)", "I(k %in% c(1, 2))", "I(k %in% 2:3)", "I(!k %in% 1)", "I(k == 2)"],
    *["I(x > 0 & gappy < 0.5)", "I(z <= 0 | k != 1)", 'I(g == "a")', 'I(h != "p")', 'I(h %in% c("p", "r"))'],
    *['I(day >= "2003-06-01")', "flag", "post", "I(!flag)"],
]
_FACTORS = [
    "g",
    "h",
    "factor(k)",
    "as.factor(treat)",
    'relevel(g, "b")',
    "interaction(g, treat)",
    "factor(flag)",
]
_OF_FIXEST = [
    *["i(g)", "i(g)", "i(k)", "i(flag)", "i(g, x)", "i(h, flag)", 'i(g, ref = "b")', "i(k, ref = c(1, 3))"],
    *["i(year, treat, ref = 2003)", "l(x)", "l(z, 2)", "l(x, 0:1)", "l(z, -1)", "f(x)", "f(z, 1:2)", "d(x)"],
    *["d(z, 2)", "l(g)", "l(flag)", "l(log(size))", "I(l(x) > 0)", "z^2"],
    *[
        "poly(x, 2)",
        "bs(gappy, df = 4)",
        "ns(z, 2)",
        "scale(gappy)",
        "i(k, keep = 1:2)",
        "i(g, i.treat, ref2 = 0)",
    ],
    *["i(year, bin = list(early = 2001:2003))", "l(gappy, 1, 0)"],
]
# fixest multiplies before it compares, and reads x:(z > 0) as I(x * z > 0).
_OF_LM = ["(z > 0.2)", "(year < 2003)", "(!post)", "cut(x, c(-Inf, 0, 0.5, Inf))", "factor(round(w))"]
_SHAPES = [
    *["{0}"] * 8,
    *["{0}:{1}"] * 4,
    *["{0} * {1}"] * 2,
    *[
        "{0}/{1}",
        "({0} + {1}):{2}",
        "{0} * {1} - {0}",
        "{0} * ({1} + {2}) - {0}:{2}",
        "{0}:{1}:{2}",
        "({0} + {1})/{2}",
    ],
]
_EFFECTS = ["", "", " | id", " | id", " | id + year", " | year", " | id + region^year", " | region^treat"]
_EFFECTS += [" | id[slope]", " | year + region[[slope, w]]"]
_INSTRUMENTS = [
    " | endog ~ inst",
    " | endog ~ inst + I(inst > 0)",
    " | endog ~ inst:region",
    " | endog + endog:w ~ inst * w",
]
_RANDOM = [
    *["(1 | id)"] * 3,
    *["(slope | id)", "(1 + slope || id)", "(1 | region/id)", "(1 | id) + (1 | year)", "(1 | region:year)"],
    *["(0 + slope | id) + (1 | id)", "(0 + post | id)"],
]

_IN_R = """
library(fixest)
library(splines)
d$flag <- d$flag == "True"
d$post <- d$post == "True"
d$day <- as.Date(d$day)
for (name in c("g", "h", "region")) d[[name]] <- factor(d[[name]])
fitters <- list(
  feols = function(formula) {
    fit <- fixest::feols(formula, d, panel.id = ~ id + year, fixef.tol = 1e-10, notes = FALSE, nthreads = 1)
    list(coef = coef(fit), residuals = residuals(fit), dropped = length(fit$collin.var))
  },
  gee = function(formula) {
    rows <- droplevels(d[complete.cases(model.frame(formula, d, na.action = na.pass)), ])
    capture.output(fit <- geepack::geeglm(formula, data = rows, id = id))
    list(coef = coef(fit), residuals = rows$y - fitted(fit), dropped = 0)
  },
  glmm = function(formula) {
    control <- lme4::lmerControl(optimizer = "bobyqa", calc.derivs = FALSE)
    fit <- lme4::lmer(formula, d, REML = FALSE, control = control)
    dropped <- length(attr(lme4::getME(fit, "X"), "col.dropped"))
    list(coef = lme4::fixef(fit), residuals = residuals(fit), dropped = dropped)
  }
)
for (at in seq_along(texts)) {
  fit <- tryCatch(
    suppressMessages(suppressWarnings(fitters[[estimators[at]]](as.formula(texts[at])))),
    error = function(condition) NULL
  )
  if (!length(fit$coef)) next
  emit(paste("names", at), names(fit$coef))
  for (part in names(fit)) emit(paste(part, at), as.vector(fit[[part]]))
}
"""


def simulate(seed):
    """An unbalanced panel with a column of every type, and missing values in a number, a count and a label."""
    rng = np.random.default_rng(seed)
    unit, period = np.repeat(np.arange(32), 7), np.tile(np.arange(7), 32)
    n = len(unit)
    frame = pd.DataFrame(rng.normal(size=(n, 6)), columns=["x", "z", "a b", "gappy", "inst", "slope"]).assign(
        id=unit + 1,
        year=2001 + period,
        day=pd.to_datetime([f"{2001 + at}-03-01" for at in period]),
        region=np.array(["east", "north", "south", "west"])[unit % 4],
        treat=unit // 4 % 2,
        post=period > 3,
        flag=rng.random(n) < 0.45,
        g=rng.choice(["a", "b", "c"], n),
        h=rng.choice(["p", "q", "r"], n),
        k=rng.integers(1, 4, n),
        size=rng.lognormal(size=n),
        w=rng.uniform(0.5, 2, n),
    )
    frame["endog"] = frame.inst + rng.normal(size=n)
    intercepts, slopes = rng.normal(size=(2, 32))[:, unit]
    frame["y"] = frame.x + intercepts + slopes * frame.slope + rng.normal(size=n)
    for name in ("gappy", "k", "h"):
        frame[name] = frame[name].mask(rng.random(n) < 0.06)
    return frame[rng.random(n) > 0.05].reset_index(drop=True)


def random_formula(seed):
    """The name of an estimator, and a formula that its R package has the functions for."""
    rng = random.Random(seed)
    estimator = rng.choices(["feols", "gee", "glmm"], [7, 2, 1])[0]
    pools = [
        _NUMBERS,
        _NUMBERS,
        _CONDITIONS,
        _FACTORS,
        *([_OF_FIXEST] * 2 if estimator == "feols" else [_OF_LM]),
    ]
    if rng.random() < 0.3:
        # fixest reads a formula of numbers alone by other rules.
        pools = [_NUMBERS, _CONDITIONS[:8], *pools[4:5]]
    terms = [
        rng.choice(_SHAPES).format(*_three_variables(rng, pools)) for _ in range(rng.choice([1, 1, 2, 2, 3]))
    ]
    instruments = rng.choice(_INSTRUMENTS) if estimator == "feols" and rng.random() < 0.12 else ""
    # With instruments, fixest's answer under an offset is not that for the outcome less the offset.
    if rng.random() < 0.1 and not instruments:
        terms.append("offset(log(w))")
    if estimator == "glmm":
        terms.insert(rng.randint(0, len(terms)), rng.choice(_RANDOM))
    right = rng.choice(["{}"] * 8 + ["0 + {}", "{} - 1"]).format(" + ".join(terms))
    if estimator == "feols":
        right += rng.choice(_EFFECTS) + instruments
    return estimator, f"y ~ {right}"


def _three_variables(rng, pools):
    # Distinct, since x * x - x removes x altogether, and lm still drops the rows that lack it.
    found = {}
    while len(found) < 3:
        found[rng.choice(rng.choice(pools))] = None
    return found


def outcomes(seeds):
    """For each formula, one of ACCEPTED or what went wrong. R fits them all in one process."""
    frame = simulate(seeds[0])
    drawn = [random_formula(seed) for seed in seeds]
    estimators, texts = (", ".join(map(json.dumps, part)) for part in zip(*drawn, strict=True))
    in_r = run_r(f"estimators <- c({estimators})\ntexts <- c({texts})\n{_IN_R}", d=frame)
    panel = pp.Panel(frame, "id", "year")
    for at, (estimator, formula) in enumerate(drawn, start=1):
        theirs = {part: in_r.get(f"{part} {at}") for part in ("names", "coef", "residuals", "dropped")}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pp.PanelproofWarning)
            found = _outcome(estimator, formula, panel, theirs)
        yield estimator, found if found in ACCEPTED else f"{formula}: {found}"


def _outcome(estimator, formula, panel, theirs):
    options = {"feols": {"vcov": "iid"}, "gee": {"corstr": "independence"}, "glmm": {"reml": False}}[
        estimator
    ]
    try:
        fit = getattr(pp, estimator)(formula, panel, **options, engine="python", verify=False)
    except pp.PanelproofError as error:
        return REFUSED if theirs["names"] is None else f"only R fits it: {error}"
    if objection := objection_of_r(fit.model):
        return objection
    if theirs["names"] is None:
        return REFUSED
    if (fit.nobs, len(fit.coef)) != (len(theirs["residuals"]), len(theirs["coef"])):
        return f"{fit.nobs} rows and {list(fit.coef.index)}, against {len(theirs['residuals'])} and {theirs['names']}"
    # lmer's optimiser stops near the fourth digit.
    tolerance = 1e-3 if estimator == "glmm" else 1e-6
    if (gap := np.abs(fit.residuals - theirs["residuals"]).max()) > tolerance * fit.residuals.std():
        return f"the residuals differ by {gap:.2g}"
    ours = dict(zip(map(_parts, fit.coef.index), zip(fit.coef, fit.se, strict=True), strict=True))
    names = [*map(_parts, theirs["names"])]
    if set(names) != set(ours):
        # Beside a factor, fixest names an i() of one column by its call.
        is_free = fit.collinear or theirs["dropped"].item() or any("i(" in name for name in theirs["names"])
        # Among numbers, it puts the column numbers of a basis at the end of the whole term.
        is_free = is_free or any(re.search(r"(poly|[bn]s)\(.*\):", name) for name in theirs["names"])
        return SAME_FIT if is_free else f"the terms are {list(fit.coef.index)}, against {theirs['names']}"
    coef, errors = np.array([ours[name] for name in names]).T
    agree = (np.abs(coef - theirs["coef"]) <= tolerance * np.maximum(errors, np.abs(coef))).all()
    return SAME if agree else "the estimates differ"


def _parts(name):
    """A coefficient's name, whatever the order of its variables, and less the I() that fixest puts round a power."""
    name = name.replace("I(I(x^2))", "I(x^2)").replace("-I(z^2)", "-z^2")
    return tuple(sorted(re.split(r"(?<!:):(?!:)", name.removeprefix("fit_").replace("`", ""))))
