"""The effect of a treatment that units start at different times."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from panelproof.errors import OptionError, check_choice, whole
from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.did.cleaning import clean
from panelproof.estimators.did.fit import DidEffects, estimate_effects
from panelproof.estimators.did.records import ADJUSTMENTS, CONTROLS, METHODS, DidRequest
from panelproof.estimators.did.timing import Layout, read_timing, require_panel
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.spec import parse_formula
from panelproof.preparing import Prepared, in_two_steps


@in_two_steps
def did(
    formula: str,
    data: Any,
    *,
    treated: str | None = None,
    cohort: str | None = None,
    method: str = "callaway_santanna",
    control: str | None = None,
    adjustment: str = "doubly_robust",
    anticipation: int = 0,
    window: Sequence[int] | None = None,
    bin_ends: bool = False,
    balance: int | None = None,
    weights: Any = None,
    cluster: str | None = None,
    vcov: str | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[DidEffects]:
    """Staggered difference in differences. The result holds the ATT, and `by` gives the other effects.

    Args:
        formula: "y ~ 1", or "y ~ x + z" with covariates.
        data: A `Panel`.
        treated: A column that is 1 from a unit's first treated period on, and otherwise 0.
        cohort: Or a column with each unit's first treated time, which is empty if it is never treated.
        method: "callaway_santanna", "imputation", "sun_abraham", or "twfe" for two-way fixed effects.
        control: "not_yet" treated units, the default, or those "never" treated. Only Callaway and Sant'Anna's
            method has the choice: Sun and Abraham's uses the never treated, and the others every untreated row.
        adjustment: How Callaway and Sant'Anna's method uses covariates: "doubly_robust", "weighting" or
            "regression".
        anticipation: The number of periods before treatment in which units may already respond.
        window: The first and last event times to report, such as (-5, 5). The ATT still uses them all.
        bin_ends: Pool the event times beyond the window into its ends.
        balance: Report event times up to this one, from only the cohorts that the panel follows for so long.
        weights: A column, an expression or an array, with one value for each unit.
        cluster: A column of groups of units. By default each unit is a cluster.
        vcov: By default, errors and t tests that hold with small cohorts. "equal_noise" gives them shorter
            intervals, by assuming that treated units are as noisy as controls. "analytic" gives the R package's own.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    engine, spec = check_engine(engine, verify), parse_formula(formula)
    check_parts(spec, "did")
    if (treated is None) == (cohort is None):
        raise OptionError(
            "Give one of treated=, a column of 0 and 1, and cohort=, a column of first treated times."
        )
    method, adjustment = (
        check_choice("method", method, METHODS),
        check_choice("adjustment", adjustment, ADJUSTMENTS),
    )
    if method != "callaway_santanna" and adjustment != "doubly_robust":
        raise OptionError(
            f"adjustment= is for method='callaway_santanna'. In {method}, covariates are regressors."
        )
    if vcov is not None:
        vcov = check_choice("vcov", vcov, ["analytic", "equal_noise"])
    request = DidRequest(
        method,
        _control(method, control),
        adjustment,
        whole("anticipation", anticipation, 0),
        vcov == "analytic",
        *_window(window, bin_ends),
        bool(bin_ends),
        None if balance is None else whole("balance", balance, 0),
        vcov == "equal_noise",
    )
    panel = require_panel(data, "did")
    model = bind(spec, panel, cluster=None if cluster == panel.unit else cluster, weights=weights)
    if len(model.clusters) > 1:
        raise OptionError("did takes one column as cluster=.")
    if (timing := treated or cohort) in model.source_names(model.regressors.variables):
        raise OptionError(f"The formula's right side is for covariates. Leave out {timing}, as in 'y ~ 1'.")
    layout = Layout(panel)
    design = clean(model, layout, read_timing(layout, model.source.frame, treated, cohort), request)
    return partial(estimate_effects, model, design, request, engine, verify)


def _control(method: str, control: str | None) -> str:
    own = "never" if method == "sun_abraham" else "not_yet"
    chosen = own if control is None else check_choice("control", control, CONTROLS)
    if method != "callaway_santanna" and chosen != own:
        raise OptionError(f"method={method!r} always has control={own!r}. Leave out control=.")
    return chosen


def _window(window: Sequence[int] | None, bin_ends: bool) -> tuple[float, float]:
    if window is None:
        if bin_ends:
            raise OptionError("bin_ends=True needs the ends. Give them as window=(-5, 5).")
        return -np.inf, np.inf
    ends = np.asarray(window)
    if ends.shape != (2,) or ends.dtype.kind != "i" or not ends[0] <= 0 <= ends[1]:
        raise OptionError(f"window={window!r} must be two whole numbers around 0, such as (-5, 5).")
    return float(ends[0]), float(ends[1])
