"""R reads each formula for itself, so that a fault in our compiler fails verification."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.engines.r import client
from panelproof.errors import DataError, DisagreementWarning, FormulaError
from panelproof.estimators.common.reading_checks import SPREAD_ROWS, objection_of_r
from panelproof.formula import binding, compiler, spec
from panelproof.formula.binding import bind
from panelproof.formula.differences import DIFFERENCES
from support import panels
from support.direct_r import run_r
from support.panels import ENGINES, as_panel
from support.random_formulas import ACCEPTED, SAME, outcomes, simulate

DATA = simulate(0)
PANEL = as_panel(DATA)
Compiler, Expansion = compiler.Compiler, spec._Expansion
allow_collinear = pytest.mark.filterwarnings("ignore:Dropped")


def test_random_formulas_agree_with_the_packages_called_on_their_text():
    found = list(outcomes(range(10_000, 10_080)))
    assert [outcome for _, outcome in found if outcome not in ACCEPTED] == []
    assert {estimator for estimator, outcome in found if outcome == SAME} == {"feols", "gee", "glmm"}
    assert sum(outcome == SAME for _, outcome in found) > 50


def changing(change):
    """A fault that alters what the original returns."""
    return lambda original: lambda *arguments, **keywords: change(original(*arguments, **keywords))


def star_as_colon(cross):
    return lambda self, operator, *sides: cross(self, operator.replace("*", ":"), *sides)


def slash_as_star(cross):
    return lambda self, operator, *sides: cross(self, operator.replace("/", "*"), *sides)


def minus_as_plus(add):
    return lambda self, items, outermost: add(self, tuple(("+", item) for _, item in items), outermost)


def in_as_equals(membership):
    return lambda self, _, *rest: membership(self, "in", *rest)


def always_correlated(add):
    return lambda self, effects, grouping, correlated: add(self, effects, grouping, True)


def first_level_lost(found):
    return compiler.replace(found, omits_first=True)


FAULTS = {
    "star": (pp.feols, "y ~ x * z | id", Expansion, "_cross", star_as_colon),
    "star, dummies": (pp.lsdv, "y ~ x * z | id", Expansion, "_cross", star_as_colon),
    "slash": (pp.gee, "y ~ g/x", Expansion, "_cross", slash_as_star),
    "minus": (pp.fepois, "size ~ x * z - z | id", Expansion, "_sum", minus_as_plus),
    "i()": (pp.feols, "y ~ i(g):x | id", Compiler, "_indicators", changing(first_level_lost)),
    "condition": (
        pp.feols,
        "y ~ x:I(year > 2003) | id",
        Compiler,
        "_is_all_numbers",
        changing(lambda _: False),
    ),
    "%in%": (pp.feols, "y ~ I(k %in% 1:2) | id", Compiler, "_membership", in_as_equals),
    "lag": (pp.feols, "y ~ l(x) | id", Compiler, "_shift_arguments", changing(lambda s: (s[0], -s[1], s[2]))),
    "range": (pp.feols, "y ~ l(x, 0:2) | id", spec, "whole_numbers", changing(lambda steps: steps[1:])),
    "reference": (pp.gee, "y ~ C(g, ref = 'b')", compiler, "find_level", changing(lambda at: at + 1)),
    "label": (pp.glmm, "y ~ I(g == 'a') + (1 | id)", compiler, "find_level", changing(lambda at: at + 1)),
    "outcome": (pp.feols, "log(size) ~ x", Compiler, "_arithmetic", changing(lambda e: ("apply", "abs", e))),
    "effects": (pp.feols, "y ~ x | region^year", spec, "_combined", changing(lambda term: term[:1])),
    "instruments": (pp.feols, "y ~ x | endog ~ inst * w", Expansion, "_cross", star_as_colon),
    "double bar": (pp.glmm, "y ~ x + (slope || id)", Expansion, "_add_random_effects", always_correlated),
}


@pytest.fixture
def fresh_formulas():
    spec._parse_formula.cache_clear()
    yield
    spec._parse_formula.cache_clear()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_the_compiler_fails_verification(monkeypatch, fresh_formulas, name):
    estimator, formula, owner, method, fault = FAULTS[name]
    assert estimator(formula, PANEL).verification.ok
    spec._parse_formula.cache_clear()
    monkeypatch.setattr(owner, method, fault(getattr(owner, method)))
    with pytest.warns(DisagreementWarning, match="R reads the formula otherwise"):
        fit = estimator(formula, PANEL)
    assert fit.verification.status == "failed"


@pytest.mark.parametrize("name", ["i()", "%in%", "lag", "reference"])
def test_large_data_are_checked_on_few_rows_that_miss_no_rare_case(monkeypatch, name):
    _, formula, owner, method, fault = FAULTS[name]
    data = panels.simulate(20_000, 5).assign(k=lambda frame: 1.0 + frame.year % 3)
    data.loc[777, "k"], data.loc[4321, "g"] = np.nan, "rare"
    panel, sent, call = as_panel(data), [], client.call
    monkeypatch.setattr(
        client, "call", lambda name, given: sent.append(given["request"]) or call(name, given)
    )
    assert objection_of_r(bind(formula, panel)) == ""
    assert len(sent[0]["rows"]) < 1.1 * SPREAD_ROWS
    assert sent[0]["n_rows"] < 6 * SPREAD_ROWS
    monkeypatch.setattr(owner, method, fault(getattr(owner, method)))
    assert "otherwise" in objection_of_r(bind(formula, panel))


AWKWARD = DATA.assign(
    ordered=pd.Categorical(DATA.g, ["c", "unused", "a", "b"]),
    coded=pd.Categorical(DATA.treat * 100_000),
    digits=(DATA.year - 1995).astype(str),
    quarter=DATA.day.dt.to_period("Q"),
    moment=(DATA.day + pd.Timedelta(hours=1)).dt.tz_localize("Europe/Paris"),
    long=2**60 + DATA.id,
    tenths=DATA.treat * (0.1 + 0.2),
    maybe=DATA.flag.astype("boolean").mask(DATA.k.isna()),
    answer=pd.Categorical(DATA.flag),
    always=True,
    same="one",
    infinite=DATA.x.mask(DATA.index == 3, np.inf),
    **{"system('ls')": DATA.z, "risk_factor": DATA.w},
)


@allow_collinear
@pytest.mark.filterwarnings("ignore:R warns.*no columns are assigned")
@pytest.mark.parametrize("estimator", [pp.feols, pp.lsdv])
@pytest.mark.parametrize(
    "right",
    [
        "1",
        "1 | id",
        "ordered * x + I(ordered %in% c('a', 'c')):z | 0",
        "C(coded, Treatment(100000)) + x:I(coded == 100000) + factor(digits, ref = 10)",
        "i(quarter, x, ref = '2003Q1') + I(quarter > '2002Q4')",
        "I(moment >= '2003-03-01 01:00') + i(day, z, ref = '2002-03-01') + I(day / 365)",
        "x + I(day %in% c('2002-03-01', '2004-03-01')) | long",
        "x:factor(long) + i(tenths, ref = 0.3)",
        "maybe:x + I(maybe == TRUE):z + C(flag, ref = TRUE) + i(post, w, ref = 'FALSE')",
        "answer * x + I(answer == TRUE):z + i(answer, w)",
        "x + always + same + z:same + w:always",
        "x + i(same) + i(always):z",
        "infinite + log(x) + I(log(z) %in% 1) + `system('ls')`:I(risk_factor > 1)",
        "i(g):i(h) + i(g):factor(treat) + i(year, 2003)",
        "C(interaction(g, treat), ref = 'b.1') + I(factor(year) == 2002) + I(factor(flag) == TRUE)",
        "l(l(x), k = 1:2) + l(x) + l(x, 1) + d(flag) + l(k %in% 1) + l(I(z > 0)):w + I(l(g) == 'a')",
        "x - nothing - other(z, y = 'text') + (z + (w - 1) + 1) + offset(w) + offset(w)",
        "x + I(z > 0 | w > 1) + (k %in% 1:2) + z:(year > 2003) + x^2:w + w^-1 | l(g) + region:year",
        "0 + g + i(h) + i(k, x) | id + id",
    ],
)
def test_r_agrees_on_awkward_columns_and_spellings(estimator, right):
    assert estimator(f"y ~ {right}", as_panel(AWKWARD), weights="w^2", vcov="iid").verification.ok


@pytest.mark.parametrize(
    "right",
    [
        "(1 | id) - 1 + x",
        "(1 | id)",
        "x + (g || region/id) + offset(w)",
        "I(x > 0 | z > 0) + (0 + flag + i(g) | region^year) + (1 | factor(year))",
        "(1 | region/treat/id) + (1 | year) + (1 | year)",
    ],
)
def test_r_agrees_on_random_effects(right):
    assert objection_of_r(bind(f"cbind(failures = k, treat) ~ {right}", PANEL, offset="log(size)")) == ""


def test_r_reads_a_formula_of_many_terms():
    names = [f"x{at}" for at in range(150)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 151)), columns=["y", *names])
    assert pp.feols(f"y ~ {' + '.join(names)} + x0:I(x1 > 0)", data).verification.ok


@allow_collinear
@pytest.mark.parametrize("engine", ENGINES)
def test_collinearity_drops_false_so_that_a_difference_in_differences_keeps_its_sign(engine):
    data = DATA.assign(treated=DATA.treat == 1, did=DATA.treat * DATA.post)
    in_r = run_r('emit("did", coef(fixest::feols(y ~ did + g | id + year, d))[1])', d=data)["did"].item()
    for term in ("treated:post", "treat:post", "treat:I(year > 2004)", "factor(treated):factor(post)"):
        fit = pp.feols(f"y ~ g + {term} | id + year", as_panel(data), engine=engine)
        assert fit.verification.ok
        assert fit.coef.iloc[2:].tolist() == pytest.approx([in_r])
        assert "FALSE" not in fit.coef.index[-1]


def test_equality_with_several_labels_is_refused():
    with pytest.raises(FormulaError, match="use %in%"):
        pp.feols("y ~ I(g == c('a', 'b'))", PANEL)


@pytest.mark.parametrize(
    ("formula", "cluster"), [("y ~ x | long", None), ("y ~ x", "long"), ("y ~ x + (1 | long)", None)]
)
def test_long_ids_as_floats_are_refused_as_groups(formula, cluster):
    with pytest.raises(DataError, match="'long' holds ids of 16 or more digits"):
        binding.bind(formula, AWKWARD.astype({"long": float}), cluster=cluster)


def test_the_manual_has_the_list_of_differences():
    manual = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text(encoding="utf-8")
    section = manual.split("## Differences from R")[1].split("\n## ")[0]
    assert [" ".join(item.split()) for item in re.split(r"\n- ", section)[1:]] == list(DIFFERENCES)
