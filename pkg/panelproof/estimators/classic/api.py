"""Random effects, the between estimator and first differences."""

from dataclasses import replace
from typing import Any, TypeVar, cast

from panelproof.data.panel import Panel
from panelproof.errors import OptionError, check_flag
from panelproof.estimators.classic.fit import ClassicFit, RandomEffectsFit, choose_request, fit_classic
from panelproof.estimators.classic.mundlak import with_unit_means
from panelproof.estimators.classic.records import Request
from panelproof.estimators.common.checking import check_engine
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.model import BoundModel
from panelproof.formula.spec import parse_formula
from panelproof.preparing import Prepared, in_two_steps

Result = TypeVar("Result", bound=ClassicFit)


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


@in_two_steps
def between(
    formula: str,
    data: Any,
    *,
    cluster: str | None = None,
    vcov: str | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[ClassicFit]:
    """Least squares on the units' means, each unit counting once. The arguments are those of `random_effects`."""
    model, request = _bound("between", formula, data, cluster, vcov)
    engine = check_engine(engine, verify)
    return lambda: _warned(fit_classic(model, request, engine, verify))


@in_two_steps
def random_effects(
    formula: str,
    data: Any,
    *,
    mundlak: bool = False,
    cluster: str | None = None,
    vcov: str | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[RandomEffectsFit]:
    """Feasible GLS with a random effect for each unit, and Swamy and Arora's variances.

    Args:
        formula: "y ~ x + z". For time effects, add `factor(year)`.
        data: A `Panel`, balanced or not.
        mundlak: Add each regressor's unit mean, as `mean_x`. The slopes are then those of fixed effects.
        cluster: One column, whose groups hold whole units. By default the unit.
        vcov: As in `first_difference`.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    model, request = _bound("random_effects", formula, data, cluster, vcov)
    engine = check_engine(engine, verify)
    check_flag("mundlak", mundlak)

    def work() -> RandomEffectsFit:
        fitted, means = with_unit_means(model) if mundlak else (model, {})
        fit = cast(RandomEffectsFit, fit_classic(fitted, request, engine, verify))
        return _warned(replace(fit, mundlak_terms=tuple(means.values())))

    return work


def _bound(
    estimator: str, formula: str, data: Any, cluster: str | None, vcov: str | None
) -> tuple[BoundModel, Request]:
    spec = parse_formula(formula)
    check_parts(spec, estimator)
    if not isinstance(data, Panel):
        raise OptionError(f"{estimator} needs units and times. Pass pp.Panel(data, unit=..., time=...).")
    request, clusters = choose_request(estimator, spec, data.unit, cluster, vcov)
    model = bind(spec, data, cluster=clusters)
    if len(model.clusters) > 1:
        raise OptionError(f"{estimator} clusters one way. Give one cluster= column.")
    return model, request


def _warned(fit: Result) -> Result:
    fit.give_warnings()
    return fit
