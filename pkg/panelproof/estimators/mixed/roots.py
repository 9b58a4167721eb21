"""Triangular roots of the random effects' covariances."""

import numpy as np

from panelproof.estimators.common.in_python.terms import pack


def lower_root(factor: np.ndarray) -> np.ndarray:
    """The lower triangular factor of the same covariance, with no negative diagonal."""
    root = np.linalg.qr(factor.T).R.T
    return root * np.where(np.diag(root) < 0, -1, 1)


def to_root(root: np.ndarray) -> np.ndarray:
    """The derivatives of a root's lower triangle in its covariance's. A variance of zero stays where it is."""
    sds = np.linalg.norm(root, axis=1)
    sds[sds == 0] = 1
    scaled, (rows, columns), changes = root / sds[:, None], np.tril_indices(len(root)), []
    for row, column in zip(rows, columns, strict=True):
        change = np.outer(np.eye(len(root))[row], scaled[:, column])
        changes.append(pack([change + change.T]))
    return sds[rows, None] * np.linalg.pinv(np.transpose(changes), 1e-9) / (sds[rows] * sds[columns])
