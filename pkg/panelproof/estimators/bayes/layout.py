"""A bound formula as the Bayesian engine's arrays, and the names of what comes back."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, FormulaError, listing
from panelproof.estimators.bayes.in_python.problem import Draws, Effects, Problem
from panelproof.estimators.common.in_python import problem as glm
from panelproof.estimators.common.in_python.separation import refuse_separation
from panelproof.estimators.common.in_python.terms import build_terms, refuse_unidentified
from panelproof.estimators.common.prediction import group_labels
from panelproof.estimators.common.records import Design
from panelproof.formula.model import BoundModel, ColumnKey, Grouping
from panelproof.results.families import family_named


class BlockLayout(NamedTuple):
    grouping: int  # a position in `Layout.groupings`
    keys: list[ColumnKey]
    terms: list[str]
    groups: pd.Index

    @property
    def label(self) -> str:
        return str(self.groups.name)

    def sd_name(self, position: int) -> str:
        return f"sd({self.terms[position]} | {self.label})"


class Layout(NamedTuple):
    model: BoundModel
    family: str
    design: Design
    groupings: list[Grouping]
    blocks: list[BlockLayout]

    @property
    def keys(self) -> list[ColumnKey]:
        return self.design.keys

    def dispersion_name(self) -> str:
        name = str(family_named(self.family).dispersion)
        return f"{name}(outcome)" if name in self.model.column_names(self.keys) else name

    def components(self) -> list[tuple[str, str, str]]:
        """The group, term and other term of each parameter after the coefficients, as glmm names them."""
        found = []
        for block in self.blocks:
            found += [(block.label, term, "") for term in block.terms]
            found += [(block.label, *pair) for pair in itertools.combinations(block.terms, 2)]
        if family_named(self.family).is_normal:
            found.append(("Residual", "", ""))
        return found

    def arrays(self, sample: Sample, codes: Sequence[np.ndarray], with_outcome: bool = True) -> Problem:
        """The rows of any sample under this layout."""
        model, offset = self.model, sample.offset()
        outcome = sample.values(model.response).copy() if with_outcome else np.zeros(sample.n)
        failures = model.failures if with_outcome else None
        return Problem(
            self.family,
            outcome,
            np.ones(sample.n) if failures is None else outcome + sample.values(failures),
            np.zeros(sample.n) if offset is None else offset,
            fill_columns(sample, self.keys),
            tuple(codes),
            tuple(Effects(block.grouping, fill_columns(sample, block.keys)) for block in self.blocks),
        )

    def fitted_arrays(self) -> Problem:
        sample = Sample(self.model, self.design.used)
        return self.arrays(sample, [sample.groups(grouping).codes for grouping in self.groupings])

    def parameters(self, draws: Draws) -> pd.DataFrame:
        """The draws of all but the groups' effects, with a column for each parameter."""
        columns = dict(zip(self.model.column_names(self.keys), draws.coef.T, strict=True))
        for block, root in zip(self.blocks, draws.roots, strict=True):
            sds = np.linalg.norm(root, axis=2)
            columns |= {block.sd_name(at): values for at, values in enumerate(sds.T)}
            for a, b in itertools.combinations(range(len(block.terms)), 2):
                name = f"cor({block.terms[a]}, {block.terms[b]} | {block.label})"
                columns[name] = (root[:, a] * root[:, b]).sum(axis=1) / (sds[:, a] * sds[:, b])
        if family_named(self.family).dispersion:
            columns[self.dispersion_name()] = draws.dispersion
        return pd.DataFrame(columns).rename_axis(index="draw", columns="parameter")


def lay_out_model(model: BoundModel, family: str) -> Layout:
    sample = glm.usable_sample(model, family, whole=True)
    planned = plan_columns(sample, model.regressors)
    basis, kept, transform = glm.standard_basis(sample, planned)
    design = glm.describe_design(sample, planned, kept.tolist())
    if not 0 < len(design.keys) < sample.n:
        raise EstimationError(
            f"The model has {len(design.keys)} coefficients for {sample.n} rows. It needs at least one, and more rows."
        )
    terms = build_terms(sample, None)
    shares, trials = glm.outcome_and_weights(sample)
    refuse_unidentified(
        terms, glm.Problem(family_named(family), design, basis, transform, shares, trials, np.zeros(0))
    )
    groupings = list(dict.fromkeys(block.grouping for block in model.random_effects))
    blocks = [
        BlockLayout(groupings.index(by), term.keys, model.column_names(term.keys), group_labels(sample, by))
        for (_, by), term in zip(model.random_effects, terms, strict=True)
    ]
    names = Counter(f"({term} | {block.label})" for block in blocks for term in block.terms)
    if twice := [name for name, count in names.items() if count > 1]:
        raise FormulaError(
            f"The random effect {listing(twice)} appears twice. For a slope without an intercept, write (0 + x | g)."
        )
    return Layout(model, family, design, groupings, blocks)


def check_separation(layout: Layout, problem: Problem, with_own_prior: Collection[str]) -> None:
    """A separating term's posterior is its prior's tail, which only a prior that the user chose can justify."""
    model = layout.model
    keys = [key for key in layout.keys if not key or model.column_name(key) not in with_own_prior]
    if not problem.distribution.is_discrete or not any(keys):
        return
    sample = Sample(model, layout.design.used)
    basis, _, transform = glm.standard_basis(sample, keys)
    sides = problem.distribution.sides(problem.outcome / problem.trials)
    try:
        refuse_separation(sample, keys, basis, transform, sides)
    except EstimationError as error:
        raise EstimationError(f"{error} Or say how large its effect can be, with priors=.") from None
