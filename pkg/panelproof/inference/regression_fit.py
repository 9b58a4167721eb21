"""A fit that can predict, and be written out as an R script."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from panelproof.engines.python.glm.problem import outcome_and_weights
from panelproof.engines.python.sample import Sample
from panelproof.report.r_script import write_r_script
from panelproof.results.fit import Fit
from panelproof.results.script import Script


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionFit(Fit):
    verify: bool

    def outcome_mean(self) -> float:
        """With the fit's weights. Where there are trials, the share of successes."""
        outcome, weights = outcome_and_weights(Sample(self.model, self.used))
        return float(np.average(outcome, weights=weights))

    def to_r_script(self, folder: str | os.PathLike[str], name: str = "replicate") -> Path:
        return write_r_script(self._script(), folder, name)

    def _script(self) -> Script:
        raise NotImplementedError
