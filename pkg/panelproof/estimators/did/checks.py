"""What the engines must agree on."""

import numpy as np

from panelproof.estimators.common.checks import TOLERANCE, close, close_estimates, same
from panelproof.estimators.did.cleaning import Design
from panelproof.estimators.did.records import KINDS, DidEstimate
from panelproof.results.verification import Check

# R's logit, and the demeaning inside didimputation, stop before the sixth digit.
_ITERATIVE_TOLERANCE = 1e-4


def term_names(design: Design, estimate: DidEstimate) -> list[str]:
    names = []
    for kind, place in zip(np.array(KINDS)[estimate.kinds], estimate.places, strict=True):
        label = place if kind in ("ATT", "event") else design.times[place]
        names.append("ATT" if kind == "ATT" else f"{kind}::{label}")
    return names


def rounding_error(design: Design) -> float:
    """The standard error below which only rounding is left."""
    outcome, seen = design.rollout.outcome, design.rollout.seen
    return 1e-8 * float(np.ptp(outcome if seen.all() else outcome[seen]))


def compare_did(design: Design, has_logit: bool, in_r: DidEstimate, in_python: DidEstimate) -> list[Check]:
    names = term_names(design, in_r)
    checks = [
        same("effects", names, term_names(design, in_python)),
        same("cells without overlap", *(np.argwhere(each.no_overlap).tolist() for each in (in_r, in_python))),
        same("collinear covariates", in_r.collinear, in_python.collinear),
    ]
    if not all(check.ok for check in checks):
        return checks
    tolerance, noise = _ITERATIVE_TOLERANCE if has_logit else TOLERANCE, rounding_error(design)
    pairs = [(each.coef, each.vcov) for each in (in_r, in_python)]
    errors = np.maximum(np.sqrt(np.diag(in_python.vcov).clip(min=0)), noise)
    cells = [np.nan_to_num(each.cells) for each in (in_r, in_python)]
    checks += [
        *close_estimates(names, pairs[0], pairs[1], (tolerance, tolerance), noise),
        close("cohort-by-period effects", cells[0], cells[1], errors.max(initial=noise), tolerance),
        close("degrees of freedom", in_r.df, in_python.df, name=names.__getitem__),
    ]
    if in_r.own_summary is not None:
        positions, estimates, own_errors = in_r.own_summary.T
        at, given = positions.astype(int) - 1, ~np.isnan(own_errors)
        theirs = np.append(estimates, own_errors[given])
        ours = np.append(in_python.coef[at], in_python.analytic_errors[at[given]])
        scale = np.append(errors[at], errors[at[given]])
        checks.append(close("the package's own aggregates", theirs, ours, scale, _ITERATIVE_TOLERANCE))
    return checks
