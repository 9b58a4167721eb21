"""GMM in the R engine."""

import numpy as np

from panelproof.engines.r import costs
from panelproof.engines.r.models import call_on
from panelproof.estimators.common.in_r import read_design, scalars
from panelproof.estimators.gmm.records import Answer, Request
from panelproof.formula.model import BoundModel
from panelproof.progress import expect_r_to_take


def fit(model: BoundModel, request: Request) -> Answer:
    variables, first, last = np.array(request.instruments, dtype=np.int32).T.copy()
    described = request._asdict() | {
        "instruments": {"variables": variables + 1, "first": first, "last": last},
        "instrumented": np.array(request.instrumented, dtype=np.int32) + 1,
        "time": None if request.time is None else request.time + 1,
        "orders": np.array(request.orders, dtype=np.int32),
    }
    expect_r_to_take(costs.pgmm(model, (last - first + 1).tolist(), request.system, request.collapse))
    reply = call_on(model, "fit_gmm", request=described)
    return Answer(
        design=read_design(model, reply),
        **{name: reply[name] for name in ("coef", "vcov", "ar", "subsets")},
        **scalars(reply, "n_units n_instruments is_singular hansen two_step_hansen"),
    )
