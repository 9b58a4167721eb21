"""The R code that ships with the package, and the R packages that DESCRIPTION asks for."""

import re
from email.parser import HeaderParser
from functools import cache
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).parent
# The wheel carries r/ and DESCRIPTION here; a checkout has them at its top.
_ROOT = _HERE / "shipped" if (_HERE / "shipped").is_dir() else _HERE.parents[3]
R_CODE = _ROOT / "r"


class Requirement(NamedTuple):
    name: str
    minimum: str | None = None

    def allows(self, version: str) -> bool:
        return self.minimum is None or _numbers(version) >= _numbers(self.minimum)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


@cache
def _entries(field: str) -> dict[str, str]:
    listed = HeaderParser().parsestr((_ROOT / "DESCRIPTION").read_text(encoding="utf-8"))[field]
    return dict(re.findall(r"([\w.-]+)\s*(?:\([>=]=\s*([\d.-]+)\))?", listed))


def requirements(field: str) -> list[Requirement]:
    """The entries of "Depends", "Imports", "Suggests" or "Enhances"."""
    return [Requirement(name, minimum or None) for name, minimum in _entries(field).items()]


def tested_versions() -> dict[str, str]:
    return _entries("Config/panelproof/tested")


def conda_spec(name: str) -> str:
    """The tested version of R, or of an R package."""
    return f"r-{'base' if name == 'R' else name.lower()}=={tested_versions()[name].replace('-', '_')}"


def minimum_versions() -> dict[str, str]:
    return {name: minimum for name, minimum in requirements("Imports") + requirements("Suggests") if minimum}
