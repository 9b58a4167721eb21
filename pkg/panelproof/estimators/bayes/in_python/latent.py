"""All the random effects as one vector, with the sparse design and prior precision that go with it."""

import numpy as np
from scipy import sparse

from panelproof.estimators.bayes.in_python.cholesky import Pattern, analyse
from panelproof.estimators.bayes.in_python.priors import Priors
from panelproof.estimators.bayes.in_python.problem import Problem

_FEW_GROUPS = 50


class Latent:
    """The groupings from the most groups to the fewest, so that the factor stays sparse, then `coefficients`."""

    def __init__(self, problem: Problem, priors: Priors) -> None:
        self.positions = [np.empty((0, 0), dtype=np.intp)] * len(
            problem.blocks
        )  # for each block: groups x columns
        owners: list[int] = []
        for grouping in sorted(range(len(problem.groupings)), key=problem.n_groups, reverse=True):
            members = [b for b, block in enumerate(problem.blocks) if block.grouping == grouping]
            ends = np.cumsum([problem.blocks[b].columns.shape[1] for b in members])
            grid = len(owners) + np.arange(problem.n_groups(grouping) * ends[-1]).reshape(-1, ends[-1])
            for b, part in zip(members, np.split(grid, ends[:-1], axis=1), strict=True):
                self.positions[b] = part
            owners += [grouping] * grid.size
        self.n_effects = len(owners)
        normal = np.array([prior.kind == "normal" for prior in priors.coef], dtype=bool)
        self.coefficients = np.flatnonzero(normal & _informed_by_few_groups(problem))
        self.size = self.n_effects + len(self.coefficients)
        self.fixed_precision = np.array([priors.coef[c].scale ** -2 for c in self.coefficients])
        self.owners = np.array(owners + [-1] * len(self.coefficients))
        self.design = self._design(problem)
        self.transposed = self.design.T.tocsr()
        self.prior_rows, self.prior_columns, self.prior_slots = self._prior_entries()
        self.pattern, self.complete = self._pattern(problem)

    def _design(self, problem: Problem) -> sparse.csr_array:
        n = len(problem.outcome)
        values = np.hstack([*(b.columns for b in problem.blocks), problem.design[:, self.coefficients]])
        places = [
            at[problem.groupings[b.grouping]] for at, b in zip(self.positions, problem.blocks, strict=True)
        ]
        places.append(np.tile(np.arange(self.n_effects, self.size), (n, 1)))
        starts = np.arange(n + 1) * values.shape[1]
        return sparse.csr_array((values.ravel(), np.hstack(places).ravel(), starts), shape=(n, self.size))

    def _prior_entries(self) -> np.ndarray:
        """Row, column and slot of each entry. The slots are the blocks' triangles, then `fixed_precision`."""
        tail = np.arange(self.n_effects, self.size)[:, None]
        pairs = [
            (at[:, row], at[:, column])
            for at in self.positions
            for row, column in zip(*np.tril_indices(at.shape[1]), strict=True)
        ] + [(at, at) for at in tail]
        entries = [np.stack([*pair, np.full(len(pair[0]), slot)]) for slot, pair in enumerate(pairs)]
        return np.hstack([np.empty((3, 0), dtype=np.int64), *entries])

    def _pattern(self, problem: Problem) -> tuple[Pattern, bool]:
        """The whole factor's or, where crossing makes that too dense, one that keeps the groupings apart."""
        ones = self.design.copy()
        ones.data[:] = 1
        structure = (ones.T @ ones).tocoo()
        # A complete factor lets a Gaussian model take far fewer steps, so it may cost more.
        affordable = (30 * len(problem.outcome) + 3e5) * (4 if problem.distribution.is_normal else 1)
        if pattern := analyse(structure, min(affordable, 3e7)):
            return pattern, True
        structure.data[self.owners[structure.row] != self.owners[structure.col]] = 0
        structure.eliminate_zeros()
        pattern = analyse(structure, np.inf)
        assert pattern
        return pattern, False

    def prior_precision(self, slots: np.ndarray) -> sparse.csr_array:
        entries = (slots[self.prior_slots], (self.prior_rows, self.prior_columns))
        lower = sparse.csr_array(entries, shape=(self.size, self.size))
        return lower + sparse.tril(lower, k=-1).T


def _informed_by_few_groups(problem: Problem) -> np.ndarray:
    """The coefficients whose uncertainty moves with a poorly known variance, which would make a funnel."""
    design = problem.design
    found = np.zeros(design.shape[1], dtype=bool)
    for block in problem.blocks:
        if problem.n_groups(block.grouping) <= _FEW_GROUPS:
            codes = problem.groupings[block.grouping]
            for column in block.columns.T:
                by_group = sparse.csr_array((column, (codes, np.arange(len(codes)))))
                explained = (1 / (by_group @ column + 1e-12)) @ (by_group @ design) ** 2
                found |= explained > 0.5 * (design**2).sum(axis=0)
    return found
