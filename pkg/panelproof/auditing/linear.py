"""A linear or Poisson model, refitted once, and its numbers under any small-sample recipe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from panelproof.auditing.arrays import Arrays, write_terms
from panelproof.auditing.claims import Numbers, Step
from panelproof.auditing.recipes import COUNTS, GROUP_FACTORS, SAMPLES, Recipe, recipe_of
from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.sample import Sample, combine
from panelproof.estimators.linear.fit import LinearFit, Method
from panelproof.estimators.linear.fitting import fit_model
from panelproof.estimators.linear.in_python.covariance import count_parameters
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.formula.binding import bind
from panelproof.formula.model import INTERCEPT, BoundModel, Grouping
from panelproof.results.families import POISSON, family_named

_POWERS = {"none": 0, "min": 1, "each": 1, "jackknife": -1}  # of G/(G-1)


class Engine(NamedTuple):
    name: str
    verify: bool

    def fit(
        self, model: BoundModel, kind: str, lag: int | None = None, estimator: str = "feols"
    ) -> LinearFit:
        return fit_model(model, Method(estimator), CovarianceRequest(kind, "fixest", lag), *self, quiet=True)


class Refit:
    """The refit's numbers for the claimed `terms`, which are named as the refit names them.

    With `centred`, the terms are those of the regression within the fixed effects with the grand means added
    back, which is how linearmodels and Stata give such a model a constant.
    """

    def __init__(self, fit: LinearFit, terms: Sequence[str], centred: bool = False) -> None:
        self.fit, self.terms, self.centred = fit, list(terms), centred and bool(fit.model.fixed_effects)
        self.kind, self.poisson = fit.request.kind, family_named(fit.family) is POISSON
        self.start = recipe_of(fit.request.ssc, self.kind, self.poisson)  # the refit's own
        # The terms as combinations of the fit's, where they are not its own.
        self.mixing: np.ndarray | None = None
        self._samples: dict[str, Sample] = {}
        self._pieces: dict[str, list[np.ndarray]] = {}
        self.fits = [fit]
        self.periods: Any = fit.model.periods  # those that a correction counts

    def sample(self, which: str) -> Sample:
        if which not in self._samples:
            masks = {
                "informative": self.fit.used,
                "usable": None,
                "all": np.ones(self.fit.model.n_rows, dtype=bool),
            }
            self._samples[which] = Sample(self.fit.model, masks[which])
        return self._samples[which]

    def n_groups(self, which: str) -> list[int]:
        """The number of clusters in each term of the covariance, or of periods."""
        sample, model = self.sample(which), self.fit.model
        if not model.clusters:
            return [len(np.unique(sample.select(self.periods)))] if self.kind in ("DK", "NW") else []
        ways = [sample.groups(grouping) for grouping in model.clusters]
        if len(ways) == 2:
            ways.append(combine([way.codes for way in ways]))
        return [way.n for way in ways]

    def count(self, rule: str, which: str, within_clusters: bool = True, left_out: Sequence[int] = ()) -> int:
        sample, model = self.sample(which), self.fit.model
        if rule in ("zero", "one", "columns"):
            return {"zero": 0, "one": 1, "columns": max(len(self.terms), len(self.fit.keys))}[rule]
        if rule == "effects":
            return self.count("every level", which) - self.count("columns", which)
        effects = [
            sample.groups(grouping) for at, grouping in enumerate(model.fixed_effects) if at not in left_out
        ]
        if left_out and not effects:
            return len(self.fit.keys) + 1
        solution: Any = SimpleNamespace(basis=np.empty((0, len(self.fit.keys))), effects=effects, sums={})
        if rule == "every level":
            return count_parameters(solution, "levels")
        return count_parameters(
            solution, rule, [sample.groups(way) for way in model.clusters if within_clusters]
        )

    def numbers(self, recipe: Recipe) -> Numbers:
        n, counts = self.sample(recipe.sample).n, self.n_groups(recipe.sample)
        coef, *plain = self._plain(recipe.sample)
        fewest = min(counts, default=0)
        with np.errstate(all="ignore"):
            sizes = np.array(
                counts if recipe.groups == "each" and counts else [fewest] * len(plain), dtype=float
            )
            factors = (sizes / (sizes - 1)) ** _POWERS[recipe.groups] * [1, 1, -1][: len(plain)]
            variances = factors @ plain * (n - recipe.less) / (n - self._parameters(recipe))
        return Numbers(
            coef, variances / (n if self.kind == "iid" and not self.poisson else 1), self._df(recipe), n
        )

    def _parameters(self, recipe: Recipe) -> int:
        return self.count(recipe.counted, recipe.sample, left_out=recipe.left_out)

    def _df(self, recipe: Recipe) -> Any:
        if recipe.test == "satterthwaite":
            return self.fit.df.reindex(self.terms).to_numpy()
        if recipe.test == "residual":
            return self.sample(recipe.sample).n - self.count(recipe.residual, recipe.sample, False)
        return min(self.n_groups(recipe.sample)) - 1 if recipe.test == "clusters" else np.inf

    def steps(self, target: Recipe) -> list[Step]:
        """From the refit to `target`, one choice at a time."""
        recipe, first = self.start, self.numbers(self.start)
        found = [Step("the refit", self.fit.covariance, first)]
        if self.fit.details.repaired:
            repaired = np.square(self.fit.se.reindex(self.terms).to_numpy())
            found = [
                found[0]._replace(
                    numbers=first._replace(variances=np.where(np.isnan(repaired), first.variances, repaired))
                ),
                Step(
                    "the two-way repair", "the covariance is left as it is, not positive semi-definite", first
                ),
            ]
        for changes in ({"sample"}, {"counted", "less"}, {"left_out"}, {"groups"}, {"test", "residual"}):
            before, recipe = recipe, recipe._replace(**{name: getattr(target, name) for name in changes})
            if recipe != before:
                found.append(Step(*self._describe(before, recipe), self.numbers(recipe)))
        return found

    def _describe(self, before: Recipe, after: Recipe) -> tuple[str, str]:
        if before.sample != after.sample:
            sizes = [
                f"n = {self.sample(each).n:,}"
                + "".join(f" and G = {count:,}" for count in self.n_groups(each)[:1])
                for each in (after.sample, before.sample)
            ]
            return "the sample", f"{SAMPLES[after.sample]}, so {sizes[0]}, not {sizes[1]}"
        new, old = map(self._parameters, (after, before))
        if before.left_out != after.left_out:
            return (
                "how K is counted",
                f"K leaves out a fixed effect that is not nested, so it is {new:,}, not {old:,}",
            )
        if (before.counted, before.less) != (after.counted, after.less):
            factors = [("(n-1)" if each.less else "n") + "/(n-K)" for each in (after, before)]
            counted = f"K counts {COUNTS[after.counted]}, so it is {new:,}, not {old:,}"
            factor = f"the variance is multiplied by {factors[0]}, not {factors[1]}"
            if new == old:
                return "n against n-1", factor
            return "how K is counted", counted + (f"; and {factor}" if before.less != after.less else "")
        if before.groups != after.groups:
            return (
                "G/(G-1)",
                f"the variance gets {GROUP_FACTORS[after.groups]}, where the refit has {GROUP_FACTORS[before.groups]}",
            )
        tests = [
            "z" if np.isinf(df := np.min(self._df(each))) else f"t({df:,.6g})" for each in (after, before)
        ]
        return (
            "t against z" if "z" in tests else "the degrees of freedom",
            f"p-values come from {tests[0]}, not {tests[1]}",
        )

    def _plain(self, which: str) -> list[np.ndarray]:
        """The coefficients, and then the variances in each term of the covariance, with no correction."""
        key = which if self.centred else ""
        if key not in self._pieces:
            self._pieces[key] = self._on_terms(self.fit, self._own_pieces)
            if self.centred:
                pooled, names = self._centred_fit(which)
                pieces = self._on_terms(pooled, list(self._pieces_of(pooled)), names)
                # Where the design implies the constant, its dummies mean something else in the refit.
                is_own = np.isfinite(self._pieces[key][0]) & (INTERCEPT in self.terms)
                self._pieces[key] = [
                    np.where(is_own, *pair) for pair in zip(self._pieces[key], pieces, strict=True)
                ]
        return self._pieces[key]

    @cached_property
    def _own_pieces(self) -> list[np.ndarray]:
        return list(self._pieces_of(self.fit))

    def _on_terms(
        self, fit: LinearFit, pieces: list[np.ndarray], names: Sequence[str] | None = None
    ) -> list[np.ndarray]:
        if self.mixing is not None:
            return [
                self.mixing @ fit.coef.to_numpy(),
                *(((self.mixing @ each) * self.mixing).sum(axis=1) for each in pieces),
            ]
        at = fit.coef.index.get_indexer(names or self.terms)
        return [np.append(values, np.nan)[at] for values in (fit.coef, *map(np.diag, pieces))]

    def _pieces_of(self, fit: LinearFit) -> Iterator[np.ndarray]:
        model, details, n = fit.model, fit.details, fit.nobs
        if len(model.clusters) == 2:
            both = Grouping("both", tuple(v for way in model.clusters for v in way.variables))
            for way in (*model.clusters, both):
                one_way = replace(model, clusters=(way,), same_fit_as=model.same_fit_as or model)
                self.fits.append(fit.refit(one_way, CovarianceRequest("CR0", "fixest")))
                yield self.fits[-1].vcov.to_numpy()
            return
        # The refit's own correction, undone.
        recipe, count = self.start, min(details.n_clusters, default=2)
        factor = (count / (count - 1)) ** _POWERS[recipe.groups]
        if recipe.counted != "zero":
            factor *= (1 if self.kind == "iid" and not self.poisson else n - recipe.less) / (
                n - details.n_parameters
            )
        yield fit.vcov.to_numpy() / factor

    def _centred_fit(self, which: str) -> tuple[LinearFit, list[str]]:
        fit, sample, arrays = self.fit, self.sample(which), Arrays()
        model, weights = fit.model, sample.weights()
        keys = dict(zip(fit.coef.index, fit.keys, strict=True))
        keys |= {
            model.column_name(key): key
            for key in fit.estimate.collinear
            if model.column_name(key) in self.terms
        }
        columns = fill_columns(sample, [*keys.values(), ((model.response, None),)])
        columns[:, -1] -= sample.offset() if model.offsets else 0
        means = np.average(columns, axis=0, weights=weights)
        Absorber([sample.groups(grouping) for grouping in model.fixed_effects], weights).remove(columns)
        *regressors, outcome = (columns + means).T
        names = {
            name: arrays.add(f"x{at}", values)
            for at, (name, values) in enumerate(zip(keys, regressors, strict=True))
        }
        names |= {INTERCEPT: INTERCEPT} if INTERCEPT in self.terms else {}
        formula = f"{arrays.add('y', outcome)} ~ {write_terms(list(names.values()))}"
        options: dict[str, Any] = {
            "cluster": [arrays.add("cluster", sample.groups(way).codes) for way in model.clusters],
            "weights": arrays.optional("weights", weights),
        }
        data: Any = arrays.frame()
        if model.unit_codes is not None and self.kind in ("DK", "NW"):
            data = arrays.panel(sample.select(model.unit_codes), sample.select(self.periods))
        self.fits.append(fit.refit(bind(formula, data, **options)))
        return self.fits[-1], [names.get(term, "") for term in self.terms]

    def faults(self) -> list[str]:
        """What went wrong in the further fits that the audit needed."""
        failed = [fit for fit in self.fits[1:] if fit.verification.status == "failed"]
        return [
            f"A step of the refit cannot be trusted. Its verification {fit.verification}."
            for fit in failed[:1]
        ]
