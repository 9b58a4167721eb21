"""Each engine searches a mixed model's likelihood by itself. The higher maximum wins, and the other confirms it."""

from functools import partial

import numpy as np

from panelproof.engines.r import client
from panelproof.engines.threads import one_blas_thread
from panelproof.errors import EstimationError, LimitError
from panelproof.estimators.common.checking import Checked, Once, run_checked
from panelproof.estimators.common.records import has_one_intercept
from panelproof.estimators.mixed import in_r as in_r
from panelproof.estimators.mixed.checks import compare_mixed, have_same_layout
from panelproof.estimators.mixed.in_python.fitting import fit_mixed
from panelproof.estimators.mixed.in_python.pooled import fit_pooled
from panelproof.estimators.mixed.records import SAME_HEIGHT, Maximum, MixedEstimate, MixedRequest
from panelproof.formula.model import BoundModel

# For "auto" where the Python engine, which finds the number, has no answer.
_POINTS_FOR_R_ALONE = 25


def run_mixed(model: BoundModel, request: MixedRequest, engine: str, verify: bool) -> Checked[MixedEstimate]:
    if not model.random_effects:
        return run_checked(
            engine,
            verify,
            in_r=partial(in_r.fit_pooled, model, request),
            in_python=partial(fit_pooled, model, request),
            compare=partial(compare_mixed, model),
        )
    search = _Search(model, request)
    with one_blas_thread():
        if engine == "r" or (verify and search.python.answer_if_any()):
            search.reconcile()
    return run_checked(
        engine,
        verify,
        in_r=lambda: search.with_findings(search.r.result()),
        in_python=lambda: search.with_findings(search.python.result()),
        compare=partial(compare_mixed, model),
    )


def _choices(estimate: MixedEstimate) -> tuple[int, bool]:
    """What the Python engine chooses for both: the number of points, and whether the default is clustered."""
    return estimate.nagq, estimate.clustered is not None


class _Search:
    def __init__(self, model: BoundModel, request: MixedRequest) -> None:
        self._model, self._request = model, request
        self.python = Once(partial(fit_mixed, model, request))
        self.r = Once(self._fit_in_r)
        self._maxima: list[MixedEstimate] = []
        self._unaided_loglik: float | None = None

    def reconcile(self) -> None:
        """Where R found more than Python did, Python searches again with R's answer as one more start."""
        if (r := self.r.answer_if_any()) is None or (python := self.python.answer_if_any()) is None:
            return
        if have_same_layout(r, python) and r.loglik > python.loglik + SAME_HEIGHT:
            self.python = Once(partial(fit_mixed, self._model, self._request, r))
            if (again := self.python.answer_if_any()) and _choices(again) != _choices(r):
                self.r = Once(self._fit_in_r)
                self.r.run()

    def with_findings(self, estimate: MixedEstimate) -> MixedEstimate:
        """The estimate, with what either engine learnt of the other maxima and of the quadrature."""
        python = self.python.answer_if_any()
        lower: list[Maximum] = []
        for other in filter(None, [python, *self._maxima]):
            if other.nagq == estimate.nagq and have_same_layout(other, estimate):
                for maximum in (Maximum(other.loglik, other.coef), *other.lower_maxima):
                    is_new = all(abs(maximum.loglik - known.loglik) > 10 * SAME_HEIGHT for known in lower)
                    if is_new and maximum.loglik < estimate.loglik - 10 * SAME_HEIGHT:
                        lower.append(maximum)
        shift = 0 if self._request.nagq else np.nan
        return estimate._replace(
            quadrature_shift=python.quadrature_shift if python else shift,
            lower_maxima=tuple(sorted(lower, key=lambda maximum: -maximum.loglik)),
            excess=python.excess if python else None,
            unaided_loglik=self._unaided_loglik,
        )

    def _fit_in_r(self) -> MixedEstimate:
        """From lme4's own fit and then, if that is not the Python engine's answer, from that answer too."""
        request = self._request
        if request.nagq is None:
            if not (is_simple := has_one_intercept(self._model)):
                # Choosing a grid is slow, and the news that R will be slow too must not wait for it.
                in_r.announce_wait(self._model, request)
            self._search_or_refuse()
            python, alone = self.python.answer_if_any(), _POINTS_FOR_R_ALONE if is_simple else 1
            request = request._replace(nagq=python.nagq if python else alone)
        try:
            with client.while_waiting(self._search_or_refuse):
                own = in_r.fit_mixed(self._model, request, None)
            if (settled := self._with_chosen_vcov(request)) != request:
                own = in_r.fit_mixed(self._model, settled, None)
        except EstimationError:
            if (python := self.python.answer_if_any()) is None:
                raise
            self._unaided_loglik = -np.inf
            return in_r.fit_mixed(self._model, self._with_chosen_vcov(request), python)
        self._unaided_loglik = own.unaided_loglik
        self._maxima.append(own)
        python = self.python.answer_if_any()
        if python is None or all(check.ok for check in compare_mixed(self._model, own, python)):
            return own
        second = in_r.fit_mixed(self._model, settled, python)
        return own if own.loglik > second.loglik + SAME_HEIGHT else second

    def _with_chosen_vcov(self, request: MixedRequest) -> MixedRequest:
        python = self.python.answer_if_any()
        return (
            request._replace(vcov="cluster")
            if request.vcov == "auto" and python and python.clustered
            else request
        )

    def _search_or_refuse(self) -> None:
        # lme4 would spend minutes on a model past the limits. An error here stops it.
        if isinstance(error := self.python.error_if_any(), LimitError):
            raise error
