"""The R code that ships with the package, and the R packages that DESCRIPTION asks for."""

import re
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).parent
# The wheel carries r/ and DESCRIPTION here; a checkout has them at its top.
_ROOT = _HERE / "shipped" if (_HERE / "shipped").is_dir() else _HERE.parents[3]
R_CODE = _ROOT / "r"
R_SERIES = "4.5"


class Requirement(NamedTuple):
    name: str
    minimum: str | None = None

    @property
    def conda_spec(self) -> str:
        return f"r-{self.name.lower()}" + (f">={self.minimum}" if self.minimum else "")

    def allows(self, version: str) -> bool:
        return self.minimum is None or _numbers(version) >= _numbers(self.minimum)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def requirements(field: str) -> list[Requirement]:
    """The entries of "Depends", "Imports", "Suggests" or "Enhances"."""
    listed = HeaderParser().parsestr((_ROOT / "DESCRIPTION").read_text(encoding="utf-8"))[field]
    entries = re.findall(r"([\w.]+)\s*(?:\(>=\s*([\d.-]+)\))?", listed)
    return [Requirement(name, minimum or None) for name, minimum in entries]


def conda_specs() -> list[str]:
    return [f"r-base={R_SERIES}", "rpy2>=3.6", *(each.conda_spec for each in requirements("Imports"))]


def minimum_versions() -> dict[str, str]:
    return {name: minimum for name, minimum in requirements("Imports") + requirements("Suggests") if minimum}
