"""The fits of one call with several outcomes, steps or samples."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from panelproof.errors import counted, did_you_mean
from panelproof.results.estimates import Estimates
from panelproof.results.summary import Summarised, Summary, lay_out

_MOST_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class SeveralFits(Summarised, Mapping[str, Estimates]):
    """A mapping of names to fits. A name is the fit's formula and then, with `split`, its sample."""

    formula: str  # as it was written
    fits: dict[str, Estimates]
    errors: dict[str, str]  # by name, why each fit that is missing failed
    samples: dict[str, str]  # with `split`, each name's sample, such as "region = South"

    def __getitem__(self, name: str) -> Estimates:
        if name in self.errors:
            raise KeyError(f"The fit {name!r} failed. {self.errors[name]}")
        if name not in self.fits:
            raise KeyError(f"No fit is named {name!r}. {did_you_mean(name, self.fits)}")
        return self.fits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    @property
    def failures(self) -> list[str]:
        """The fits that are missing, and those whose numbers must not be used, each with its reason."""
        unsound = [f"{name}: {failure}" for name, fit in self.items() for failure in fit.failures]
        return [f"{name}: {error}" for name, error in self.errors.items()] + unsound

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """Every fit's `tidy()`, under a first column `model` with its name."""
        return self._stacked({name: fit.tidy(level, exponentiate) for name, fit in self.items()})

    def summary(self) -> Summary:
        """A row for each fit. `pp.table` and `pp.spec_curve` show their estimates."""
        rows = {
            name: (f"{fit.nobs or 0:,}", len(fit.coef), "; ".join(fit.failures) or fit.verification.status)
            for name, fit in list(self.items())[:_MOST_SHOWN]
        }
        statuses = Counter(fit.verification.status for fit in self.values())
        facts = {
            "Not shown": counted(len(self) - len(rows), "fit") if len(self) > len(rows) else "",
            "Verification": ", ".join(f"{count:,} {status}" for status, count in statuses.items()),
            "Failed": counted(len(self.errors), "fit") if self.errors else "",
            "Estimates": "see .tidy(), pp.table(fits) or pp.spec_curve(fits, term)",
        }
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["rows", "terms", "verification"])
        notes = self.failures[:_MOST_SHOWN]
        return lay_out(f"{counted(len(self), 'fit')}: {self.formula}", table, facts, notes)

    def as_table(self) -> pd.DataFrame:
        return self._stacked({name: fit.as_table() for name, fit in self.items()})

    def as_data(self) -> dict[str, Any]:
        fits = [{"name": name, **fit.as_data()} for name, fit in self.items()]
        return {"formula": self.formula, "fits": fits, "errors": self.errors}

    def to_r_script(self, folder: str | os.PathLike[str], name: str = "replicate") -> list[Path]:
        """A script and its data for each fit, numbered in order from `name`-1."""
        folder = Path(folder)
        if folder.suffix.lower() == ".r" and not folder.is_dir():
            folder, name = folder.parent, folder.stem
        return [fit.to_r_script(folder, f"{name}-{at}") for at, fit in enumerate(self.values(), 1)]

    @staticmethod
    def _stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)
