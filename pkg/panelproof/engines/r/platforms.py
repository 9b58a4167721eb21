"""What the private R consists of on each platform, and where its programs are."""

import platform
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from panelproof.engines.r.requirements import conda_spec, requirements, tested_versions
from panelproof.errors import RUnavailableError

WITHOUT_R = 'To work without R, pass engine="python" (on the command line, --engine python).'
# r-base depends on these only to build source packages. With what they need, they are half of the download.
_COMPILER = re.compile(r"(gcc|gxx|gfortran|clang|clangxx|ld)(_impl)?_(linux|osx|win)-")


class Plan(NamedTuple):
    """Paths are relative to the folder that R is installed in."""

    conda: tuple[str, ...]
    pypi: tuple[str, ...]
    python: str
    path: tuple[str, ...]
    environment: Mapping[str, str]


def this_platform() -> str:
    """As conda names it, such as "linux-64" or "osx-arm64"."""
    system = {"darwin": "osx", "win32": "win"}.get(sys.platform, sys.platform)
    machine = platform.machine().lower()
    return f"{system}-{'64' if machine in ('x86_64', 'amd64') else machine}"


def install_plan(name: str) -> Plan:
    r = tuple(conda_spec(each.name) for each in requirements("Depends") + requirements("Imports"))
    tested = tested_versions()
    python = f"python={tested['python']}"
    if name == "win-64":
        # conda-forge has no rpy2 for Windows. PyPI's was built against another R, so it must run in ABI mode.
        return Plan(
            conda=(*r, python, "pip", "cffi", "packaging"),
            pypi=(f"rpy2-rinterface=={tested['rpy2-rinterface']}",),
            python="python.exe",
            path=(".", "Library/bin", "Library/mingw-w64/bin", "lib/R/bin/x64"),
            environment={"RPY2_CFFI_MODE": "ABI"},
        )
    if name in ("linux-64", "osx-64", "osx-arm64"):
        return Plan(
            (*r, python, f"rpy2=={tested['rpy2']}"), (), "bin/python", ("bin", "/usr/bin", "/bin"), {}
        )
    raise RUnavailableError(
        f"panelproof cannot install R on {name}, for which conda-forge does not build fixest. Install R yourself "
        f"and set PANELPROOF_R_HOME, as the manual's page on installing says. {WITHOUT_R} Every estimator "
        "works that way, unverified. Reading data, forecasts and learners need no R."
    )


def without_compilers(wanted: Iterable[str], depends: Mapping[str, Sequence[str]]) -> set[str]:
    """The names of these packages and of all that they need to run. Both are given as conda's specifications."""
    waiting, needed = list(wanted), set()
    while waiting:
        name = re.split(r"[\s=<>!~\[]", waiting.pop(), maxsplit=1)[0]
        if name in depends and name not in needed and not _COMPILER.match(name):
            needed.add(name)
            waiting += depends[name]
    return needed
