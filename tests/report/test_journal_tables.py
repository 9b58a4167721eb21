import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.results.cautions import Caution
from support.direct_r import run_r
from support.panels import as_panel, simulate

QUICK = {"engine": "python", "verify": False}
FRAME = simulate(60, 5, seed=3)
PANEL = as_panel(FRAME)


def traffic_deaths():
    """Table 10.1 of Stock and Watson's Introduction to Econometrics."""
    data = pp.datasets.load("fatalities").data
    data = data.assign(
        rate=1e4 * data.fatal / data["pop"],
        age=np.floor(data.drinkage).astype(int),
        punish=((data.jail == "yes") | (data.service == "yes")).astype(float).where(data.jail.notna()),
        miles=data.miles / 1000,
    )
    panel = pp.Panel(data, "state", "year")
    # The book counts California, which has one usable row in these two years.
    ends = {"subset": "year %in% c(1982, 1988)", "keep_singletons": True}
    laws, economy, effects = "C(age, ref=21) + punish + miles", "unemp + log(income)", "factor(year) | state"
    fits = [
        pp.feols("rate ~ beertax", panel, vcov="HC1"),
        pp.feols("rate ~ beertax | state", panel, vcov="CR1"),
        pp.feols(f"rate ~ beertax + {effects}", panel, vcov="CR1"),
        pp.feols(f"rate ~ beertax + {laws} + {economy} + {effects}", panel, vcov="CR1"),
        pp.feols(f"rate ~ beertax + {laws} + {effects}", panel, vcov="CR1"),
        pp.feols(f"rate ~ beertax + drinkage + punish + miles + {economy} + {effects}", panel, vcov="CR1"),
        pp.feols(f"rate ~ beertax + {laws} + {economy} + {effects}", panel, vcov="CR1", **ends),
    ]
    return pp.table(
        fits,
        labels={
            "rate": "Traffic deaths per 10,000",
            "beertax": "Beer tax",
            "age": "Drinking age",
            "state": "State",
        },
        drop=["factor(year)", "(Intercept)"],
        digits=2,
        rows={"Time effects": [False] * 2 + [True] * 5, "Years": ["1982-88"] * 6 + ["1982, 88"]},
        tests={"Time effects = 0": "year", "Drinking ages = 0": "age", "Economy = 0": "unemp, income"},
        statistics=["adj_r2"],
        details=False,
    )


def test_stock_and_watsons_table():
    cells = traffic_deaths().to_frame()

    def numbers(label):
        return cells.loc[label].str.extract(r"(-?[\d.]+)\**(?:\n\(<?([\d.]+))?").astype(float).to_numpy().T

    estimates, errors = numbers("Beer tax")
    assert estimates.tolist() == [0.36, -0.66, -0.64, -0.45, -0.69, -0.46, -0.93]
    assert errors == pytest.approx([0.05, 0.29, 0.36, 0.30, 0.35, 0.31, 0.34], abs=0.005)
    gap = np.nan
    published = {
        "Time effects = 0": [gap, gap, 4.22, 10.12, 3.48, 10.28, 37.49],
        "Drinking ages = 0": [gap, gap, gap, 0.35, 1.41, gap, 0.42],
        "Economy = 0": [gap, gap, gap, 29.62, gap, 31.96, 25.20],
        "Adjusted R²": [0.091, 0.889, 0.891, 0.926, 0.893, 0.926, 0.899],
    }
    for label, values in published.items():
        np.testing.assert_array_equal(numbers(label)[0], values, label)
    assert cells.loc["Time effects"].tolist() == ["No"] * 2 + ["Yes"] * 5
    assert not {"Model", "Verification"} & set(cells.index)


def test_an_ordinary_table_has_one_short_note():
    table = pp.table(pp.feols("y ~ x | id + year", PANEL, **QUICK))
    assert (
        " ".join(table.notes) == "Standard errors are in parentheses. * p < 0.1, ** p < 0.05, *** p < 0.01."
    )


def test_outcome_mean_and_plain_names():
    fit = pp.feols("y ~ x | id", PANEL, weights="w", **QUICK)
    cells = pp.table(fit, outcome_mean=True, statistics=["r2_within", "R2", "adj r-squared"]).to_frame()[
        "(1)"
    ]
    used = FRAME[fit.used]
    assert cells["Outcome mean"] == f"{np.average(used.y, weights=used.w):.3f}"
    assert list(cells.index[-4:-1]) == ["Within R²", "R²", "Adjusted R²"]


def test_a_mixed_model_shows_its_variances_and_that_its_aic_is_reml():
    code = 'fit <- lme4::lmer(y ~ x + (1 | id), d); emit("v", as.data.frame(lme4::VarCorr(fit))$vcov)'
    between, within = run_r(code, d=FRAME)["v"]
    fit = pp.glmm("y ~ x + (1 | id)", PANEL, **QUICK)
    table = pp.table([fit, pp.glmm("y ~ x + (1 | id)", PANEL, reml=False, **QUICK)])
    cells = table.to_frame()
    assert cells.loc["Variance of intercept by id", "(1)"] == f"{between:.3f}"
    assert cells.loc["Residual variance", "(1)"] == f"{within:.3f}"
    assert cells.loc["Groups (id)"].tolist() == ["60", "60"]
    assert cells.loc["AIC (REML)", "(2)"] == cells.loc["AIC", "(1)"] == ""
    assert table.notes[-1].startswith("Caution in (1): A REML likelihood")
    assert "REML" not in str(pp.table(fit, statistics=["ICC"]))


@pytest.fixture
def troubled(monkeypatch):
    fit = pp.feols("y ~ x + z | id", PANEL, **QUICK)
    cautions = [
        Caution("Nothing identifies {terms}.", ("z",), withholds_tests=True),
        Caution("It never settled.", failure="not converged"),
    ]
    monkeypatch.setattr(type(fit), "_cautions", lambda _: iter(cautions))
    return fit.with_vcov("CR1")


def test_cautions_reach_every_output(troubled, tmp_path):
    table = pp.table(troubled, details=False)
    word = " ".join(cell.text for row in table.to_docx().tables[0].rows for cell in row.cells)
    drawn = " ".join(text.get_text() for axis in pp.coefplot(troubled).axes for text in axis.texts)
    texts = [table.to_html(), table.to_latex(), table.to_markdown(), str(table), word, drawn]
    texts += [table.save(tmp_path / "t.csv").read_text(), troubled.summary(), troubled.methods()]
    for text in (*texts, str(troubled.as_data()["cautions"]), troubled.as_table().to_csv()):
        assert "Nothing identifies" in " ".join(text.split()) and "It never settled" in " ".join(text.split())
    assert pd.read_csv(tmp_path / "t.csv").verification.tolist() == ["not converged"] * 2
    assert "It never settled" in troubled.wald("x").summary()


def test_a_withheld_test_has_no_numbers_and_stays_with_its_term(troubled):
    assert troubled.tidy().set_index("term").loc["z", "statistic":].isna().all()
    assert pp.table(troubled).to_frame().loc["z", "(1)"] == f"{troubled.coef['z']:.3f}\n(n/a)"
    assert "identifies" not in str(pp.table(troubled, keep="x")) + troubled.wald("x").summary()
    with pytest.raises(pp.errors.EstimationError, match="no valid test of 'z'"):
        troubled.wald("x = z")
