import json
from pathlib import Path

import pandas as pd
import pytest

import panelproof as pp

HERE = Path(__file__).parent


@pytest.fixture(scope="package")
def panels():
    castle = pp.datasets.load("causaldata::castle", unit="sid").data
    castle = castle.assign(
        y=castle["l_homicide"],
        d=(castle["post"] > 0).astype(int),
        g=castle["year"].where(castle["post"] > 0).groupby(castle["sid"]).transform("min"),
        w=castle.groupby("sid")["popwt"].transform("first"),
    )
    return {
        "castle": pp.Panel(castle, "sid", "year"),
        "balanced": pp.Panel(pd.read_csv(HERE / "sim_did.csv"), "id", "t"),
        "unbalanced": pp.Panel(pd.read_csv(HERE / "sim_did_unb.csv"), "id", "t"),
    }


@pytest.fixture(scope="package")
def references():
    """R's results, each beside the call that made it."""
    return {
        name: entry["results"] for name, entry in json.loads((HERE / "references.json").read_text()).items()
    }
