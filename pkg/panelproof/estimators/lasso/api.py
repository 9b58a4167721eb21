"""Choosing terms by the lasso, cross-validated over whole units."""

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.data.panel import Panel
from panelproof.errors import FormulaError, OptionError, check_choice, listing, warn, whole
from panelproof.estimators.common.binary_outcome import with_binary_outcome
from panelproof.estimators.common.checking import check_engine, run_checked
from panelproof.estimators.common.glm_fit import SelectedFormula, choose_family, provenance_of
from panelproof.estimators.common.in_python.problem import usable_sample
from panelproof.estimators.lasso import in_r as in_r
from panelproof.estimators.lasso.checks import compare_lasso
from panelproof.estimators.lasso.in_python import fit_lasso
from panelproof.estimators.lasso.plots import lasso_curve
from panelproof.estimators.lasso.records import LASSO_FAMILIES, LassoPath
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.model import BoundModel
from panelproof.formula.spec import parse_formula
from panelproof.formula.writing import write_formula
from panelproof.progress import showing_time
from panelproof.results.families import family_named
from panelproof.results.summary import Summarised, Summary, lay_out
from panelproof.results.verification import Provenance, Verification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_FOLDS = 100
_RULES = {
    "min": "the lowest held-out deviance",
    "1se": "the largest within one standard error of the lowest deviance",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LassoSelection(Summarised):
    """The result of `lasso_select`."""

    formula: str  # the given one with only the selected terms, ready for gee or glmm
    selected: tuple[str, ...]  # terms; a factor is selected if any of its dummies is
    rejected: tuple[str, ...]
    coef: pd.Series  # penalised, on the regressors' own scale
    penalty: float  # glmnet's lambda
    path: pd.DataFrame  # penalty, deviance, std_error, n_columns
    folds: pd.Series  # from 0, indexed as the rows used
    family: str
    rule: str
    seed: int
    cluster: str
    verification: Verification
    provenance: Provenance

    def __getstate__(self) -> dict[str, Any]:
        # As with a saved fit, the data's index stays behind.
        return vars(self) | {"folds": self.folds.reset_index(drop=True)}

    def plot(self) -> "Figure":
        """The held-out deviance by penalty."""
        return lasso_curve(self.path, self.penalty)

    def summary(self) -> Summary:
        facts = {
            "Observations": f"{len(self.folds):,}",
            "Folds": f"{self.folds.max() + 1}, by {self.cluster}, seed {self.seed}",
            "Penalty": f"{self.penalty:.4g}, {_RULES[self.rule]}",
            "Selected": self.formula,
            "Left out": ", ".join(self.rejected) or "no terms",
            "Computed by": str(self.provenance),
            "Verification": str(self.verification),
        }
        table = self.coef[self.coef != 0].to_frame("penalised estimate")
        note = "A fit of the selected formula has tests only on other units than these."
        return lay_out(f"{family_named(self.family).title} lasso", table, facts, [note])


def lasso_select(
    formula: str,
    data: Any,
    *,
    family: str = "poisson",
    folds: int = 10,
    rule: str = "min",
    seed: int = 0,
    cluster: str | None = None,
    offset: Any = None,
    weights: Any = None,
    engine: str = "r",
    verify: bool = True,
) -> LassoSelection:
    """Select terms by glmnet's lasso, with all of a unit's rows in one fold.

    A later fit to the same units withholds its tests, which would ignore the selection.

    Args:
        formula: "visits ~ age + female + factor(edlevel)". Random effects take no part, and stay in the result.
        data: A `Panel` or, with `cluster`, a pandas, Polars or Arrow frame.
        family: "poisson", "binomial" or "gaussian".
        folds: The number of folds.
        rule: "min" takes the penalty with the lowest held-out deviance, and "1se" the largest within one
            standard error of that.
        seed: For dealing the units into folds.
        cluster: The column whose rows stay together. By default a Panel's unit.
        offset: A column, an expression such as "log(exposure)" or an array, on the link's scale.
        weights: A column, an expression or an array.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    engine, spec = check_engine(engine, verify), parse_formula(formula)
    rule = check_choice("rule", rule, _RULES)
    check_parts(spec, "lasso_select", {"offsets", "failures", "random_effects"})
    family = choose_family(family, LASSO_FAMILIES, spec)
    spec = with_binary_outcome(spec, data, family)
    if not spec.regressors.intercept:
        raise FormulaError("The lasso needs an intercept. Remove the 0 or -1 from the formula.")
    cluster = data.unit if cluster is None and isinstance(data, Panel) else cluster
    model = bind(spec, data, cluster=cluster, weights=weights, offset=offset)
    if len(model.clusters) != 1:
        raise OptionError(
            "Folds keep each unit's rows together. Give one column as cluster=, or pass a Panel."
        )
    assigned = _deal_folds(model, family, folds, seed)
    with showing_time("Selecting terms"):
        checked = run_checked(
            engine,
            verify,
            in_r=lambda: in_r.fit_lasso(model, family, assigned),
            in_python=lambda: fit_lasso(model, family, assigned),
            compare=lambda r, python: compare_lasso(
                model, r, python, (_choose(r, rule), _choose(python, rule))
            ),
        )
    found = checked.answer
    at, design, (deviance, errors) = _choose(found, rule), found.design, _curve(found)
    if design.collinear:
        warn(f"Dropped {listing(map(model.column_name, design.collinear))}: collinear with earlier terms.")
    active = {
        frozenset(v for v, _ in key) for key, value in zip(design.keys, found.coef[at], strict=True) if value
    }
    # The columns of a poly() or a spline are one term of the formula.
    written: dict[object, list[tuple[int, ...]]] = {}
    for term in model.regressors.terms:
        written.setdefault(tuple(model.variables[v].basis or v for v in term), []).append(term)
    chosen = [any(frozenset(term) in active for term in same) for same in written.values()]
    labels = np.array([model.term_name(tuple((v, None) for v in same[0])) for same in written.values()])
    terms = tuple(term for term, keep in zip(spec.regressors.terms, chosen, strict=True) if keep)
    path = {"penalty": found.penalties, "deviance": deviance, "std_error": errors}
    selected = SelectedFormula(write_formula(spec, terms=terms, fixed_effects=()))
    if (label := model.clusters[0].label) in model.source.frame:
        selected.units = pd.Series(model.source.frame[label][design.used].unique(), name=label)
    return LassoSelection(
        formula=selected,
        selected=tuple(labels[chosen].tolist()),
        rejected=tuple(labels[np.logical_not(chosen)].tolist()),
        coef=pd.Series(
            found.coef[at], index=pd.Index(model.column_names(design.keys), name="term"), name="estimate"
        ),
        penalty=float(found.penalties[at]),
        path=pd.DataFrame(path | {"n_columns": np.count_nonzero(found.coef[:, 1:], axis=1)}),
        folds=pd.Series(assigned, index=model.source.frame.index, name="fold")[design.used],
        family=family,
        rule=rule,
        seed=seed,
        cluster=label,
        verification=checked.verification,
        provenance=provenance_of(checked, engine, "glmnet"),
    )


def _deal_folds(model: BoundModel, family: str, folds: int, seed: int) -> np.ndarray:
    """A fold for each of the model's rows, from its unit's place among the sorted labels."""
    sample = usable_sample(model, family, whole=False)
    units = sample.groups(model.clusters[0])
    if not (isinstance(folds, numbers.Integral) and 3 <= folds <= min(units.n, MAX_FOLDS)):
        raise OptionError(
            f"folds={folds!r} must be a whole number from 3 to {MAX_FOLDS}, and at most the {units.n:,} units."
        )
    rng = np.random.default_rng(whole("seed", seed, 0))
    assigned = np.zeros(model.n_rows, dtype=np.int32)
    assigned[sample.used] = (rng.permutation(units.n) % folds)[units.codes]
    return assigned


def _curve(path: LassoPath) -> tuple[np.ndarray, np.ndarray]:
    """The mean held-out deviance and its standard error over the folds, as cv.glmnet has them."""
    mean = np.average(path.fold_deviance, axis=1, weights=path.fold_weights)
    spread = np.average((path.fold_deviance - mean[:, None]) ** 2, axis=1, weights=path.fold_weights)
    return mean, np.sqrt(spread / (len(path.fold_weights) - 1))


def _choose(path: LassoPath, rule: str) -> int:
    deviance, errors = _curve(path)
    lowest = np.nanargmin(deviance)
    # Where the curve is flat to rounding, the largest penalty wins.
    return int(
        np.argmax(deviance <= deviance[lowest] * (1 + 1e-7) + (errors[lowest] if rule == "1se" else 0))
    )
