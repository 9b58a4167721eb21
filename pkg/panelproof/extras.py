"""Optional dependencies."""

import platform
import sys
from importlib.util import find_spec

from panelproof.errors import MissingExtraError

EXTRAS = {
    "deep": ("tensorflow", "keras"),
    "bayes": ("pymc", "arviz"),
    "explain": ("shap",),
    "dask": ("distributed",),
    "own-r": ("rpy2",),
}


def missing_modules(extra: str) -> list[str]:
    return [module for module in EXTRAS[extra] if find_spec(module) is None]


def install_line(extra: str) -> str:
    return f'pip install "panelproof[{extra}]"'


def require(extra: str, purpose: str) -> None:
    """Refuse, with the line that installs it, unless the extra is there. Imports nothing."""
    if missing := missing_modules(extra):
        if "tensorflow" in missing and (sys.platform, platform.machine()) == ("darwin", "x86_64"):
            raise MissingExtraError(f"{purpose} needs TensorFlow, which has no current build for Intel Macs.")
        raise MissingExtraError(
            f"{purpose} needs {', '.join(missing)}, from the extra '{extra}'. "
            f"Install it with: {install_line(extra)}"
        )
