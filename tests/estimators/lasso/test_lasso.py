"""Lasso selection against cv.glmnet called directly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import panelproof as pp
from panelproof.errors import FormulaError, OptionError
from panelproof.estimators.lasso.api import lasso_select
from support.direct_r import run_r
from support.glm_panels import panel_of, simulate

NOISE = [f"n{at}" for at in range(6)]
FRAME = simulate(8, units=150, sd=0.3, slope_sd=0)
FRAME[NOISE] = np.random.default_rng(0).normal(size=(len(FRAME), 6))
PANEL = panel_of(FRAME)
TERMS = " + ".join(["x", "z", "f", *NOISE])
FAMILIES = ["poisson", "binomial", "gaussian"]


def select(family, data=PANEL, **options):
    return lasso_select(
        f"{family} ~ {TERMS}", data, family=family, folds=5, offset="log(exposure)", weights="w", **options
    )


@pytest.fixture(scope="module")
def glmnet():
    code = [f"library(glmnet); x <- model.matrix(~ {TERMS}, frame)[, -1]"]
    found = {family: select(family, engine="python", verify=False) for family in FAMILIES}
    for family in FAMILIES:
        code.append(f"""
        given <- list(x, frame${family}, family = "{family}", weights = frame$w, offset = log(frame$exposure))
        tuning <- list(lambda = grid${family}, foldid = frame$fold, control = list(thresh = 1e-14))
        cv <- do.call(cv.glmnet, c(given, tuning))
        emit("{family} largest", do.call(glmnet, given)$lambda[1]); emit("{family} curve", cbind(cv$cvm, cv$cvsd))
        for (rule in c("min", "1se")) {{
          penalty <- cv[[paste0("lambda.", rule)]]
          emit(paste("{family}", rule), c(penalty, as.vector(coef(cv, penalty))))
        }}""")
    grid = found["poisson"].path.assign(**{family: found[family].path["penalty"] for family in FAMILIES})
    return run_r("\n".join(code), frame=FRAME.assign(fold=found["poisson"].folds + 1), grid=grid)


@pytest.mark.parametrize(("engine", "rule"), [("r", "min"), ("python", "1se")])
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_cv_glmnet(glmnet, family, engine, rule):
    found = select(family, engine=engine, rule=rule)
    assert found.verification.ok
    assert found.path["penalty"][0] == pytest.approx(glmnet[f"{family} largest"].item(), rel=1e-4)
    assert_allclose(found.path[["deviance", "std_error"]], glmnet[f"{family} curve"], rtol=1e-5)
    assert_allclose([found.penalty, *found.coef], glmnet[f"{family} {rule}"], rtol=1e-5, atol=1e-6)


def test_folds_hold_whole_units_whatever_the_order_ids_and_units():
    first = select("poisson", engine="python", verify=False)
    assert (first.folds.groupby(FRAME["id"]).nunique() == 1).all()
    assert set(first.folds.groupby(FRAME["id"]).first().value_counts()) == {30}
    other = FRAME.assign(id=FRAME["id"].astype(str), x=FRAME["x"] * 1e-7, z=FRAME["z"] + 1e4)[::-1]
    second = select("poisson", other, cluster="id")
    assert second.selected == first.selected
    assert_allclose(second.path, first.path, rtol=1e-5)
    assert not select("poisson", seed=1, engine="python", verify=False).folds.equals(first.folds)


def test_the_selected_formula_is_ready_to_fit_and_has_no_tests():
    formula = f"cbind(successes, trials - successes) ~ {TERMS} + (1 | id)"
    found = lasso_select(formula, PANEL, family="binomial", rule="1se", folds=4)
    assert {"x", "z"} <= set(found.selected)
    assert len(set(NOISE) & set(found.rejected)) >= 4
    fit = pp.glmm(found.formula, PANEL, family="binomial")
    assert list(fit.term_groups) == ["(Intercept)", *found.selected]
    assert fit.pvalue.isna().all() and fit.conf_int().isna().all(axis=None)
    assert found.plot().axes[0].lines[1].get_xdata()[0] == found.penalty


def test_only_units_that_took_no_part_in_the_selection_give_tests():
    quick, first = {"engine": "python", "verify": False}, panel_of(FRAME[FRAME["id"] <= 75])
    formula = lasso_select(f"gaussian ~ {TERMS}", first, family="gaussian", **quick).formula
    for fit in (pp.gee(formula, PANEL, **quick), pp.glmm(formula + " + (1 | id)", first, **quick)):
        assert fit.pvalue.isna().all() and fit.rank_terms()["p_value"].isna().all()
    plain = pp.gee(str(formula), PANEL, **quick).rank_terms()
    assert_allclose(pp.gee(formula, PANEL, **quick).rank_terms()["chi2"], plain["chi2"], equal_nan=False)
    assert pp.gee(formula, PANEL, subset="id > 75", **quick).pvalue.notna().all()


def test_more_columns_than_rows():
    frame = FRAME[FRAME["id"] <= 10].assign(y=lambda rows: 5 * rows["x"] + rows["gaussian"])
    many = [f"m{at}" for at in range(60)]
    frame[many] = np.random.default_rng(1).normal(size=(len(frame), 60))
    found = lasso_select(
        f"y ~ {' + '.join(many)} + x", panel_of(frame), family="gaussian", folds=3, rule="1se"
    )
    assert found.verification.ok and "x" in found.selected


@pytest.mark.parametrize(
    ("formula", "data", "options", "error", "words"),
    [
        ("poisson ~ x", FRAME, {}, OptionError, "cluster="),
        ("poisson ~ 0 + x", PANEL, {}, FormulaError, "intercept"),
        ("poisson ~ x", PANEL, {"cluster": "f"}, OptionError, "at most the 3 units"),
        ("poisson ~ x", PANEL, {"rule": "best"}, OptionError, "1se"),
        ("poisson ~ 1", PANEL, {}, pp.PanelproofError, "nothing to select"),
    ],
)
def test_refusals(formula, data, options, error, words):
    with pytest.raises(error, match=words):
        lasso_select(formula, data, **options)
