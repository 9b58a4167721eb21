import re

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import FormulaError
from support.direct_r import run_r
from support.panels import as_panel, simulate

FRAME = simulate(30, 7, seed=2)
FORMULA = """y ~ l(y) + l(log(size), 0:2) + C(g, ref="b") + i(year, z, ref=2004) + x^2 + x * w | id"""
FIT = pp.feols(FORMULA, as_panel(FRAME), engine="python", verify=False)
SIZES = [f"l(log(size), {k})" for k in range(3)]
GROUPS = ['C(g, ref = "b")a', 'C(g, ref = "b")c']
YEARS = [name for name in FIT.coef.index if name.startswith("year::")]


@pytest.mark.parametrize(
    ("hypothesis", "tested"),
    [
        ('C(g, ref="b")', GROUPS),
        ("C(g,ref='b') = 0", GROUPS),
        ("C(g,ref='b')c", GROUPS[1:]),
        ("g", GROUPS),
        ("l(y, 1) = 0", ["l(y)"]),
        ("l( log(size),1 ) = 0", SIZES[1:2]),
        ("log(size)", SIZES[:1]),
        ("l(log(size), 0:2)", SIZES),
        ("l(log(size), 1:2)", SIZES[1:]),
        ("size", SIZES),
        ("x", ["x"]),
        ("x^2", ["I(x^2)"]),
        ("w:x", ["x:w"]),
        ("i(year, z, ref=2004)", YEARS),
        ("year::*", YEARS),
        ("^year::", YEARS),
        (re.compile("size"), SIZES),
    ],
)
def test_a_term_can_be_spelt_as_in_the_formula(hypothesis, tested):
    matrix = FIT.restrictions(hypothesis).matrix
    assert len(tested) and np.array_equal(matrix, np.eye(len(FIT.coef))[FIT.coef.index.get_indexer(tested)])


@pytest.mark.parametrize(
    "hypothesis", ["siz", "l(log(size), 3)", "l(log(size), 0:3)", "log(x)", "x * w", "size + x"]
)
def test_a_near_miss_is_refused(hypothesis):
    with pytest.raises(FormulaError):
        FIT.wald(hypothesis)


def test_a_single_restriction_has_the_interval_of_the_reparametrised_fit():
    code = 'emit("i", unlist(confint(fixest::feols(y ~ x + I(z - x) | id, d, cluster = ~id))["x", ]))'
    test = pp.feols("y ~ x + z | id", as_panel(FRAME), vcov="CR1").wald("x + z = 0")
    np.testing.assert_allclose(
        test.restrictions[["conf_low", "conf_high"]].iloc[0], run_r(code, d=FRAME)["i"]
    )
