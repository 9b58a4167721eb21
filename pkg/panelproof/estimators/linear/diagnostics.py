"""What a referee asks of a linear fit. Each is built from variations of it, fitted and checked as it was."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, LimitError, OptionError, UnsupportedError, listing
from panelproof.estimators.common.checks import close
from panelproof.estimators.linear.instruments import endogenous_terms
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.formula.binding import as_data, bind
from panelproof.formula.functions import FACTORS
from panelproof.formula.learning import BASES
from panelproof.formula.model import Block, BoundModel, Grouping
from panelproof.formula.spec import parse_formula
from panelproof.formula.syntax import Call, Literal, Node, Unary, column_names
from panelproof.formula.writing import write_formula
from panelproof.results.distributions import f_tail
from panelproof.results.verification import Check
from panelproof.results.wald import Test, wald_chi2

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit

_PLAIN = CovarianceRequest("iid", "fixest")
_MOST_PERIOD_MEANS = 500


def _need_least_squares(fit: "LinearFit", what: str) -> None:
    if fit.estimator != "feols" or fit.model.endogenous:
        raise UnsupportedError(f"{what} is for feols without instruments.")
    if fit.model.varying_slopes:
        raise UnsupportedError(f"{what} is for fits without varying slopes.")


def _on_same_rows(
    fit: "LinearFit", effects: tuple[Grouping, ...], regressors: Block | None = None
) -> "LinearFit":
    block = regressors or fit.model.regressors
    block = block._replace(intercept=block.intercept or bool(fit.model.fixed_effects))
    model = replace(
        fit.model, fixed_effects=effects, regressors=block, subset=fit.used, clusters=(), same_fit_as=None
    )
    return fit.refit(model, _PLAIN)


def r2_ladder(fit: "LinearFit") -> pd.DataFrame:
    _need_least_squares(fit, "The R² ladder")
    effects = fit.model.fixed_effects
    rungs = {"pooled": _on_same_rows(fit, ())}
    if len(effects) > 1:
        rungs |= {f"with {effect.label}": _on_same_rows(fit, (effect,)) for effect in reversed(effects)}
    if effects:
        rungs["with " + " + ".join(effect.label for effect in effects)] = fit
        rungs["effects alone"] = _on_same_rows(fit, effects, Block())
    rows = [(rung.r2, rung.r2_within, rung.verification.status) for rung in rungs.values()]
    return pd.DataFrame(
        rows, index=pd.Index(rungs, name="model"), columns=["r2", "r2_within", "verification"]
    )


def vif(fit: "LinearFit") -> pd.DataFrame:
    _need_least_squares(fit, "The variance inflation factor")

    def inflation(of: "LinearFit") -> pd.Series:
        def ask(on: Any) -> np.ndarray:
            return on.inflation_factors()[[bool(key) for key in of.keys]]

        slopes = of.coef.index[[bool(key) for key in of.keys]]
        return pd.Series(of.ask(ask, lambda r, python: [close("VIF", r, python)]).answer, index=slopes)

    own = inflation(fit)
    table = pd.DataFrame({"pooled": own})
    if fit.model.fixed_effects:
        table = pd.DataFrame({"pooled": inflation(_on_same_rows(fit, ())).reindex(own.index), "within": own})
    explained = fit.coef**2 / fit.estimate.inverse_information
    return table.assign(partial_r2=explained / (explained + fit.estimate.sums["residual"]))


def _lagged(node: Node, steps: int, keys: set[str | None]) -> Node:
    """Trends and unit dummies are not predictors, and stay as they are."""
    if set(column_names(node)) <= keys:
        return node
    if isinstance(node, Call) and node.function in ("i", *FACTORS, *BASES):
        count = 2 if node.function == "i" else 1
        inner = [
            part if isinstance(part, Literal | Unary) else _lagged(part, steps, keys)
            for part in node.arguments[:count]
        ]
        keywords = tuple(
            (name, part if name == "ref" else _lagged(part, steps, keys)) for name, part in node.keywords
        )
        return Call(node.function, (*inner, *node.arguments[count:]), keywords)
    return Call("l", (node, Literal(float(steps))))


def lag_check(fit: "LinearFit", steps: int) -> pd.DataFrame:
    model, spec = fit.model, fit.model.spec
    if model.endogenous:
        raise UnsupportedError("The lag check is for fits without instruments.")
    if model.periods is None or not isinstance(steps, int) or steps < 1:
        raise OptionError("The lag check needs a fit on a Panel, and steps of 1 or more.")
    nodes = {
        node: _lagged(node, steps, {model.source.unit, model.source.time})
        for node in spec.regressors.variables
    }
    # The variables keep their positions, so the two fits' columns have the same keys.
    relagged = replace(
        spec.regressors,
        terms=tuple(tuple(map(nodes.__getitem__, term)) for term in spec.regressors.terms),
        variables=tuple(nodes.values()),
    )
    text = write_formula(spec, terms=relagged.terms, fixed_effects=spec.fixed_effects)
    lagged = fit.refit(bind(replace(spec, text=text, regressors=relagged), as_data(model), **model.options))
    positions = dict(zip(model.regressors.variables, lagged.model.regressors.variables, strict=True))
    names = dict(zip(lagged.keys, lagged.coef.index, strict=True))
    matches = [names.get(tuple((positions[v], level) for v, level in key)) for key in fit.keys]
    table = fit.tidy().set_index("term")[["estimate", "p_value"]]
    for column in (lagged.coef, lagged.se, lagged.pvalue):
        table[f"lagged_{column.name}"] = column.reindex(matches).to_numpy()
    table["same_sign"] = np.sign(table["estimate"]) == np.sign(table["lagged_estimate"])
    table = table.assign(lagged_nobs=lagged.nobs, verification=lagged.verification.status)
    return table[[bool(key) for key in fit.keys]]


def _unit_effect(model: BoundModel) -> Grouping:
    if model.source.unit is None and model.fixed_effects:
        return model.fixed_effects[0]
    for effect in model.fixed_effects:
        if effect.label == model.source.unit:
            return effect
    raise OptionError("The Mundlak test needs a fit with unit fixed effects, as in 'y ~ x | id + year'.")


def mundlak(fit: "LinearFit") -> Test:
    """Pooled least squares with each regressor's unit mean added, and a joint test of those means."""
    _need_least_squares(fit, "The Mundlak test")
    model, sample = fit.model, Sample(fit.model, fit.used)
    unit = _unit_effect(model)
    units, weights = sample.groups(unit), sample.weights()
    others = [sample.groups(effect) for effect in model.fixed_effects if effect is not unit]
    if not fit.keys:
        raise EstimationError("The Mundlak test needs a regressor that varies within units.")

    def unit_means(columns: np.ndarray) -> np.ndarray:
        sums = group_sums(columns, units.codes, units.n, weights)
        return (sums / np.bincount(units.codes, weights)[:, None])[units.codes]

    design = fill_columns(sample, [*fit.keys, *fit.estimate.collinear])
    # In an unbalanced panel, the slopes equal the within slopes only with the period dummies' means too.
    uneven = [other for other in others if sample.n != units.n * other.n or weights is not None]
    if sum(other.n for other in uneven) > _MOST_PERIOD_MEANS:
        raise LimitError(
            f"In an unbalanced panel, the Mundlak test takes {_MOST_PERIOD_MEANS} other effect levels at most."
        )
    controls = np.hstack([design, *(unit_means(np.eye(other.n)[other.codes]) for other in uneven)])
    offset = sample.offset()
    columns = {f"x{at}": values for at, values in enumerate(controls.T)}
    means = {f"m{at}": values for at, values in enumerate(unit_means(design[:, : len(fit.keys)]).T)}
    effects = {f"e{at}": other.codes for at, other in enumerate(others)}
    clusters = {
        f"c{at}": sample.groups(grouping).codes for at, grouping in enumerate(model.clusters or (unit,))
    }
    outcome = sample.values(model.response) - (0 if offset is None else offset)
    frame = pd.DataFrame({"y": outcome, **columns, **means, **effects, **clusters})
    formula = f"y ~ {' + '.join([*columns, *means])} | {' + '.join(effects) or 0}"
    request = fit.request if model.clusters else CovarianceRequest("CR1", fit.request.ssc)
    pooled = fit.refit(bind(parse_formula(formula), frame, cluster=list(clusters), weights=weights), request)
    tested = [name for name in means if name in pooled.coef.index]
    if not tested:
        raise EstimationError(
            "No regressor's unit mean varies apart from the other terms, so there is nothing to test."
        )
    labels = {name: f"mean of {term}" for name, term in zip(means, fit.coef.index, strict=True)}
    if withheld := [labels[name] for name in tested if name not in pooled.testable_terms]:
        raise EstimationError(
            f"There is no valid test of {listing(withheld)}: one cluster alone identifies it, or its error is zero. "
            "Run the Mundlak test on a fit without that regressor."
        )
    test = pooled.wald(tested)
    cautions = [replace(found, terms=tuple(labels[name] for name in found.terms)) for found in test.cautions]
    covariance = pooled.covariance
    for name, grouping in zip(clusters, model.clusters or (unit,), strict=True):
        covariance = covariance.replace(f" {name} (", f" {grouping.label} (", 1)
    return replace(
        test,
        title=f"Mundlak test of random against fixed effects of {unit.label}",
        restrictions=test.restrictions.set_axis([labels[name] for name in tested]),
        cautions=tuple(cautions),
        covariance=covariance,
        notes=(f"A small p-value rejects random effects. The regression is {pooled.verification}.",),
    )


