"""The classic estimators in the R engine."""

from panelproof.engines.r import costs
from panelproof.engines.r.models import call_on
from panelproof.estimators.classic.records import Answer, Request
from panelproof.estimators.common.in_r import read_design, scalars
from panelproof.estimators.linear.records import Covariance
from panelproof.estimators.linear.specification import MANY_CLUSTERS
from panelproof.formula.model import BoundModel
from panelproof.progress import expect_r_to_take


def fit(model: BoundModel, request: Request) -> Answer:
    expect_r_to_take(costs.plm(model))
    reply = call_on(model, "fit_classic", **request._asdict(), many_clusters=MANY_CLUSTERS)
    (vcov,), found = reply["vcov"], reply["covariance"]
    covariance = Covariance(
        matrix=found["matrix"],
        df=found["df"].astype(float),
        n_parameters=0 if vcov in ("CR2", "CR3") else len(reply["coef"]),
        n_clusters=() if vcov == "iid" else (reply["n_clusters"].item(),),
        one_cluster=tuple(int(at) - 1 for at in found["one_cluster"]),
    )
    return Answer(
        design=read_design(model, reply),
        coef=reply["coef"],
        vcov=vcov,
        covariance=covariance,
        natural_errors=reply["natural_errors"],
        effective_clusters=reply["effective_clusters"],
        variances=tuple(reply["variances"].tolist()),
        **scalars(reply, "n_rows n_units r2 test_df own_variances"),
    )


def breusch_pagan(model: BoundModel) -> float:
    return call_on(model, "breusch_pagan").item()
