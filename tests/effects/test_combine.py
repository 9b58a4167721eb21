"""Functions of coefficients, against R's symbolic derivatives and a posterior's own draws."""

from pathlib import Path

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import EstimationError, FormulaError, OptionError
from support.direct_r import run_r
from support.panels import as_panel, simulate

PYTHON = {"engine": "python", "verify": False}


@pytest.fixture(scope="module")
def fit():
    return pp.feols("y ~ x + I(x^2) + log(size) + g", simulate(), vcov="iid", **PYTHON)


def test_against_symbolic_derivatives(fit):
    texts = [
        "-a / (2 * b)",
        "exp(a) - sqrt(abs(-3)) * log(a + 2)^2",
        "a^b + pnorm(c) - log10(a) * log2(a) + log1p(a) - sqrt(a)",
    ]
    expected = run_r(
        f"""
        m <- lm(y ~ x + I(x^2) + log(size) + g, d)
        at <- setNames(as.list(coef(m)[2:4]), c("a", "b", "c"))
        texts <- sub("abs(-3)", "3", c({", ".join(map(repr, texts))}), fixed = TRUE)
        found <- lapply(texts, function(text) eval(deriv(str2lang(text), names(at)), at))
        J <- do.call(rbind, lapply(found, attr, "gradient"))
        emit("coef", unlist(found)); emit("vcov", J %*% vcov(m)[2:4, 2:4] %*% t(J))
        """,
        d=simulate(),
    )
    found = fit.combine(
        {
            "turning point": "-x / (2 * `I(x^2)`)",
            "second": "exp(x) - sqrt(abs(-3)) * log(x + 2)^2",
            "third": "x^I(x^2) + pnorm(log(size)) - log10(x) * log2(x) + log1p(x) - sqrt(x)",
        }
    )
    np.testing.assert_allclose(found.coef, expected["coef"], rtol=1e-9)
    np.testing.assert_allclose(found.vcov, expected["vcov"], rtol=1e-9)
    assert "turning point" in str(pp.table([found])) and "delta method" in found.methods()


def test_a_difference_has_the_wald_tests_degrees_of_freedom(tmp_path):
    fit = pp.feols("y ~ x + z | id", as_panel(simulate()), vcov="CR2", **PYTHON)
    found = pp.load(fit.combine(["x - z", "z"]).save(tmp_path / "combined.zip"))
    np.testing.assert_allclose(found.pvalue, [fit.wald("x = z").p_value, fit.pvalue["z"]])
    assert found.wald().p_value == pytest.approx(fit.wald().p_value)


def test_a_withheld_test_stays_withheld():
    frame = simulate().assign(treated=lambda d: (d.id == 1) & (d.year > 2003))
    with pytest.warns(pp.PanelproofWarning):
        fit = pp.feols("y ~ x + treated | id", as_panel(frame), **PYTHON)
    found = fit.combine({"tainted": "treated / x", "clean": "exp(x)"})
    assert found.pvalue.isna().tolist() == [True, False]
    assert "carries over to" in found.caution_texts()[0]


def test_a_posterior_uses_its_draws():
    post = pp.load(Path(__file__).parents[1] / "saved" / "v1" / "bayes.pickle")
    found, draws = post.combine("exp(x)"), np.exp(post.draws["x"])
    expected = [draws.median(), draws.std(), *draws.quantile([0.025, 0.975])]
    np.testing.assert_allclose(found.tidy().iloc[0, [1, 2, 5, 6]].astype(float), expected)
    assert "posterior medians" in found.methods()
    assert post.combine("2 * x").coef.item() == pytest.approx(2 * post.coef["x"])


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("xx / 2", FormulaError, "no term 'xx'"),
        ("g / 2", FormulaError, "several coefficients"),
        ("x > 0", FormulaError, "smooth function"),
        ("system(x)", FormulaError, "smooth function"),
        ("1 + 2", FormulaError, "no coefficient"),
        ("log(-x)", EstimationError, "undefined"),
        (3, OptionError, "takes text"),
    ],
)
def test_refusals(fit, text, error, message):
    with pytest.raises(error, match=message):
        fit.combine(text)
