"""What gets published, held to saved copies, so that no wording or layout changes unseen.

These guard the text, and other tests the numbers. To accept a change, run with UPDATE_SNAPSHOTS=1 and read the diff.
"""

import os
import re
import warnings
from pathlib import Path

import pytest

import panelproof as pp

SNAPSHOTS = Path(__file__).with_name("snapshots")
CALLS = {
    "feols": (pp.feols, "log(fatal / pop) ~ beertax + l(unemp) | state + year", {"weights": "pop"}),
    "iv": (pp.feols, "log(fatal / pop) ~ unemp | state | beertax ~ spirits", {"vcov": "CR2"}),
    "fepois": (pp.fepois, "fatal ~ beertax + offset(log(pop)) | state", {"vcov": "DK"}),
    "lsdv": (pp.lsdv, "log(fatal / pop) ~ beertax | state", {}),
    "gee": (pp.gee, "fatal ~ beertax + offset(log(pop))", {"family": "poisson", "corstr": "exchangeable"}),
    "glmm": (pp.glmm, "log(fatal / pop) ~ unemp + (1 | state)", {}),
}


@pytest.fixture(scope="module")
def fits():
    panel = pp.datasets.load("fatalities")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pp.PanelproofWarning)
        return {name: call(formula, panel, **options) for name, (call, formula, options) in CALLS.items()}


def hold(name, text):
    text = re.sub(r"\b\d+\.\d+[.-]\d+(\.\d+)?\b|(?<=glmnet )\S+", "VERSION", text) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / name).write_text(text, encoding="utf-8")
    assert text == (SNAPSHOTS / name).read_text(encoding="utf-8")


def test_table(fits):
    boot = pp.wild_bootstrap(fits["feols"], "beertax", reps=999, use_fwildclusterboot=False)
    table = pp.table(fits, bootstraps={"feols": boot})
    hold("table.txt", repr(table))
    hold("table.tex", table.to_latex())


def test_methods(fits):
    boot = pp.wild_bootstrap(fits["feols"], "beertax", reps=999, use_fwildclusterboot=False)
    hold("methods.txt", pp.methods([*fits.values(), boot]))


@pytest.mark.parametrize("name", CALLS)
def test_r_script(fits, name, tmp_path):
    script = fits[name].to_r_script(tmp_path).read_text(encoding="utf-8")
    # The comments and the last digits follow the versions and the machine.
    code = "\n".join(line for line in script.splitlines() if line.strip() and not line.startswith("#"))
    code = re.sub(r"-?\d+\.\d{5,}(e[+-]\d+)?", "NUMBER", code)
    # So does the place where a list of numbers wraps.
    hold(f"{name}.R.txt", re.sub(r"NUMBER,\s+(?=NUMBER)", "NUMBER, ", code))
