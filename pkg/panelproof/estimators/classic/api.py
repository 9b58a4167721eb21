"""First differences."""

from typing import Any

from panelproof.data.panel import Panel
from panelproof.errors import OptionError
from panelproof.estimators.classic.fit import ClassicFit, fit_classic
from panelproof.estimators.classic.records import COVARIANCES, Request
from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.linear.covariance_options import choose_covariance
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.model import BoundModel
from panelproof.formula.spec import parse_formula
from panelproof.preparing import Prepared, in_two_steps


@in_two_steps
def first_difference(
    formula: str,
    data: Any,
    *,
    cluster: str | None = None,
    vcov: str | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[ClassicFit]:
    """Least squares on the changes between consecutive periods. No change spans a gap.

    Args:
        formula: The model in levels, "y ~ x + z". Its intercept drops out with the unit effects. For a trend,
            add the time column, and for time effects `factor(year)`.
        data: A `Panel`.
        cluster: One column. By default the unit.
        vcov: "CR2" by default, or "CR1" where every coefficient rests on 200 effective clusters. Also "CR0",
            "CR3" and "iid".
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    model, request = _bound("first_difference", formula, data, cluster, vcov)
    data.keys.grid.require_step("A first difference")
    engine = check_engine(engine, verify)
    return lambda: _warned(fit_classic(model, request, engine, verify))


def _bound(
    estimator: str, formula: str, data: Any, cluster: str | None, vcov: str | None
) -> tuple[BoundModel, Request]:
    spec = parse_formula(formula)
    check_parts(spec, estimator)
    if not isinstance(data, Panel):
        raise OptionError(f"{estimator} needs units and times. Pass pp.Panel(data, unit=..., time=...).")
    chosen, clusters = choose_covariance(vcov or "CR2", "stata", None, cluster, spec, data.unit)
    if chosen.kind not in COVARIANCES:
        raise OptionError(f"{estimator} has no vcov={vcov!r}. Choose from {', '.join(COVARIANCES)}.")
    model = bind(spec, data, cluster=clusters)
    if len(model.clusters) > 1:
        raise OptionError(f"{estimator} clusters one way. Give one cluster= column.")
    return model, Request(estimator, chosen.kind if vcov else None)


def _warned(fit: ClassicFit) -> ClassicFit:
    fit.give_warnings()
    return fit
