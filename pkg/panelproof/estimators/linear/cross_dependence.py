"""Pesaran's CD test for dependence between units, and the settings in which it is not valid."""

from typing import TYPE_CHECKING

import numpy as np

from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.least_squares import least_squares
from panelproof.engines.python.sample import Groups, Sample, combine, is_nested
from panelproof.engines.r import client
from panelproof.errors import EstimationError, LimitError, OptionError, UnsupportedError
from panelproof.estimators.common.checking import run_checked
from panelproof.estimators.common.checks import close
from panelproof.estimators.linear.in_python.dependence import pesaran
from panelproof.estimators.linear.specification import SpecificationTest

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit

MAX_UNITS_IN_R = 3000  # plm holds several matrices of all pairs
_LARGEST_BIAS = 0.5  # of a statistic that should be standard normal
_LARGEST_VARIANCE = 1.3  # five shared periods give 1.25


def cross_dependence(fit: "LinearFit") -> SpecificationTest:
    model = fit.model
    if fit.estimator != "feols" or model.varying_slopes:
        raise UnsupportedError("The test for cross-sectional dependence is for feols without varying slopes.")
    if model.unit_codes is None or model.periods is None:
        raise OptionError("The test for cross-sectional dependence needs a fit on a pp.Panel.")
    sample, periods = Sample(model, fit.used), model.periods[fit.used]
    units, periods = combine([sample.select(model.unit_codes)]), combine([periods - periods.min()])
    _refuse_time_effects(fit, sample, units, periods)
    residuals = fit.residuals.to_numpy() / fit.residuals.std()
    statistic, variance = pesaran(residuals, units, periods)
    if not variance <= _LARGEST_VARIANCE:
        raise EstimationError(
            "Pairs of units share too few periods for Pesaran's CD, which rejects too often with under five."
        )

    def in_r() -> float:
        if units.n > MAX_UNITS_IN_R:
            raise LimitError(f"plm takes {MAX_UNITS_IN_R:,} units at most.")
        given = {"residuals": residuals, "units": units.codes, "periods": periods.codes}
        return client.call("pesaran_cd", given).item()

    checked = run_checked(
        fit.engine if units.n <= MAX_UNITS_IN_R else "python",
        bool(fit.verification.checks),
        in_r=in_r,
        in_python=lambda: statistic,
        compare=lambda r, python: [*fit.verification.checks, close("CD", r, python, max(1, abs(r)))],
    )
    return SpecificationTest(
        title="Pesaran's CD test for cross-sectional dependence",
        null="the errors of different units are uncorrelated",
        statistic=checked.answer,
        df=None,
        verification=checked.verification,
    )


def _refuse_time_effects(fit: "LinearFit", sample: Sample, units: Groups, periods: Groups) -> None:
    """Each dimension of the periods' means that the fit removes makes the residuals correlate negatively."""
    columns = fill_columns(sample, [*fit.keys, ((fit.model.response, None),)])
    basis = least_squares(columns, [units], None, False).basis
    removed = (np.square(group_sums(basis, periods.codes, periods.n)) / periods.sizes[:, None]).sum()
    bias = np.sqrt(periods.n / 2) * removed / max(periods.n - 1, 1)
    effects = map(sample.groups, fit.model.fixed_effects)
    if bias > _LARGEST_BIAS or not all(is_nested(units, effect) for effect in effects):
        raise UnsupportedError(
            "Pesaran's CD is not valid after time effects, or after many regressors that all units share: "
            "it would reject independent errors. Test a fit without them."
        )
