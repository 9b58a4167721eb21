"""pyfixest's results, as arrays and the conventions that their settings declare."""

from typing import Any

import numpy as np
import pandas as pd

from panelproof.auditing.arrays import ranks, unsupported, unsupported_version
from panelproof.auditing.claims import EXACT, claim_of
from panelproof.auditing.linear import Engine
from panelproof.auditing.recipes import Recipe
from panelproof.auditing.regressions import Regression, audit_regression
from panelproof.auditing.verdict import Audit

_KINDS = {"hetero": "HC1", "CRV1": "CR1", "CRV3": "CR3"} | {
    k: k for k in ("iid", "HC1", "HC2", "HC3", "NW", "DK")
}
_COUNTS = {"none": "columns", "nonnested": "levels", "full": "every level"}
# pyfixest stops demeaning at 1e-6. It stops a Poisson fit on the deviance, with weights that are one step old.
_DEMEANED, _POISSON = 1e-5, 5e-4
_MISTAKEN = (
    "Beware: pyfixest held the fixed effects in another order than its formula's, which can make it take the "
    "wrong one for the clusters and count too few parameters. That order can change from one Python session to "
    "the next, so prefer the refit's standard errors."
)


def audit_result(result: Any, engine: Engine) -> Audit:
    name = type(result).__name__
    if name not in ("Feols", "Feiv", "Fepois") or result._vcov_type_detail not in _KINDS:
        raise unsupported(
            f"pyfixest's {name}" + (": audit each of its to_list()" if name == "FixestMulti" else "")
        )
    if result._lean or not result._store_data:
        raise unsupported("a pyfixest result without its data (lean=True or store_data=False)")
    if result._has_weights and result._weights_type != "aweights":
        raise unsupported("frequency weights")
    poisson, terms, kind = name == "Fepois", list(result._coefnames), _KINDS[result._vcov_type_detail]
    if not terms:
        raise unsupported("a model without coefficients")
    tolerance = _DEMEANED if result._n_fe > 1 else EXACT
    values = (result.coef(), result.se(), result.pvalue())
    claim = claim_of(
        f"pyfixest {result._method}", terms, values, result._N, _POISSON if poisson else tolerance
    )
    rows = result._data
    effects = pd.DataFrame(result._fe).items() if result._has_fixef else ()
    # pyfixest keeps its regressors only net of the fixed effects, which leaves the model the same.
    problem = Regression(
        outcome=(result._depvar, result._Y_untransformed.loc[rows.index]),
        regressors=result._X / np.sqrt(result._irls_weights)[:, None] if poisson else result._Xd[terms],
        estimator="fepois" if poisson else "feols",
        weights=result._weights_df if result._has_weights else None,
        offset=result._offset_df,
        effects={f"effect {at + 1}": labels for at, (_, labels) in enumerate(effects)},
        omitted={name: rows[name].astype(float) for name in result._collin_vars if name in rows},
        kind=kind,
    )
    if name == "Feiv":
        instruments = list(result._coefnames_z)
        problem.endogenous = tuple(at for at, term in enumerate(terms) if term not in instruments)
        problem.instruments = {column: result._Zd[column] for column in instruments if column not in terms}
    if kind in ("CR1", "CR3"):
        problem.clusters = dict(result._cluster_df.iloc[:, :2].items())
        if kind == "CR3" and len(problem.clusters) > 1:
            raise unsupported("a two-way CRV3 covariance")
    if kind in ("NW", "DK"):
        periods = ranks(rows[result._time_id])
        if kind == "DK":
            units = np.arange(len(rows))
        else:
            units = ranks(rows[result._panel_id]) if result._panel_id else 0 * periods
        problem.calendar, problem.lag, problem.by_rows = (units, periods), result._lag, kind == "NW"
    recipe = _recipe(result._ssc_dict, kind, poisson)
    if (
        problem.clusters
        and problem.effects
        and recipe.counted == "levels"
        and (mistaken := _mistaken_for_clusters(result))
    ):
        recipe, problem.notes = recipe._replace(left_out=mistaken), (_MISTAKEN,)
    return audit_regression(claim, problem, recipe, engine)


def _mistaken_for_clusters(result: Any) -> tuple[int, ...]:
    """pyfixest pairs the effects' names, in the formula's order, with their columns, which may be in another."""
    names, clusters = result._fixef.replace("^", "_").split("+"), list(result._cluster_df)
    columns = [column.removeprefix("__fixed_effect__(").removesuffix(")") for column in result._k_fe.index]
    pairs = enumerate(zip(names, columns, strict=False))
    return tuple(at for at, (name, column) in pairs if name in clusters and column not in clusters)


def _recipe(ssc: dict[str, Any], kind: str, poisson: bool) -> Recipe:
    if absent := sorted({"k_fixef", "k_adj", "G_adj", "G_df"} - ssc.keys()):
        raise unsupported_version("pyfixest", f"setting {absent[0]}")
    count, is_grouped = _COUNTS[ssc["k_fixef"]], kind in ("CR1", "CR3", "NW", "DK")
    t_test = "clusters" if is_grouped else "residual"
    recipe = Recipe("pyfixest", test="normal" if poisson else t_test, residual=count)
    # Its plain iid variance divides by n - 1.
    is_plain_iid = kind == "iid" and not poisson
    if ssc["k_adj"]:
        recipe = recipe._replace(counted=count, less=int(not kind.startswith("HC") and not is_plain_iid))
    elif is_plain_iid:
        recipe = recipe._replace(counted="one")
    if is_grouped and ssc["G_adj"]:
        recipe = recipe._replace(groups="min" if ssc["G_df"] == "min" else "each")
    return recipe
