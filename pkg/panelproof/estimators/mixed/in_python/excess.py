"""Whether a term's estimate varies between clusters by more than the model allows.

A term that varies within clusters and has no random slope is tested as if a cluster's rows were independent about
its effects. Serial correlation, or a slope that differs between clusters, makes that variance too small.
"""

import numpy as np

from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.sample import Sample
from panelproof.estimators.common.contrasts import positions_by_term, type_three_contrasts
from panelproof.estimators.common.effective_clusters import Information
from panelproof.estimators.mixed.degrees_of_freedom import informed_by_groups
from panelproof.estimators.mixed.records import Clustered, Excess, MixedEstimate

# By the clustered variance's degrees of freedom: the highest ratio to the model-based variance at which the latter
# can be kept, if the test is to reject at most 6.5% whatever the true ratio. See benchmarks/excess_limits.py.
LIMITS = {1: 0.0, 2: 0.8, 3: 1.1, 5: 1.3, 10: 1.4, 40: 1.38, 300: 1.26, 10_000: 1.16}


def find_excess(
    sample: Sample, estimate: MixedEstimate, clustered: Clustered, information: Information, cluster_term: int
) -> Excess | None:
    """Terms are judged by their type III contrasts, so that reference levels do not matter."""
    keys, p = estimate.design.keys, len(estimate.coef)
    contrasts = type_three_contrasts(sample, keys, estimate.design.collinear)
    contrasts = np.where(np.isnan(contrasts), np.eye(p), contrasts)
    found = []
    for variables, own in positions_by_term(keys).items():
        matrix = contrasts[own]
        if not variables or matrix[:, clustered.alone].any():
            continue
        whitened = np.linalg.solve(np.linalg.cholesky(matrix @ estimate.vcov @ matrix.T), matrix)
        ratio = np.linalg.eigvalsh(whitened @ clustered.joint[:p, :p] @ whitened.T)[-1]
        effective = clustered.effective @ (matrix[0] != 0)
        if np.count_nonzero(matrix) > 1:
            effective = information.effective(matrix)
        if ratio > _limit(effective - 1, len(own)) and not _is_between(sample, estimate, own, cluster_term):
            label = ":".join(sample.model.variables[v].label for v, _ in keys[own[0]])
            found.append(Excess(label, float(ratio)))
    return max(found, key=lambda excess: excess.ratio, default=None)


def _limit(df: float, contrasts: int) -> float:
    """Of several contrasts, the largest ratio is larger by chance: by the edge of Marchenko and Pastur's law."""
    df = max(df, 1)
    single = np.interp(np.log(df), np.log(list(LIMITS)), list(LIMITS.values()))
    return float((np.sqrt(single) + np.sqrt((contrasts - 1) / df)) ** 2)


def _is_between(sample: Sample, estimate: MixedEstimate, positions: list[int], cluster_term: int) -> bool:
    """Whether the model itself tests these coefficients against the variation between clusters."""
    blocks = sample.model.random_effects
    grouping = blocks[cluster_term].grouping
    random = [
        key
        for block, component in zip(blocks, estimate.components, strict=True)
        if block.grouping.variables == grouping.variables
        for key in component.keys
    ]
    columns = fill_columns(sample, [estimate.design.keys[at] for at in positions])
    informed = informed_by_groups(columns, fill_columns(sample, random), sample.groups(grouping))
    return bool(informed.any(axis=0).all())
