"""Linear and Poisson regression with fixed effects."""

from functools import partial
from typing import Any

from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.linear import sunab
from panelproof.estimators.linear.covariance_options import choose_covariance, unit_of
from panelproof.estimators.linear.fit import LinearFit, Method
from panelproof.estimators.linear.fitting import fit_model
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.estimators.linear.several import Arguments, Plan, prepare_fits
from panelproof.formula.binding import Clusters, bind, check_parts
from panelproof.formula.spec import Spec, parse_formula
from panelproof.formula.syntax import Call
from panelproof.formula.writing import write_formula, write_with_terms_first
from panelproof.preparing import Prepared, in_two_steps
from panelproof.results.several import SeveralFits


@in_two_steps
def feols(
    formula: str,
    data: Any,
    *,
    cluster: Clusters = None,
    weights: Any = None,
    subset: Any = None,
    keep_singletons: bool = False,
    vcov: str | None = None,
    ssc: str | None = None,
    df: str | float | None = None,
    lag: int | None = None,
    split: str | None = None,
    fsplit: str | None = None,
    client: Any = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[LinearFit | SeveralFits]:
    """Least squares with any number of fixed effects, and optionally instruments.

    Args:
        formula: "y ~ x + z | id + year", or with instruments "y ~ x | id + year | d ~ z". With a sunab() term,
            the result holds the averages over cohorts, and its `source` is the fit.
        data: A `Panel`, or a pandas, Polars or Arrow frame.
        cluster: Up to three columns. By default a Panel's unit, or a frame's first fixed effect unless that
            is a combination.
        weights: A column, an expression or an array of analytic weights.
        subset: The rows to fit: a condition such as "year >= 2004", or a mask. The others still serve as lags.
        keep_singletons: Whether rows that are alone in a fixed effect stay, and count, as in Stata's xtreg.
        vcov: "CR1" by default, or "HC1" with nothing to cluster by. Also "CR0", "CR2", "CR3", "HC0",
            "HC2", "HC3", "iid", "DK" (Driscoll-Kraay) and "NW" (Newey-West). If none of `vcov`, `ssc`
            and `df` is given and few clusters inform some term, the default moves to "CR2".
        ssc: The small-sample convention: "fixest" by default, "lsdv", "statsmodels", "stata" or "linearmodels".
        df: The tests' degrees of freedom, by default the covariance's own: "satterthwaite" (of CR2), "effective"
            (the effective clusters less one), "clusters" (their number less one), "z" or a number.
        lag: The longest lag of "DK" and "NW". By default the fourth root of the number of periods.
        split: A column, for a fit to each of its levels. With this, or with c(y1, y2), sw, csw, sw0, csw0 or mvsw
            in the formula, the result is a mapping of names to fits.
        fsplit: As `split`, with a fit to all the rows first.
        client: A Dask client, over which several fits are spread.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """

    def plan(spec: Spec, request: CovarianceRequest, **shared: Any) -> Plan:
        options = {"weights": weights, "keep_singletons": keep_singletons, **shared}
        if term := sunab.sunab_term(spec):
            design = sunab.bind_cohorts(spec, term, data, **options)
            return Plan(design.model, Method("feols"), request, partial(sunab.average_cohorts, design))
        return Plan(bind(spec, data, **options), Method("feols"), request)

    covariance = {"vcov": vcov, "ssc": ssc, "df": df, "lag": lag, "cluster": cluster}
    call = Arguments("feols", formula, data, covariance, subset, split, fsplit, client, engine, verify)
    return prepare_fits(call, plan)


@in_two_steps
def fepois(
    formula: str,
    data: Any,
    *,
    offset: Any = None,
    cluster: Clusters = None,
    weights: Any = None,
    subset: Any = None,
    keep_singletons: bool = False,
    vcov: str | None = None,
    ssc: str | None = None,
    df: str | float | None = None,
    lag: int | None = None,
    split: str | None = None,
    fsplit: str | None = None,
    client: Any = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[LinearFit | SeveralFits]:
    """Poisson pseudo-maximum likelihood with fixed effects.

    Rows that the fixed effects predict to be zero are dropped and counted. A regressor that does so
    has no finite estimate, which is an error that names it. The other arguments are those of `feols`.

    Args:
        formula: "deaths ~ tax + offset(log(population)) | state + year".
        offset: A column, an expression such as "log(population)" or an array, on the log scale.
    """

    def plan(spec: Spec, request: CovarianceRequest, **shared: Any) -> Plan:
        model = bind(spec, data, weights=weights, offset=offset, keep_singletons=keep_singletons, **shared)
        return Plan(model, Method("fepois"), request)

    covariance = {"vcov": vcov, "ssc": ssc, "df": df, "lag": lag, "cluster": cluster}
    call = Arguments("fepois", formula, data, covariance, subset, split, fsplit, client, engine, verify)
    return prepare_fits(call, plan)


@in_two_steps
def lsdv(
    formula: str,
    data: Any,
    *,
    cluster: Clusters = None,
    weights: Any = None,
    subset: Any = None,
    vcov: str | None = None,
    ssc: str | None = None,
    df: str | float | None = None,
    lag: int | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[LinearFit]:
    """`feols` with a dummy for each level of each fixed effect, by R's lm and sandwich.

    The dummies come first, so that a regressor which they absorb is the column dropped. Singletons stay.
    The arguments are those of `feols`, and `ssc` is "lsdv" by default.
    """
    spec = parse_formula(formula)
    check_parts(spec, "lsdv")
    dummies = [(Call("factor" if len(term) == 1 else "interaction", term),) for term in spec.fixed_effects]
    request, cluster = choose_covariance(
        vcov, ssc, lag, cluster, spec, unit_of(data), df=df, usual_ssc="lsdv"
    )
    expanded = parse_formula(write_formula(spec, terms=(*dummies, *spec.regressors.terms), fixed_effects=()))
    written = write_with_terms_first(spec, dummies)
    model = bind(expanded, data, cluster=cluster, weights=weights, subset=subset, written=written)
    return partial(fit_model, model, Method("lsdv"), request, check_engine(engine, verify), verify)
