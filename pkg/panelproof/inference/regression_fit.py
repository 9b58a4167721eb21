"""A fit that can predict, and be written out as an R script."""

import os
from dataclasses import dataclass
from pathlib import Path

from panelproof.report.r_script import write_r_script
from panelproof.results.fit import Fit
from panelproof.results.script import Script


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionFit(Fit):
    verify: bool

    def to_r_script(self, folder: str | os.PathLike[str], name: str = "replicate") -> Path:
        return write_r_script(self._script(), folder, name)

    def _script(self) -> Script:
        raise NotImplementedError