def _f_statistic(coef: np.ndarray, covariance: np.ndarray) -> float:
    """NaN where the covariance is singular, or zero but for rounding."""
    return wald_chi2(coef, covariance) / len(coef) if np.trace(covariance) > 1e-16 * coef @ coef else np.nan


def first_stage(fit: "LinearFit") -> pd.DataFrame:
    model, names = fit.model, endogenous_terms(fit)

    def tests(of: "LinearFit") -> np.ndarray:
        def ask(on: Any) -> np.ndarray:
            stages = on.first_stages(of.request)
            return np.array([(_f_statistic(coef, v.matrix), len(coef), v.df.min()) for coef, v in stages])

        def compare(r: np.ndarray, python: np.ndarray) -> list[Check]:
            # NaN marks a singular covariance.
            return [close("first stage", np.nan_to_num(r, nan=-1), np.nan_to_num(python, nan=-1))]

        return of.ask(ask, compare).answer

    plain = model.with_only_cluster(None)
    own, iid = tests(fit), tests(fit.refit(plain, CovarianceRequest("iid", fit.request.ssc)))
    table = pd.DataFrame(
        own, index=pd.Index(names, name="term"), columns=["f", "df_numerator", "df_denominator"]
    )
    return table.assign(p_value=[f_tail(*row) for row in own], f_iid=iid[:, 0])
