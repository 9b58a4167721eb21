"""From a user's options to a covariance request, and from its answer to words."""

import math
import numbers
from typing import Any

from panelproof.data.panel import Panel
from panelproof.errors import OptionError, check_choice, listing
from panelproof.estimators.linear.records import (
    CLUSTERED,
    CONVENTIONS,
    COVARIANCES,
    SERIAL,
    TESTS,
    Covariance,
    CovarianceRequest,
)
from panelproof.formula.binding import Clusters
from panelproof.formula.model import BoundModel
from panelproof.formula.spec import Spec
from panelproof.formula.writing import write_term

MAX_LAG = 10_000

_OTHER_NAMES = {
    "driscoll-kraay": "DK",
    "newey-west": "NW",
    "hetero": "HC1",
    "robust": "HC1",
    "cluster": "CR1",
    "jackknife": "CR3",
    "crv1": "CR1",
    "crv3": "CR3",
}
_IN_WORDS = {
    "CR2": "CR2 (bias-reduced)",
    "CR3": "CR3 (jackknife)",
    "DK": "Driscoll-Kraay",
    "NW": "Newey-West",
}


def choose_covariance(
    vcov: str | None,
    ssc: str | None,
    lag: int | None,
    cluster: Clusters,
    spec: Spec,
    unit: str | None,
    has_clusters: bool = False,
    df: str | float | None = None,
    usual_ssc: str = "fixest",
) -> tuple[CovarianceRequest, Clusters]:
    """The request, and the clusters that it needs. `unit` is the Panel's, where there is one."""
    usual = unit or (write_term(spec.fixed_effects[0], "^") if spec.fixed_effects else None)
    given = cluster is not None and cluster != [] and cluster != ()
    df = _check_df(df)
    if usual and not (unit or has_clusters) and cluster is None and vcov is None:
        _refuse_combination(spec)
    if vcov is None and df == "satterthwaite":
        kind = "CR2"
    elif vcov is None:
        kind = "CR1" if given or has_clusters or (usual and cluster is None) else "HC1"
    else:
        spelt = str(vcov).lower().replace("_", "-").replace(" ", "-")
        kind = _OTHER_NAMES.get(spelt) or check_choice("vcov", vcov, COVARIANCES)
    if kind in CLUSTERED and not (given or usual or has_clusters):
        raise OptionError(
            f"vcov={kind!r} needs clusters. Give cluster=, or pass a Panel to cluster by its unit."
        )
    if given and kind not in CLUSTERED:
        raise OptionError(
            f"vcov={kind!r} does not use clusters. Leave out cluster=, or choose one of CR0 to CR3."
        )
    if kind in SERIAL and unit is None:
        raise OptionError(f"vcov={kind!r} needs units and times. Pass pp.Panel(data, unit=..., time=...).")
    if lag is not None and not (kind in SERIAL and isinstance(lag, numbers.Integral) and 0 <= lag <= MAX_LAG):
        raise OptionError(
            f"lag={lag!r} must be a whole number from 0 to {MAX_LAG:,}, with vcov='DK' or 'NW'."
        )
    if df == "satterthwaite" and kind != "CR2":
        raise OptionError(f"df='satterthwaite' is the test of CR2, not of {kind}. Leave out df= or vcov=.")
    if df in ("effective", "clusters") and kind not in CLUSTERED:
        raise OptionError(f"df={df!r} needs a clustered covariance. Give cluster=, or leave out df=.")
    request = CovarianceRequest(
        kind,
        check_choice("ssc", usual_ssc if ssc is None else ssc, CONVENTIONS),
        lag and int(lag),
        None if df == "satterthwaite" else df,
        is_default=vcov is None and ssc is None and df is None,
    )
    return request, (cluster if given else usual) if kind in CLUSTERED else None


def _refuse_combination(spec: Spec) -> None:
    """Errors are as a rule correlated across the cells of origin^year, so those cells are too fine to cluster by."""
    first = spec.fixed_effects[0]
    if len(first) > 1:
        raise OptionError(
            f"The first fixed effect, {write_term(first, '^')}, is a combination, and clustering by it can make the "
            f"standard errors far too small. Say what to cluster by, such as cluster={write_term(first[:1], '^')!r}, "
            "or for trade flows the pair, as in cluster='origin^destination'. Or give vcov=, or pass a Panel."
        )


def _check_df(df: str | float | None) -> str | float | None:
    if df is None:
        return None
    if isinstance(df, str):
        return check_choice("df", df, TESTS)
    if isinstance(df, bool) or not isinstance(df, numbers.Real) or not df > 0:
        raise OptionError(f"df={df!r} must be a number above zero, or one of {listing(TESTS)}.")
    return "z" if math.isinf(df) else float(df)


def covariance_name(kind: str) -> str:
    return _IN_WORDS.get(kind, kind)


def describe_covariance(model: BoundModel, request: CovarianceRequest, covariance: Covariance) -> str:
    kind = covariance_name(request.kind)
    if model.clusters:
        counts = zip(model.clusters, covariance.n_clusters, strict=True)
        kind += ", clustered by " + " and ".join(
            f"{grouping.label} ({count:,})" for grouping, count in counts
        )
    if request.kind in SERIAL:
        kind += f", lag {covariance.lag} over {covariance.n_clusters[0]:,} periods"
    if request.kind in ("CR2", "CR3", "HC2", "HC3"):
        correction = "corrected by leverage" + (", Satterthwaite tests" if request.is_satterthwaite else "")
    elif request.kind in ("CR0", "HC0"):
        correction = "no correction"
    else:
        correction = f"{request.ssc} correction with K = {covariance.n_parameters:,}"
    if request.df == "effective":
        correction += ", tests on the effective clusters"
    return f"{kind}; {correction}" + (
        "; repaired to be positive semi-definite" if covariance.repaired else ""
    )


def unit_of(data: Any) -> str | None:
    return data.unit if isinstance(data, Panel) else None
