"""Dynamic panel GMM."""

from functools import partial
from typing import Any

from panelproof.data.panel import Panel
from panelproof.errors import OptionError, check_flag
from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.gmm.fit import GMMFit, fit_gmm
from panelproof.estimators.gmm.instruments import with_instruments
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.spec import parse_formula
from panelproof.preparing import Prepared, in_two_steps


@in_two_steps
def gmm(
    formula: str,
    data: Any,
    *,
    instruments: str | None = None,
    system: bool = False,
    steps: int = 2,
    time_effects: bool = True,
    collapse: bool | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[GMMFit]:
    """Arellano and Bond's difference GMM, or Blundell and Bond's system GMM, for many units and few periods.

    Args:
        formula: The model in levels, such as "n ~ l(n, 1:2) + w".
        data: A `Panel`.
        instruments: The lags that are instruments, such as "l(n, 2:99) + l(w, 1:3)": from 2 for an endogenous
            variable, and from 1 for a predetermined one. By default, all the outcome's from 2. A regressor whose
            variable is not listed is its own instrument.
        system: Add the equation in levels, with a constant, and lagged changes for instruments.
        steps: 1, or 2 with Windmeijer's correction. Errors are clustered by unit in both.
        time_effects: Add an effect for each period.
        collapse: One instrument for each lag, in place of one for each lag and period. If it is not named,
            they are not collapsed, and system GMM with under 20 units for each instrument withholds its tests
            of the instrumented terms.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    spec = parse_formula(formula)
    check_parts(spec, "gmm")
    if not isinstance(data, Panel):
        raise OptionError("gmm needs units and times. Pass pp.Panel(data, unit=..., time=...).")
    for name, value in {
        "system": system,
        "time_effects": time_effects,
        "collapse": collapse or False,
    }.items():
        check_flag(name, value)
    if steps not in (1, 2):
        raise OptionError(f"steps={steps!r} must be 1 or 2.")
    data.keys.grid.require_step("gmm")
    model = bind(spec, data, cluster=data.unit)
    model, request = with_instruments(
        model, instruments, time_effects, bool(system), int(steps), bool(collapse)
    )
    request = request._replace(is_collapse_named=collapse is not None)
    return partial(fit_gmm, model, request, check_engine(engine, verify), verify)
