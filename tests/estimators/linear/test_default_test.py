"""When the default test moves, what naming an option gives, and clustering three ways."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import panelproof as pp
from panelproof.errors import OptionError
from support.direct_r import rscript, run_r

QUICK = {"engine": "python", "verify": False}
FORMULA = "y ~ d + x | id + year"


def trial(treated, units=40, seed=0):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * 6), 6)
    error = rng.normal(size=(units, 6)).cumsum(axis=1).ravel()
    data = pd.DataFrame({"id": unit, "year": year, "y": error, "x": rng.normal(size=len(unit))})
    return data.assign(
        d=1.0 * ((unit < treated) & (year >= 3)),
        n=rng.poisson(8, len(unit)),
        third=rng.integers(30, size=len(unit)),
    )


@pytest.fixture(scope="module")
def fixest():
    code = """library(fixest)
    table <- function(fit) as.matrix(coeftable(fit))
    emit("few", table(feols(y ~ d + x | id + year, few, ~id)))
    emit("many", table(feols(y ~ d + x | id + year, many, ~id)))
    emit("three", table(feols(y ~ x | id, many, cluster = ~ id + year + third)))"""
    return run_r(code, few=trial(3), many=trial(40, 80))


def numbers(fit):
    return fit.tidy().iloc[:, 1:5].to_numpy()


def test_many_ordinary_clusters_keep_fixests_numbers(fixest):
    fit = pp.feols(FORMULA, trial(40, 80))
    assert fit.verification.ok and "p_CR1" not in fit.summary()
    np.testing.assert_allclose(numbers(fit), fixest["many"], rtol=1e-9)


@pytest.mark.parametrize("call", [pp.feols, pp.lsdv, pp.fepois])
def test_few_treated_units_move_it_in_either_engine(call):
    formula = FORMULA.replace("y ~", "n ~")
    named = call(formula, trial(3), vcov="CR2", **QUICK)
    for options in ({}, QUICK):
        fit = call(formula, trial(3), **options)
        assert fit.verification.status != "failed"
        np.testing.assert_allclose(fit.pvalue[["d", "x"]], named.pvalue[["d", "x"]], rtol=1e-6)


def test_naming_gives_what_is_named_and_the_summary_shows_it(fixest):
    fit = pp.feols(FORMULA, trial(3))
    for options in ({"vcov": "CR1"}, {"ssc": "fixest"}, {"df": "clusters"}, {"df": 39}):
        for named in (pp.feols(FORMULA, trial(3), **options), fit.with_vcov(**options)):
            assert named.verification.ok
            np.testing.assert_allclose(numbers(named), fixest["few"], rtol=1e-9)
    np.testing.assert_allclose(fit.with_vcov(df="z").pvalue, 2 * stats.norm.sf(abs(fixest["few"][:, 2])))
    np.testing.assert_allclose(fit.with_vcov(df="satterthwaite").pvalue, fit.pvalue)
    summary = " ".join(fit.summary().split())
    assert (
        f"{fixest['few'][0, 3]:#.4g}" in summary and "fewer than 15 effective clusters inform 'd'" in summary
    )
    assert "because fewer than 15" in pp.methods(fit)


def test_the_limit_is_not_crossed_by_rounding():
    data = trial(0, 15).eval("d = (-1) ** year * (-1) ** id * 0.1")
    for seed in range(5):
        assert not pp.feols("y ~ d | id", data.sample(frac=1, random_state=seed), **QUICK).conventional
    assert pp.feols("y ~ d | id", data[data.id > 0], **QUICK).conventional


def test_three_treated_units_of_forty_hold_their_size():
    fits = [pp.feols("y ~ d | id + year", trial(3, seed=seed), **QUICK) for seed in range(200)]
    assert np.mean([fit.pvalue["d"] < 0.05 for fit in fits]) <= 0.08
    assert np.mean([fit.with_vcov("CR1").pvalue["d"] < 0.05 for fit in fits]) > 0.12


def test_several_ways_test_on_the_effective_clusters(fixest, tmp_path):
    data, ways = trial(40, 80), ["id", "year", "third"]
    fit = pp.feols("y ~ x | id", data, cluster=ways)
    squares = (data.x - data.groupby("id").x.transform("mean")) ** 2
    effective = min(1 / ((squares.groupby(data[way]).sum() / squares.sum()) ** 2).sum() for way in ways)
    assert fit.verification.ok and fit.df["x"] == pytest.approx(effective - 1)
    np.testing.assert_allclose(numbers(fit.with_vcov("CR1")), fixest["three"], rtol=1e-9)
    assert pp.wild_bootstrap(fit, "x", conf_int=False).verification.ok
    rscript(fit.to_r_script(tmp_path).name, cwd=tmp_path)


def test_the_audit_knows_both_tests(fixest, tmp_path):
    fit = pp.feols(FORMULA, trial(3), **QUICK)
    fit.save(tmp_path / "fit.zip")
    assert pp.load(tmp_path / "fit.zip").summary() == fit.summary()
    for table, ok in [(fixest["few"], True), (numbers(fit), True), (fixest["few"] * [1, 1.1, 1, 1], False)]:
        coef, se, _, p = (dict(zip("dx", column.round(6), strict=True)) for column in table.T)
        assert pp.audit(FORMULA, trial(3), coef=coef, se=se, p=p, **QUICK).ok == ok


def test_a_combined_first_effect_asks_for_the_cluster():
    data, formula = trial(3).eval("pair = id // 4"), "y ~ x | pair^year + id"
    with pytest.raises(OptionError, match="cluster='pair'"):
        pp.feols(formula, data, **QUICK)
    assert pp.feols(formula, data, cluster="pair", **QUICK).n_clusters == 10
    assert pp.feols(formula, data, vcov="CR1", **QUICK).n_clusters == 60
    assert pp.feols(formula, pp.Panel(data, "id", "year"), **QUICK).n_clusters == 40
