"""A hierarchical model as arrays, and its draws."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from panelproof.errors import check_choice
from panelproof.results.families import FAMILIES, Family

OFFERED_FAMILIES = ("gaussian", "binomial", "poisson", "negative_binomial")


class Effects(NamedTuple):
    """Columns whose coefficients vary by group, with one covariance matrix."""

    grouping: int  # a position in `Problem.groupings`
    columns: np.ndarray


@dataclass(frozen=True, eq=False)
class Problem:
    family: str
    outcome: np.ndarray
    trials: np.ndarray  # ones, except for a binomial outcome with trials
    offset: np.ndarray
    design: np.ndarray
    groupings: tuple[np.ndarray, ...]  # each row's group, from 0, with every group present
    blocks: tuple[Effects, ...]

    @property
    def distribution(self) -> Family:
        return FAMILIES[check_choice("family", self.family, OFFERED_FAMILIES)]

    def n_groups(self, grouping: int) -> int:
        return int(self.groupings[grouping].max()) + 1

    def take(self, rows: np.ndarray | slice) -> "Problem":
        return Problem(
            self.family,
            self.outcome[rows],
            self.trials[rows],
            self.offset[rows],
            self.design[rows],
            tuple(codes[rows] for codes in self.groupings),
            tuple(block._replace(columns=block.columns[rows]) for block in self.blocks),
        )


class Draws(NamedTuple):
    """Each array has a row for each draw, chain after chain."""

    coef: np.ndarray
    roots: tuple[np.ndarray, ...]  # for each block, R with covariance R R'
    effects: tuple[np.ndarray, ...]  # for each block: draws x groups x columns
    dispersion: np.ndarray  # Gaussian sigma or negative binomial theta; ones in other families

    def take(self, draws: np.ndarray | slice) -> "Draws":
        roots, effects = (tuple(part[draws] for part in parts) for parts in (self.roots, self.effects))
        return Draws(self.coef[draws], roots, effects, self.dispersion[draws])


def join_draws(parts: list[Draws]) -> Draws:
    coef, roots, effects, dispersion = zip(*parts, strict=True)
    roots, effects = (tuple(map(np.concatenate, zip(*blocks, strict=True))) for blocks in (roots, effects))
    return Draws(np.concatenate(coef), roots, effects, np.concatenate(dispersion))


def linear_predictor(problem: Problem, draws: Draws) -> np.ndarray:
    """Draws x rows. A row whose group is -1 gets no effect from that grouping."""
    linear = draws.coef @ problem.design.T + problem.offset
    for block, effects in zip(problem.blocks, draws.effects, strict=True):
        codes = problem.groupings[block.grouping]
        for position, column in enumerate(block.columns.T):
            linear += effects[:, codes, position] * np.where(codes < 0, 0, column)
    return linear


def row_chunks(n_rows: int, n_draws: int) -> list[slice]:
    """Slices of the rows, each small enough to hold for every draw at once."""
    size = max(1, 2**21 // n_draws)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def in_canonical_order(problem: Problem) -> tuple[Problem, list[np.ndarray]]:
    """Rows and groups ordered by what they hold, and each grouping's new number for each old one.

    A seed then gives the same draws however the rows are sorted and whatever the groups are called.
    """
    table = np.vstack(
        [problem.outcome, problem.trials, problem.offset, problem.design.T]
        + [block.columns.T for block in problem.blocks]
    )
    order = np.lexsort(table)
    ranks = np.zeros(len(order), dtype=np.uint64)
    ranks[order[1:]] = np.cumsum((table[:, order[1:]] != table[:, order[:-1]]).any(axis=0))
    marks = pd.util.hash_array(ranks)
    numbers = [np.empty(0, dtype=np.intp)] * len(problem.groupings)
    # Later rounds tell apart groups with equal rows, by the other groups that those rows are in.
    for _ in range(3):
        for position, codes in enumerate(problem.groupings):
            signatures = np.zeros(problem.n_groups(position), dtype=np.uint64)
            np.add.at(signatures, codes, marks)
            marks = pd.util.hash_array(marks + signatures[codes])
            numbers[position] = np.argsort(np.argsort(signatures, kind="stable"))
    groupings = tuple(new[codes] for new, codes in zip(numbers, problem.groupings, strict=True))
    return replace(problem, groupings=groupings).take(np.lexsort([ranks, *groupings[::-1]])), numbers
