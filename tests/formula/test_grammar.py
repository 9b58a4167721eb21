import random

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.sample import Sample
from panelproof.errors import DataError, FormulaError, LimitError
from panelproof.formula.binding import bind
from panelproof.formula.hypothesis import parse_restrictions
from panelproof.formula.spec import parse_formula
from panelproof.formula.writing import write_term
from support.direct_r import run_r
from support.panels import as_panel, simulate

DATA = simulate(12, 8, missing=0)
PANEL = as_panel(DATA)
RIGHT_SIDES = [
    "g:region",
    "0 + g:region",
    "0 + x:g + flag",
    "z:g + g + x*flag*g",
    "region/g/x",
    "(x + g):(z + flag) - x:z",
    "g:flag + g:x:flag",
    "-1 + x + 1",
    "I(-x^2) + I(2^-z) + I(x - -z/2*w) + I((x + 1e5)/1e-4) + I(100000 * x + 0.5)",
    "interaction(g, flag) + as.factor(year)",
]


@pytest.fixture(scope="module")
def matrices():
    lines = ["d$flag <- d$flag == 'True'; d$region <- factor(d$region, c('east', 'North', 'south', 'West'))"]
    for right in RIGHT_SIDES:
        lines.append(
            f'm <- model.matrix(~ {right}, d); emit("{right}", m); emit("names {right}", colnames(m))'
        )
    return run_r("\n".join(lines), d=DATA)


@pytest.mark.parametrize("right", RIGHT_SIDES)
def test_terms_expand_and_are_named_as_in_r(matrices, right):
    model = bind(f"y ~ {right}", PANEL)
    sample = Sample(model)
    keys = plan_columns(sample, model.regressors._replace(true_first=False))
    assert sorted(keys, key=str) == sorted(plan_columns(sample, model.regressors), key=str)
    assert model.column_names(keys) == matrices[f"names {right}"]
    np.testing.assert_allclose(fill_columns(sample, keys), matrices[right])


@pytest.mark.parametrize(
    "term",
    ["C(g, ref='b')", 'factor(g, ref = "b")', "C(g, Treatment('b'))", "relevel(g, 'b')", "i(g, ref = 'b')"],
)
def test_reference_levels(term):
    means = DATA.groupby("g").y.mean()
    np.testing.assert_allclose(
        pp.feols(f"y ~ {term}", PANEL).coef, [means.b, means.a - means.b, means.c - means.b]
    )


def test_a_categorical_keeps_its_order_and_never_gets_polynomial_contrasts():
    data = DATA.assign(g=pd.Categorical(DATA.g, ["c", "unused", "a", "b"], ordered=True))
    assert list(pp.feols("y ~ g + x^2", data).coef.index) == ["(Intercept)", "ga", "gb", "I(x^2)"]


def test_random_effects_expand_as_in_lme4():
    spec = parse_formula("y ~ x + (1 + x || id) + (1 | region/g) + (0 + z | year)")
    found = [
        (e.effects.intercept, [*map(write_term, e.effects.terms)], write_term(e.grouping))
        for e in spec.random_effects
    ]
    assert found == [
        (True, [], "id"),
        (False, ["x"], "id"),
        (True, [], "g:region"),
        (True, [], "region"),
        (False, ["z"], "year"),
    ]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ sise", "Column 'sise' is not in the data. Did you mean 'size'"),
        ("y ~ system('touch hacked')", "no function system"),
        ("y ~ I(__import__('os').getcwd())", "Cannot read"),
        ("y ~ x; z", "';' has no meaning"),
        ("y ~ np.logg(size)", "Did you mean 'log'"),
        ("y ~ (x + z)^2", "a square to fixest"),
        ("y ~ x +", "it ends"),
        ("y ~ `x", "never closed"),
        ("y ~ .", "Name the regressors"),
        ("y + z ~ x", "one outcome"),
        ("y ~ y + x", "both sides"),
        ("y ~ x + z > 0", "wrap the comparison"),
        ("y ~ id[z]", "varying slope"),
        ("y ~ x | id | year", "too many bars"),
        ("y ~ x + (1 | id)", "Use glmm"),
        ("y ~ l(x, 0.5)", "whole number"),
        ("y ~ C(g, ref = 'bb')", "no level 'bb'"),
        ("y ~ I(g == 'A')", "Did you mean 'a'"),
        ("y ~ log(g)", "holds categories"),
        ("g ~ x", "holds categories"),
        ("y ~ I(2)", "constant"),
    ],
)
def test_errors_name_the_cause(formula, message):
    with pytest.raises((FormulaError, DataError), match=message):
        pp.feols(formula, PANEL)


