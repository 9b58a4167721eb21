import pytest

import panelproof as pp
from support.panels import simulate


@pytest.fixture(scope="package")
def awkward():
    """Names that are markup or code somewhere, ids that no double tells apart, gaps, and a singleton."""
    frame = simulate(16, 6, seed=2)
    frame = frame[(frame.id > 1) | (frame.year == 2003)].sample(frac=1, random_state=0)
    levels = {"a": '=HYPERLINK("x")', "b": 'é"); stop("run\\', "c": "NA"}
    frame = frame.assign(id=frame.id + 2**60, g=frame.g.map(levels), unused="private")
    names = {"x": "<script>", "z": "=1+1", "size": "50%_a&b", "w": 'w\nstop("run")'}
    return pp.Panel(frame.rename(columns=names), "id", "year")


@pytest.fixture(scope="package")
def awkward_fit(awkward):
    return pp.feols("y ~ `<script>` + `=1+1` + `50%_a&b` | id + year", awkward, vcov="CR1")
