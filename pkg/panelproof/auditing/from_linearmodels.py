"""linearmodels' results, as arrays and the conventions that their settings declare."""

from typing import Any

import numpy as np
import pandas as pd

from panelproof.auditing.arrays import Columns, ranks, unsupported
from panelproof.auditing.claims import claim_of
from panelproof.auditing.linear import Engine
from panelproof.auditing.recipes import Recipe
from panelproof.auditing.regressions import Regression, audit_regression
from panelproof.auditing.verdict import Audit
from panelproof.engines.python.sample import combine
from panelproof.estimators.classic.variances import swamy_arora, unit_means

_TRANSFORMED = ("RandomEffects", "BetweenOLS", "FirstDifferenceOLS")
_RESULTS = ("PanelResults", "PanelEffectsResults", "RandomEffectsResults", "IVResults", "OLSResults")
_KINDS = {
    "HomoskedasticCovariance": "iid",
    "HeteroskedasticCovariance": "HC1",
    "ClusteredCovariance": "CR1",
    "DriscollKraay": "DK",
}


def audit_result(result: Any, engine: Engine) -> Audit:
    if type(result).__name__ not in _RESULTS:
        raise unsupported(f"linearmodels' {type(result).__name__}, which is not fitted or is of another kind")
    name = type(result.model).__name__
    if name not in ("IV2SLS", "PanelOLS", "PooledOLS", *_TRANSFORMED):
        raise unsupported(f"linearmodels' {name}")
    values = (result.params, result.std_errors, result.pvalues)
    claim = claim_of(f"linearmodels {name}", result.params.index, values, result.nobs)
    return audit_regression(claim, *(_two_stage if name == "IV2SLS" else _panel)(result), engine)


def _kind(covariance: Any) -> str:
    name = type(covariance).__name__
    if name not in _KINDS or (
        name == "DriscollKraay" and covariance._kernel not in ("bartlett", "newey-west")
    ):
        raise unsupported(f"linearmodels' {name} covariance with these options")
    return _KINDS[name]


def _clusters(covariance: Any, kind: str) -> Columns:
    ways = np.asarray(covariance._clusters).reshape(len(covariance._clusters), -1).T if kind == "CR1" else ()
    return {f"cluster {at + 1}": labels for at, labels in enumerate(ways)}


def _weights(values: np.ndarray) -> np.ndarray | None:
    return None if (values == 1).all() else values


def _two_stage(result: Any) -> tuple[Regression, Recipe]:
    model, covariance = result.model, result._cov_estimator
    kind, n_exogenous = _kind(covariance), model.exog.shape[1]
    problem = Regression(
        outcome=(model.dependent.cols[0], model.dependent.ndarray),
        regressors=np.hstack([model.exog.ndarray, model.endog.ndarray]),
        endogenous=tuple(range(n_exogenous, len(result.params))),
        instruments=dict(zip(model.instruments.cols, model.instruments.ndarray.T, strict=True)),
        weights=_weights(model.weights.ndarray),
        clusters=_clusters(covariance, kind),
        kind=kind,
    )
    recipe = Recipe("linearmodels")
    if result.debiased:
        clustered = kind == "CR1"
        recipe = recipe._replace(
            counted="rank", less=int(clustered), groups="each" if clustered else "none", test="residual"
        )
    return problem, recipe


def _panel(result: Any) -> tuple[Regression, Recipe]:
    model, covariance = result.model, result._deferred_cov.__self__
    name, kind = type(model).__name__, _kind(covariance)
    data = pd.DataFrame(np.hstack([model.dependent.values2d, model.exog.values2d]), model.dependent.index)
    weights, effects = _weights(model.weights.values2d), {}
    if name in _TRANSFORMED:
        if weights is not None:
            raise unsupported(f"a weighted {name}")
        rows, data = data.groupby(level=0).size(), _transformed(name, data, result)
        # The result shows reweight=True only in its weighted residuals.
        if name == "BetweenOLS" and not np.array_equal(result.wresids, result.resids):
            weights = rows.reindex(data.index).to_numpy()
    elif name == "PanelOLS":
        levels = {"entity": model.entity_effects, "time": model.time_effects}
        effects = {label: data.index.codes[at] for at, (label, wanted) in enumerate(levels.items()) if wanted}
        if model.other_effects:
            effects |= {
                f"other {at + 1}": codes for at, codes in enumerate(model._other_effect_cats.values2d.T)
            }
    problem = Regression(
        outcome=(model.dependent.vars[0], data.iloc[:, 0]),
        regressors=data.iloc[:, 1:],
        weights=weights,
        effects=effects,
        clusters=_clusters(covariance, kind),
        kind=kind,
        centred=bool(model.has_constant),
    )
    if kind == "DK":
        if covariance._bw != int(covariance._bw):
            raise unsupported("a bandwidth that is not a whole number")
        problem.calendar = (np.arange(len(data)), ranks(data.index.get_level_values(-1)))
        problem.lag = int(covariance._bw)
    if covariance._debiased:
        counted = "every level" if covariance._extra_df else "columns"
    else:
        counted = "effects" if covariance._extra_df else "zero"
    group_debias = problem.kind == "CR1" and covariance._group_debias
    return problem, Recipe(
        "linearmodels",
        counted=counted,
        less=int(group_debias),
        groups="each" if group_debias else "none",
        test="residual" if covariance._debiased else "normal",
        residual="every level",
    )


def _transformed(name: str, data: pd.DataFrame, result: Any) -> pd.DataFrame:
    """The outcome and regressors of the pooled regression that the estimator amounts to."""
    if name == "BetweenOLS":
        return data.groupby(level=0).mean().reindex(result.resids.index)
    if name == "FirstDifferenceOLS":
        units, periods = data.index.codes[0], ranks(data.index.get_level_values(1))
        earlier = data.set_axis(pd.MultiIndex.from_arrays([units, periods + 1]))
        changes = data - earlier.reindex(pd.MultiIndex.from_arrays([units, periods])).to_numpy()
        return changes.reindex(result.resids.index)
    data = data[[*data.columns[1:], 0]]  # the outcome goes last
    units, columns = combine([data.index.codes[0]]), np.asfortranarray(data, dtype=float)
    means, reported = unit_means(columns, units), result.variance_decomposition["Effects"]
    # The result does not record whether small_sample=True chose the second of these.
    candidates = [swamy_arora(columns, means, units, harmonic) for harmonic in (True, False)]
    variances = min(candidates, key=lambda candidate: abs(candidate.unit - reported))
    return (data - (means * variances.shares(units.sizes)[:, None])[units.codes]).sort_index(axis=1)
