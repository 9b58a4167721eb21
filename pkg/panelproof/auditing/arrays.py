"""Another package's arrays as a formula and a frame. None of its formula text is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.panel import Panel
from panelproof.errors import UnsupportedError
from panelproof.formula.model import INTERCEPT
from panelproof.formula.syntax import quote_name

Columns = dict[str, Any]
_LONGEST_NAME = 40


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"audit cannot refit {what}. It takes statsmodels' OLS, WLS, GEE and MixedLM; linearmodels' panel "
        "models and IV2SLS; pyfixest's feols and fepois; or typed-in coef= and se= with formula= and data=."
    )


def unsupported_version(package: str, absent: str) -> UnsupportedError:
    return UnsupportedError(
        f"This result of {package} {version(package)} has no {absent}, so this version is not supported. "
        "Upgrade panelproof, or audit its numbers as typed-in coef= and se= with formula= and data=."
    )


@dataclass
class Arrays:
    """Collects columns under names of their own, and writes the formula that uses them."""

    columns: Columns = field(default_factory=dict)

    def add(self, wanted: object, values: Any) -> str:
        """The column's name, as a formula spells it."""
        stem = "".join(filter(str.isprintable, str(wanted)))[:_LONGEST_NAME] or "column"
        name, number = stem, 1
        while name in self.columns:
            number += 1
            name = f"{stem} {number}"
        self.columns[name] = np.asarray(values).ravel()
        return quote_name(name)

    def groups(self, wanted: object, labels: Any) -> str:
        return self.add(wanted, pd.factorize(np.asarray(labels).ravel())[0])

    def optional(self, wanted: str, values: Any) -> str | None:
        return None if values is None else self.add(wanted, np.asarray(values, dtype=float))

    def regressors(self, names: Sequence[Any], matrix: Any) -> list[str]:
        """Each column's term in the refit, where the first column of ones is the intercept."""
        terms: list[str] = []
        for name, values in zip(names, np.asarray(matrix, dtype=float).T, strict=True):
            is_intercept = INTERCEPT not in terms and (values == 1).all()
            terms.append(INTERCEPT if is_intercept else self.add(name, values))
        return terms

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns)

    def panel(self, units: Any, periods: Any) -> Panel:
        self.add("unit", units), self.add("period", periods)
        return Panel(self.frame(), *list(self.columns)[-2:], step=1)


def write_terms(terms: Sequence[str]) -> str:
    return " + ".join(["1" if INTERCEPT in terms else "0", *(term for term in terms if term != INTERCEPT)])


def ranks(times: Any) -> np.ndarray:
    return pd.factorize(pd.Series(times), sort=True)[0]
