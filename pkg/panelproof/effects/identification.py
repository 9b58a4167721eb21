"""Which averages a fit determines, where it dropped collinear columns or never saw a level."""

import numpy as np

from panelproof.effects.records import Average
from panelproof.effects.scenarios import Situation
from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.least_squares import least_squares
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.prediction import Rows


class Aliases:
    """A dropped column is harmless only while it stays the same combination of the others as in the fit."""

    def __init__(self, fit: RegressionFit, rows: Rows) -> None:
        self._keys, self._dropped = list(fit.keys), bool(fit.collinear)
        if not self._dropped:
            return
        model, sample = fit.model, rows.sample
        planned = plan_columns(sample, model.regressors, absorbed_intercept=bool(model.fixed_effects))
        planned += plan_columns(sample, model.endogenous, absorbed_intercept=True) if model.endogenous else []
        dropped = [key for key in planned if model.column_name(key) in fit.collinear]
        self._keys += dropped
        self._observed = fill_columns(sample, self._keys)
        lost = self._observed[:, len(fit.keys) :]
        sizes = np.abs(lost).max(axis=0)
        # One generic mixture of the dropped columns stands for them all.
        mixture = np.random.default_rng(0).uniform(1, 2, len(dropped)) / np.where(sizes > 0, sizes, 1)
        both = np.asfortranarray(np.column_stack([rows.design, lost @ mixture]))
        solution = least_squares(both, sample.effects(), None, () in fit.keys)
        self._null = np.append(np.zeros(len(fit.keys)), mixture)
        self._null[solution.kept] = -solution.coef

    def undetermined(self, situation: Situation, average: Average) -> np.ndarray:
        """A mask over the rows."""
        found = situation.has_unseen_level()
        if not self._dropped:
            return found
        moved = situation.columns(self._keys)
        departure = moved._replace(values=moved.values - self._observed[:, moved.positions])
        found |= np.abs(departure.times(self._null)) > 1e-6
        if average.along is not None:
            slopes = situation.tangent(average, self._keys).design.times(self._null)
            values = situation.rows.sample.model.columns[average.along].values
            step = 1 if average.proportional else np.nanmax(np.abs(values[np.isfinite(values)]))
            found |= np.abs(slopes) * step > 1e-6
        return found
