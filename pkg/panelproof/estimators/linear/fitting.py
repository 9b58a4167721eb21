"""Running a linear model through the engines, until its default test is settled."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from panelproof.errors import OptionError
from panelproof.estimators.common.checking import Checked, run_checked
from panelproof.estimators.common.reading_checks import prepare_reading
from panelproof.estimators.linear import default_test, instruments
from panelproof.estimators.linear.checks import compare_fits
from panelproof.estimators.linear.covariance_options import describe_covariance
from panelproof.estimators.linear.records import SERIAL, CovarianceRequest
from panelproof.formula.model import BoundModel
from panelproof.progress import showing_time
from panelproof.results.fit import coefficient_fields
from panelproof.results.verification import Check, Provenance

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit, Method

Answer = TypeVar("Answer")


def ask_engines(
    model: BoundModel,
    method: "Method",
    engine: str,
    verify: bool,
    question: Callable[[Any], Answer],
    compare: Callable[[Answer, Answer], Sequence[Check]],
) -> Checked[Answer]:
    def in_python() -> Answer:
        answer = question(method.in_python(model))
        if verify:
            prepare_reading(model)
        return answer

    # The clock costs a thread, which a small fit in Python would feel.
    is_quick = model.n_rows < 20_000 and engine == "python" and not verify
    with contextlib.nullcontext() if is_quick else showing_time(method.estimator):
        return run_checked(
            engine,
            verify,
            in_r=lambda: question(method.in_r(model)),
            in_python=in_python,
            compare=compare,
        )


def fit_model(
    model: BoundModel,
    method: "Method",
    request: CovarianceRequest,
    engine: str,
    verify: bool,
    quiet: bool = False,
) -> "LinearFit":
    """`quiet` holds back the warnings about the data, for a variation of a fit that has given them."""
    first = _fit_under(model, method, method.first_request(request), engine, verify)
    under = partial(_fit_under, model, method, engine=engine, verify=first._checks_answers)
    fit = default_test.holding_its_size(first, under)
    if fit.verify != verify:
        # The other engine could not check the first fit, and has said so once.
        fit = replace(fit, verify=verify, verification=first.verification)
    fit = instruments.robust_to_weakness(fit)
    if not quiet:
        fit.give_warnings()
    return fit


def _fit_under(
    model: BoundModel, method: "Method", request: CovarianceRequest, engine: str, verify: bool
) -> "LinearFit":
    if request.kind in ("CR2", "CR3") and len(model.clusters) > 1:
        raise OptionError(
            f"{request.kind} is one-way. Give one cluster= column, or use CR1 or the wild bootstrap."
        )
    if request.kind in SERIAL and model.source.grid:
        model.source.grid.require_step(f"vcov={request.kind!r}")
    (estimate, covariance), other, verification = ask_engines(
        model, method, engine, verify, lambda on: on.fit(request), partial(compare_fits, model)
    )
    versions = estimate.versions | (other[0].versions if other else {})
    return method.result(
        estimator=method.estimator,
        **coefficient_fields(model, estimate.keys, estimate.coef, covariance.matrix, covariance.df),
        covariance=describe_covariance(model, request, covariance),
        used=estimate.used,
        dropped=estimate.dropped,
        collinear=tuple(map(model.column_name, estimate.collinear)),
        verification=verification,
        provenance=Provenance(engine, method.credit(engine, request.kind), versions),
        request=request,
        verify=verify,
        estimate=estimate,
        details=covariance,
    )