def test_numbers_with_stray_text_never_become_a_factor():
    data = DATA.assign(x=DATA.x.round(2).astype(str).mask(DATA.index == 3, "n/a"))
    with pytest.raises(DataError, match="'x' is mostly numbers.*'n/a'"):
        pp.feols("y ~ x", data)


def test_lags_need_a_panel_and_names_must_not_collide():
    with pytest.raises(FormulaError, match="pp.Panel"):
        pp.feols("y ~ l(x)", DATA)
    with pytest.raises(FormulaError, match="both be named 'gb'"):
        pp.feols("y ~ g + gb", DATA.assign(gb=DATA.x))


@pytest.mark.parametrize(
    "right",
    [
        "(" * 500 + "x" + ")" * 500,
        "-" * 5000 + "x",
        "I(" + "x*" * 5000 + "x)",
        "*".join(f"x{i}" for i in range(40)),
        "l(x, 1:99999999)",
        "x+" * 60000,
    ],
    ids=["brackets", "signs", "chain", "crossing", "range", "length"],
)
def test_limits(right):
    with pytest.raises(LimitError):
        parse_formula(f"y ~ {right}")


def test_a_long_plain_formula_is_within_the_limits():
    assert len(parse_formula("y ~ " + " + ".join(f"x{i}" for i in range(3000))).regressors.terms) == 3000


def test_fuzzed_formulas_give_only_our_errors():
    atoms = [
        *[
            "x",
            "z",
            "g",
            "flag",
            "year",
            "id",
            "0",
            "1",
            "2",
            "-1",
            "0.5",
            "1e308",
            "'a'",
            "TRUE",
            ".",
            "`x`",
            "1:2",
        ],
        '"2001"',
    ]
    functions = [
        "l",
        "f",
        "d",
        "I",
        "i",
        "C",
        "log",
        "factor",
        "offset",
        "c",
        "cbind",
        "interaction",
        "sqrt",
        "as.numeric",
    ]
    operators = [*["+", "+", "+", "-", "*", ":", "/", "^", "|", "||", "~", "&", "==", "<", "%in%"]]
    rng = random.Random(0)

    def expression(depth):
        shape = rng.randrange(6 if depth else 1)
        if shape < 2:
            return rng.choice(atoms)
        if shape == 2:
            arguments = [
                rng.choice(["", "", "", "ref=", "k="]) + expression(depth - 1)
                for _ in range(rng.choice([1, 1, 2, 3]))
            ]
            return f"{rng.choice(functions)}({', '.join(arguments)})"
        if shape == 3:
            return f"{rng.choice(['', '', '-', '!'])}({expression(depth - 1)})"
        return expression(depth - 1) + rng.choice(operators) + expression(depth - 1)

    fitted = 0
    for _ in range(4000):
        text = "y ~ " + expression(3)
        if rng.random() < 0.2:
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice("()`'\\,=~é\0") + text[at + 1 :]
        try:
            model = bind(text, PANEL)
            sample = Sample(model)
            fill_columns(sample, plan_columns(sample, model.regressors))
            fitted += 1
        except pp.PanelproofError:
            pass
    assert fitted > 300


def test_hypotheses():
    names = ["(Intercept)", "l(x, 1)", "x", "x:gb", "gb", "gc", "`a=b`"]
    matrix, values, _ = parse_restrictions(
        "l(x,1) + 2*x = 1 - x:gb/2, `a=b` == (Intercept), g", names, {"g": ["gb", "gc"]}
    )
    assert matrix.tolist() == [
        [0, 1, 2, 0.5, 0, 0, 0],
        [-1, 0, 0, 0, 0, 0, 1],
        [0, 0, 0, 0, 1, 0, 0],
        [0, 0, 0, 0, 0, 1, 0],
    ]
    assert values.tolist() == [1, 0, 0, 0]
    for text in ("x * gb = 0", "x = gb = 0", "1 = 2", "x / 0", "xx", "`1` = 0", "", "x,"):
        with pytest.raises(FormulaError):
            parse_restrictions(text, names, {})
