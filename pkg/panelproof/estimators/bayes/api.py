"""Bayesian hierarchical models, sampled by PyMC."""

import secrets
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from panelproof.errors import LimitError, OptionError, whole
from panelproof.estimators.bayes import convergence as posterior_convergence
from panelproof.estimators.bayes.fit import Posterior
from panelproof.estimators.bayes.in_python.problem import OFFERED_FAMILIES
from panelproof.estimators.bayes.in_python.sampling import Run, Settings, sample
from panelproof.estimators.bayes.in_python.scaling import Scaling
from panelproof.estimators.bayes.layout import Layout, check_separation, lay_out_model
from panelproof.estimators.bayes.priors import choose_priors
from panelproof.estimators.common.binary_outcome import with_binary_outcome
from panelproof.estimators.common.glm_fit import choose_family, is_after_selection
from panelproof.extras import require
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.spec import parse_formula
from panelproof.preparing import Prepared, in_two_steps
from panelproof.results.families import family_named
from panelproof.results.fit import coefficient_fields
from panelproof.results.verification import Provenance, Verification

MAX_STORED_VALUES = 5 * 10**8


@in_two_steps
def bayes(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    offset: Any = None,
    priors: Mapping[str, str] | None = None,
    draws: int = 1000,
    tune: int = 200,
    chains: int = 4,
    target_accept: float = 0.9,
    seed: int | None = None,
    n_jobs: int = -1,
) -> Prepared[Posterior]:
    """The posterior of a mixed model, or of a regression without random effects.

    A high R-hat, a low effective sample size, divergences and a second mode are warnings.
    Ctrl-C returns nothing.

    Args:
        formula: As in `glmm`: "visits ~ age + (1 + age | id) + (1 | year)". It may hold offset(), and
            cbind(successes, failures) on the left.
        data: A `Panel`, or a pandas, Polars or Arrow frame.
        family: "gaussian", "binomial", "poisson" or "negative_binomial".
        offset: A column, an expression such as "log(exposure)" or an array, on the link's scale.
        priors: Priors to use in place of the defaults, in the data's units, such as
            {"age": "normal(0, 0.1)", "sd(id)": "exponential(1)"}. `bayes_priors` lists the names.
        draws: The draws to keep from each chain.
        tune: The draws that each chain first spends on tuning.
        chains: The number of chains, two or more.
        target_accept: The sampler's acceptance rate. Nearer 1, it is slower and diverges less.
        seed: Makes the draws repeatable. Without one, a seed is chosen and shown in the summary.
        n_jobs: The most processes for the chains of a long run; -1 is one a core. The draws do not depend on it.
    """
    require("bayes", "pp.bayes")
    if not isinstance(target_accept, float) or not 0 < target_accept < 1:
        raise OptionError(f"target_accept={target_accept!r} must lie between 0 and 1, such as 0.95.")
    settings = Settings(
        whole("draws", draws, 20),
        whole("tune", tune, 20),
        whole("chains", chains, 2),
        target_accept,
        secrets.randbelow(2**31) if seed is None else whole("seed", seed, 0),
    )
    n_jobs = -1 if n_jobs == -1 else whole("n_jobs", n_jobs, 1)
    layout = _lay_out(formula, data, family, offset)
    _check_size(layout, settings)
    problem = layout.fitted_arrays()
    scaling = Scaling(problem)
    chosen, table = choose_priors(layout, scaling, priors)
    check_separation(layout, problem, table.index[table["source"] == "user"])
    after_selection = is_after_selection(formula, layout.model)
    return lambda: _posterior(
        layout, sample(scaling, chosen, settings, n_jobs), settings, table, after_selection
    )


def _posterior(
    layout: Layout, run: Run, settings: Settings, priors: pd.DataFrame, after_selection: bool
) -> Posterior:
    parameters = layout.parameters(run.draws)
    diagnostics = posterior_convergence.diagnose(layout, run, parameters, settings.chains)
    model, design, coef = layout.model, layout.design, run.draws.coef
    versions = {name: version(name) for name in ("pymc", "arviz", "numpy")}
    post = Posterior(
        estimator="bayes",
        title=f"{family_named(layout.family).title} posterior, {family_named(layout.family).link().name} link",
        **coefficient_fields(model, design.keys, coef.mean(axis=0), np.atleast_2d(np.cov(coef.T)), np.inf),
        covariance="posterior",
        used=design.used,
        dropped=design.dropped,
        collinear=tuple(map(model.column_name, design.collinear)),
        verification=Verification("r", reason="no second engine samples a posterior"),
        provenance=Provenance("bayes", "PyMC's NUTS", versions),
        family=layout.family,
        link=family_named(layout.family).link().name,
        verify=False,
        after_selection=after_selection,
        selection_voids_tests=True,
        layout=layout,
        settings=settings,
        run=run,
        draws=parameters,
        priors=priors,
        diagnostics=diagnostics,
        problems=tuple(posterior_convergence.problems(diagnostics, run, parameters, settings)),
    )
    post.give_warnings()
    return post


def bayes_priors(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    offset: Any = None,
    priors: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """The priors that `bayes` would use with the same arguments, without sampling."""
    layout = _lay_out(formula, data, family, offset)
    return choose_priors(layout, Scaling(layout.fitted_arrays()), priors)[1]


def _lay_out(formula: str, data: Any, family: str, offset: Any) -> Layout:
    spec = parse_formula(formula)
    check_parts(spec, "bayes")
    family = choose_family(family, OFFERED_FAMILIES, spec)
    return lay_out_model(bind(with_binary_outcome(spec, data, family), data, offset=offset), family)


def _check_size(layout: Layout, settings: Settings) -> None:
    width = len(layout.keys) + sum(len(block.groups) * len(block.terms) for block in layout.blocks)
    if (n_draws := settings.draws * settings.chains) * width > MAX_STORED_VALUES:
        raise LimitError(
            f"{n_draws:,} draws of {width:,} coefficients and effects are over the limit of "
            f"{MAX_STORED_VALUES:,} values. Lower draws=, or use glmm."
        )
