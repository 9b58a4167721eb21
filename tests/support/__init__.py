"""What the tests share: the reference cases, simulated panels and R called directly."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

from panelproof.extras import install_line, missing_modules

CASES = Path(__file__).parents[1] / "cases"


def absent(reason):
    """Skip, except in CI, where everything must be installed."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def need_extra(extra):
    if missing_modules(extra):
        absent(f"needs {install_line(extra)}")


def load_case(name):
    return json.loads((CASES / name / "case.json").read_text()), pd.read_csv(CASES / name / "data.csv")


def case_names(model):
    return sorted(
        path.parent.name
        for path in CASES.glob("*/case.json")
        if json.loads(path.read_text())["model"] == model
    )
