"""Wooldridge's test for serial correlation. Its two regressions are fitted and checked as the fit was."""

from typing import TYPE_CHECKING

import pandas as pd

from panelproof.data.panel import Panel
from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.sample import Sample, combine, is_nested
from panelproof.errors import EstimationError, OptionError, UnsupportedError, check_choice, listing
from panelproof.estimators.common.outcome_lags import outcome_lags
from panelproof.estimators.linear.records import CLUSTERED, CovarianceRequest
from panelproof.estimators.linear.specification import MANY_CLUSTERS, SpecificationTest, together
from panelproof.formula.binding import bind

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit


def serial_correlation(fit: "LinearFit", vcov: str | None) -> SpecificationTest:
    model = fit.model
    if fit.estimator != "feols" or model.endogenous or model.varying_slopes:
        raise UnsupportedError(
            "The test for serial correlation is for least squares without instruments or varying slopes."
        )
    if model.unit_codes is None or model.periods is None or model.source.grid is None:
        raise OptionError(
            "The test for serial correlation needs a fit on pp.Panel(data, unit=..., time=...)."
        )
    if lags := outcome_lags(fit):
        raise UnsupportedError(
            f"With the lagged outcome {listing(lags)}, this test would reject uncorrelated errors. "
            "Fit pp.gmm, and read its ar(2)."
        )
    model.source.grid.require_step("The test for serial correlation")
    kind = check_choice("vcov", vcov or "CR1", CLUSTERED)

    sample = Sample(model, fit.used)
    units, periods = combine([sample.select(model.unit_codes)]), sample.select(model.periods)
    ways = [(grouping.label, sample.groups(grouping)) for grouping in model.clusters]
    ways = [way for way in ways if is_nested(units, way[1])] or [(str(model.source.unit), units)]
    label, clusters = min(ways, key=lambda way: way[1].n)
    design, offset = fill_columns(sample, [key for key in fit.keys if key]), sample.offset()
    columns = {f"x{at}": values for at, values in enumerate(design.T)}
    changing = [groups for groups in map(sample.groups, model.fixed_effects) if not is_nested(units, groups)]
    effects = {f"e{at}": groups.codes for at, groups in enumerate(changing)}
    outcome = sample.values(model.response) - (0 if offset is None else offset)
    keys = {"unit": units.codes, "period": periods - periods.min(), "cluster": clusters.codes}
    frame = pd.DataFrame({"y": outcome, **keys, **columns, **effects})

    def regress(formula: str, on: pd.DataFrame, kind: str) -> "LinearFit":
        panel = Panel(on, "unit", "period", step=1)
        cluster = None if kind == "iid" else "cluster"
        bound = bind(formula, panel, cluster=cluster, weights=sample.weights())
        return fit.refit(bound, CovarianceRequest(kind, "stata"))

    # An effect's change depends on its level now and a period ago.
    pairs = " + ".join(f"{name}^l({name})" for name in effects) or "0"
    try:
        changes = regress(
            f"d(y) ~ {' + '.join(['1', *map('d({})'.format, columns)])} | {pairs}", frame, "iid"
        )
        frame = frame.assign(change=changes.residuals)
        on_lag = regress("change ~ l(change)", frame, kind)
    except EstimationError as error:
        raise EstimationError(
            "The test for serial correlation needs several units with three consecutive periods, "
            "and errors that vary."
        ) from error
    if vcov is None and on_lag.effective_clusters["l(change)"] < MANY_CLUSTERS:
        on_lag = on_lag.with_vcov("CR2")
    test = on_lag.wald("l(change) = -0.5")
    return SpecificationTest(
        title="Wooldridge's test for serial correlation",
        null="the errors are uncorrelated over time, so that successive changes in them have a correlation "
        f"of -0.5 (estimated: {on_lag.coef['l(change)']:.3f})",
        statistic=test.statistic,
        df=(1, test.df_denominator),
        covariance=on_lag.covariance.replace("by cluster (", f"by {label} (", 1),
        verification=together(changes.verification, on_lag.verification),
    )
