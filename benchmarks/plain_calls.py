"""Seeded random calls of the panel estimators, each beside the call that a user of R would write."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import panelproof as pp

SEEDS_A_PANEL = 20
_TERMS = ["x", "z", "log(size)", "I(z^2)", "g", "x:z", "flag", "x:flag", "sqrt(size)", "pmax(z, 0.5)"]
_AS_FIXEST = {"cluster": "id", "vcov": "CR1"}


class Case(NamedTuple):
    ours: Callable[..., Any]  # takes engine= and verify=
    in_r: str  # gives a matrix of estimates and errors, from the frame `d`
    shape: str  # of the panel: "balanced", "ragged" or "gaps"
    tolerance: float = 1e-5  # as a share of the standard error
    table: Callable[[Any], np.ndarray] = lambda fit: np.c_[fit.coef, fit.se]


@cache
def simulate(seed: int, shape: str) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    n_units, n_periods = rng.integers(30, 70), rng.integers(6, 10)
    unit, t = np.divmod(np.arange(n_units * n_periods), n_periods)

    def noise():
        return rng.normal(size=len(unit))

    def by_unit():
        return rng.normal(size=n_units)[unit]

    effect, onsets = by_unit(), rng.choice(np.arange(1, n_periods), rng.integers(1, 4), replace=False)
    first = np.resize([*(2000 + onsets), 0, 0], n_units)[unit]
    d = pd.DataFrame({"id": 3 * unit + 7, "year": 2000 + t, "t": t, "first": first, "region": unit % 7})
    d["treated"] = ((first > 0) & (d.year >= first)).astype(int)
    d["x"], d["z"], d["size"] = noise() + effect / 2, noise(), np.exp(noise() / 2) * 10.0 ** rng.integers(4)
    d["g"], d["flag"] = rng.choice(list("abc"), len(d)), rng.integers(2, size=len(d))
    d["static"], d["w"] = by_unit(), np.exp(by_unit() / 2)
    d["gappy"] = np.where(rng.random(len(d)) < 0.06, np.nan, noise())
    index = 0.5 * d.x - 0.3 * d.z + effect * rng.choice([0.1, 0.7])
    d["y"] = (index + d.treated * (1 + t / 4) + noise()) * 10.0 ** rng.integers(-1, 3)
    d["y2"], d["yes"] = index + d.gappy, (index + rng.logistic(size=len(d)) > 0).astype(int)
    d["cost"] = rng.gamma(2, np.exp(index) / 2)
    d["count"] = rng.poisson(3 * d.cost)
    shocks = (index + noise()).to_numpy().reshape(n_units, n_periods)
    d["dynamic"] = (shocks @ np.triu(0.5 ** (np.arange(n_periods) - np.arange(n_periods)[:, None]))).ravel()
    if shape == "ragged":
        d = d[t < n_periods - rng.choice([0, 0, 1, 2], n_units)[unit]]
    if shape == "gaps":
        d = d[rng.random(len(d)) > 0.1]
    return d.sample(frac=1, random_state=seed)


def draw(seed: int) -> tuple[str, Case]:
    kind = list(KINDS)[seed % len(KINDS)]
    return kind, KINDS[kind](np.random.default_rng(seed))


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _terms(rng, *more, most=4):
    return " + ".join(rng.choice([*_TERMS, *more], rng.integers(1, most + 1), replace=False))


def _shape(rng):
    return _pick(rng, "balanced", "ragged", "gaps")


def _in_plm(text):
    return text.replace("l(", "lag(")


def classic(estimator, model, rng):
    # plm's differences span gaps, and have an intercept, which is a trend.
    is_differenced = model == "fd"
    more = ["l(x)", "l(z, 2)"] + ([] if is_differenced else ["gappy", "static", "factor(region)"])
    text = "y ~ " + _terms(rng, *more, *(["factor(t)"] if model == "random" else []))
    vcov, in_r = _pick(rng, ("iid", "vcov"), ("CR1", 'function(m) vcovHC(m, type = "sss")'))
    if model == "between":
        vcov, in_r = "iid", "vcov"
    return Case(
        partial(estimator, text + (" + t" if is_differenced else ""), vcov=vcov),
        f'table_of(plm({_in_plm(text)}, d, index = c("id", "year"), model = "{model}"), {in_r})',
        _pick(rng, "balanced", "ragged") if is_differenced else _shape(rng),
    )


def gmm(rng):
    system, steps, collapse = rng.random() < 0.3, _pick(rng, 1, 2), rng.random() < 0.6
    # pgmm's level equation has no constant without time effects.
    time_effects = system or rng.random() < 0.5
    others = _pick(rng, "x", "x + z", "x + log(size)", "l(x, 0:1)", "x + I(z^2)")
    text = f"dynamic ~ l(dynamic, {_pick(rng, '1', '1:2')}) + {others}"
    instruments = f"l(dynamic, 2:{_pick(rng, 3, 4, 99) if collapse else 3})"
    options = {"system": system, "steps": steps, "collapse": collapse, "time_effects": time_effects}
    return Case(
        partial(pp.gmm, text, instruments=instruments, **options),
        f'slopes_of(pgmm({_in_plm(text)} | {_in_plm(instruments)}, d, index = c("id", "year"), '
        f'effect = "{"twoways" if time_effects else "individual"}", model = "{["onestep", "twosteps"][steps - 1]}", '
        f'collapse = {str(collapse).upper()}, transformation = "{"ld" if system else "d"}"))',
        _shape(rng),
        table=lambda fit: np.c_[fit.coef, fit.se][fit.coef.index.str.contains(r"dynamic|x|z")],
    )


def _did(rng, method, *covariates, **options):
    terms, weights = _pick(rng, "1", *covariates), _pick(rng, None, None, "w")
    call = partial(pp.did, f"y ~ {terms}", cohort="first", method=method, weights=weights, vcov="analytic")
    return partial(call, **options), terms, weights


def callaway_santanna(rng):
    control, group = _pick(rng, ("never", "nevertreated"), ("not_yet", "notyettreated"))
    adjustment, method = _pick(rng, ("doubly_robust", "dr"), ("weighting", "ipw"), ("regression", "reg"))
    by, kind = _pick(rng, ("ATT", "simple"), ("event", "dynamic"), ("cohort", "group"), ("time", "calendar"))
    covariates = ("z", "static", "log(size) + static")
    ours, terms, weights = _did(rng, "callaway_santanna", *covariates, control=control, adjustment=adjustment)
    return Case(
        ours,
        f'effects_of(att_gt("y", "year", "id", "first", xformla = ~{terms}, data = d, control_group = "{group}", '
        f'est_method = "{method}", weightsname = {f"{weights!r}" if weights else "NULL"}, '
        f'base_period = "universal", bstrap = FALSE, cband = FALSE), "{kind}")',
        "balanced",  # did drops the units that are incomplete
        1e-4,
        lambda fit: np.c_[fit.by(by).coef, fit.by(by).se],
    )


def imputation(rng):
    # With a transformed covariate, didimputation gives another error than with that covariate as a column.
    ours, terms, _ = _did(rng, "imputation", "x", "x + z", "size", weights=None)
    return Case(
        ours,
        f'with(did_imputation(d, "y", "first", "year", "id", first_stage = ~ {terms.replace("1", "0")} | id + year), '
        "cbind(estimate, std.error))",
        _pick(rng, "balanced", "ragged"),
        1e-4,
    )


def regression_did(method, term, rng):
    ours, terms, weights = _did(rng, method, "x", "x + g", "log(size) + x:z")
    return Case(
        ours,
        f"att_of(feols(y ~ {term} + {terms} | id + year, d, weights = {'~w' if weights else 'NULL'}, "
        "cluster = ~id, fixef.tol = 1e-10))",
        _pick(rng, "balanced", "ragged"),
    )


def bacon(rng):
    outcome = _pick(rng, "y", "log(cost)", "dynamic", "yes", "count", "x", "sqrt(size)", "z")

    def table(fit):
        pairs = fit.comparisons
        estimates = np.r_[fit.coef, pairs.estimate @ pairs.weight, pairs.estimate]
        return np.c_[estimates, np.full(len(estimates), fit.se.iloc[0])]

    return Case(
        partial(pp.bacon, f"{outcome} ~ treated"),
        f"two_by_twos({outcome} ~ treated | id + year, d)",
        "balanced",
        table=table,
    )


def feglm(rng):
    outcome, family, link, in_r = _pick(
        rng,
        ("yes", "binomial", "logit", "feglm(family = binomial(), glm.tol = 1e-12, glm.iter = 200, "),
        ("yes", "binomial", "probit", 'feglm(family = binomial("probit"), glm.tol = 1e-12, glm.iter = 200, '),
        ("cost", "gamma", "log", 'feglm(family = Gamma("log"), glm.tol = 1e-12, glm.iter = 200, '),
        ("count", "negative_binomial", "log", "fenegbin("),
    )
    effects = _pick(rng, "", " | id", " | id + year", " | region^year", " | region + year")
    text, weights = f"{outcome} ~ {_terms(rng, 'gappy', 'l(x)')}{effects}", _pick(rng, None, None, "w")
    options = {"family": family, "link": link, "bias_correction": False, "weights": weights}
    if outcome == "count":
        options["weights"] = weights = None
    return Case(
        partial(pp.feglm, text, **options, **_AS_FIXEST),
        f"table_of({in_r}fml = {text}, data = d, cluster = ~id, panel.id = ~id + year, fixef.tol = 1e-9"
        f"{', weights = ~w' if weights else ''}))",
        _shape(rng),
        # fenegbin's errors also allow for the size's correlation with the slopes.
        3e-2 if outcome == "count" else 1e-3,
    )


def corrected_feglm(rng):
    link, text = (
        _pick(rng, "logit", "probit"),
        f"yes ~ {_terms(rng, most=3)} | {_pick(rng, 'id', 'id + year')}",
    )
    bandwidth = _pick(rng, 0, 0, 1, 2)
    return Case(
        partial(pp.feglm, text, link=link, bandwidth=bandwidth, vcov="iid", ssc="stata"),
        f'table_of(alpaca::biasCorr(alpaca::feglm({text}, d[order(d$id, d$year), ], binomial("{link}"), '
        f"control = alpaca::feglmControl(dev.tol = 1e-12, center.tol = 1e-10, iter.max = 200)), L = {bandwidth}))",
        _pick(rng, "balanced", "ragged") if bandwidth else _shape(rng),
        1e-3,
    )


def varying_slopes(rng):
    effects = ["id[t]", "id[t] + year", "region[static, t] + year", "id + region[[t]]", "year[[static]]"]
    effects += ["region^flag[t] + id", "id[[t]] + region", "year[static] + id[t]"]
    name, outcome, more = _pick(rng, *[("feols", "y", "")] * 2, ("fepois", "count", ", glm.tol = 1e-11"))
    text, weights = (
        f"{outcome} ~ {_terms(rng, 'gappy', 'l(x)')} | {_pick(rng, *effects)}",
        _pick(rng, None, "w"),
    )
    return Case(
        partial(getattr(pp, name), text, weights=weights, **_AS_FIXEST),
        f"table_of({name}({text}, d, weights = {'~w' if weights else 'NULL'}, cluster = ~id, "
        f"panel.id = ~id + year, fixef.tol = 1e-10{more}))",
        _shape(rng),
        1e-3,
    )


def several(rng):
    name, outcomes = _pick(rng, ("feols", "y"), ("feols", "c(y, y2)"), ("fepois", "c(count, cost)"))
    steps = ", ".join(
        rng.choice(["gappy", "log(size)", "poly(z, 2)", "l(x)", "scale(w * t)"], 2, replace=False)
    )
    effects = _pick(rng, "", " | id", " | sw(id, region)", " | csw0(region, year)")
    text = f"{outcomes} ~ x + {_pick(rng, 'sw', 'sw0', 'csw', 'csw0', 'mvsw')}({steps}){effects}"
    options = _pick(rng, {}, {"split": "flag"}, {"fsplit": "g"}, {"split": "flag", "subset": "t > 0"})
    return Case(
        partial(getattr(pp, name), text, **options, **_AS_FIXEST),
        f"tables_of({name}({text}, d, cluster = ~id, panel.id = ~id + year, fixef.tol = 1e-10"
        + "".join(f", {option} = ~{value}" for option, value in options.items())
        + "))",
        _shape(rng),
        1e-3,
        lambda fits: np.vstack([np.c_[fit.coef, fit.se] for fit in fits.values()]),
    )


KINDS = {
    "callaway_santanna": callaway_santanna,
    "imputation": imputation,
    "sun_abraham": partial(regression_did, "sun_abraham", "sunab(first, year, att = TRUE)"),
    "twfe": partial(regression_did, "twfe", "treated"),
    "bacon": bacon,
    "random_effects": partial(classic, pp.random_effects, "random"),
    "between": partial(classic, pp.between, "between"),
    "first_difference": partial(classic, pp.first_difference, "fd"),
    "gmm": gmm,
    "feglm": feglm,
    "corrected feglm": corrected_feglm,
    "varying slopes": varying_slopes,
    "several fits": several,
}

R_HELPERS = """
suppressMessages({library(stats); library(fixest); library(plm); library(did); library(didimputation)})
setFixest_notes(FALSE); setFixest_nthreads(1); options(warn = -1)
table_of <- function(fit, covariance = vcov) {
  terms <- setdiff(names(coef(fit)), ".theta")
  cbind(coef(fit)[terms], sqrt(diag(covariance(fit)))[seq_along(terms)])
}
tables_of <- function(fits) do.call(rbind, lapply(as.list(fits), table_of))
slopes_of <- function(fit) {
  found <- coef(summary(fit, robust = TRUE))
  found[grepl("dynamic|x|z", rownames(found)), 1:2]
}
att_of <- function(fit) coeftable(fit)[intersect(c("ATT", "treated"), rownames(coeftable(fit))), 1:2, drop = FALSE]
effects_of <- function(fit, type) {
  found <- aggte(fit, type, na.rm = TRUE, bstrap = FALSE, cband = FALSE)
  if (type == "simple") cbind(found$overall.att, found$overall.se) else na.omit(cbind(found$att.egt, found$se.egt))
}
# The coefficient twice, for the comparisons' weighted mean, and then each comparison as its own regression.
two_by_twos <- function(formula, d) {
  whole <- feols(formula, d, cluster = ~id)
  pairs <- subset(expand.grid(one = unique(d$first), other = unique(d$first)), one > 0 & one != other)
  each <- mapply(function(one, other) {
    is_steady <- if (other == 0) TRUE else if (other > one) d$year < other else d$year >= other
    coef(feols(formula, d[d$first %in% c(one, other) & is_steady, ]))
  }, pairs$one, pairs$other)
  cbind(c(coef(whole), coef(whole), each), se(whole))
}
"""
