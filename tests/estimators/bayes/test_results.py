"""Diagnostics, checks, shrinkage and what a posterior shows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import panelproof as pp
from panelproof.errors import DataError, OptionError, PanelproofWarning
from panelproof.estimators.bayes import convergence as posterior_convergence
from panelproof.estimators.bayes import idata as posterior_idata
from panelproof.figures import to_png

FORMULA = "y ~ x + offset(log(exposure)) + (1 | id)"


@pytest.fixture(scope="module")
def counts(simulate):
    return pp.Panel(simulate("negative_binomial", units=70, sd=1.3), "id", "year")


@pytest.fixture(scope="module")
def fits(counts, short_run):
    return [short_run(FORMULA, counts, family=family, draws=400, tune=100) for family in ("poisson", "nb")]


def test_tables_agree_with_idata(fits):
    import arviz

    post = fits[1]
    table, slope = post.tidy().set_index("term"), post.idata.posterior["x"].to_numpy()
    assert list(table) == ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    expected = [slope.mean(), slope.std(ddof=1), *np.quantile(slope, [0.025, 0.975])]
    np.testing.assert_allclose(table.loc["x", ["estimate", "std_error", "conf_low", "conf_high"]], expected)
    assert post.tidy(exponentiate=True).conf_low[1] == pytest.approx(np.exp(expected[2]))
    assert post.diagnostics.r_hat["size"] == pytest.approx(float(arviz.rhat(post.idata)["size"]))
    assert post.diagnostics.ess_bulk["x"] == pytest.approx(float(arviz.ess(post.idata)["x"]))
    assert "95% credible" in " ".join(post.summary().split())


def test_a_short_run_warns(counts):
    with pytest.warns(PanelproofWarning) as caught:
        post = pp.bayes(FORMULA, counts, family="poisson", draws=25, tune=30, chains=2, seed=1)
    text = " ".join(str(warning.message) for warning in caught)
    assert "R-hat reaches" in text and "effective sample size of '" in text and "draws=" in text
    assert not post.converged and "FAILED" in post.summary()
    assert caught[0].filename == __file__


def test_divergences_warn(simulate):
    frame = simulate("poisson", units=4, sd=0)
    with pytest.warns(PanelproofWarning) as caught:
        post = pp.bayes(
            FORMULA, frame, family="poisson", draws=150, tune=50, chains=2, seed=1, target_accept=0.3
        )
    assert post.divergences == int(post.idata.sample_stats["diverging"].sum()) > 0
    assert any(f"{post.divergences} draws of 300 diverged" in str(warning.message) for warning in caught)
    assert "target_accept=0.93" in " ".join(post.problems)


def test_one_stuck_effect_among_many_is_named(fits):
    post = fits[1]
    effects = post.run.draws.effects[0].copy()
    effects[:400, 41] += 2
    run = post.run._replace(draws=post.run.draws._replace(effects=(effects,)))
    table = posterior_convergence.diagnose(post.layout, run, post.draws, 2)
    found = posterior_convergence.problems(table, run, post.draws, post.settings)
    assert found[0].startswith("The chains disagree on '((Intercept) | id)[42]'")


def test_checks_find_overdispersion(fits):
    poisson, negative_binomial = (post.check({"median": np.median}) for post in fits)
    assert "dispersion" in poisson.surprising and negative_binomial.ok
    assert poisson.table.observed["share of zeros"] == (fits[0].problem.outcome == 0).mean()
    assert poisson.table.observed["median"] == np.median(fits[0].problem.outcome)
    assert to_png(poisson.plot()).startswith(b"\x89PNG")


def test_checks_find_serial_correlation(simulate, short_run):
    frame = simulate("gaussian", periods=12)
    drifting = frame.assign(y=frame.groupby("id").y.cumsum())
    for data, expected in (frame, False), (drifting, True):
        post = short_run("y ~ x + (1 | id)", pp.Panel(data, "id", "year"), draws=300)
        assert ("serial correlation" in post.check().surprising) == expected


@pytest.mark.filterwarnings("ignore:Leave-one-out is unreliable")
def test_loo_prefers_the_true_family(fits, counts, short_run):
    poisson, negative_binomial = (post.loo() for post in fits)
    gain, error = negative_binomial.difference(poisson)
    assert gain > 2 * error and gain == pytest.approx(negative_binomial.elpd - poisson.elpd)
    assert poisson.pointwise.integrated.sum() > 3 * len(poisson.unreliable)
    with pytest.raises(OptionError, match="different rows"):
        poisson.difference(short_run("y ~ x", counts.data[1:], family="poisson").loo())
    with pytest.raises(OptionError, match="density"):
        poisson.difference(short_run("y ~ x", counts).loo())


def test_loo_refits_without_an_outlier(simulate, short_run):
    frame = simulate("gaussian", units=5)
    frame.loc[17, "y"] = 8
    post = short_run("y ~ x", frame, draws=1000)
    loo, rest = post.loo(), frame.drop(17)
    assert list(np.flatnonzero(loo.pointwise.refitted)) == [17] and loo.unreliable.empty
    # Under flat priors on the coefficients and on sigma, the row's predictive distribution is a t.
    design, row, df = np.column_stack([np.ones(len(rest)), rest.x]), np.array([1, frame.x[17]]), len(rest) - 3
    coef, (squares,), *_ = np.linalg.lstsq(design, rest.y)
    scale = np.sqrt(squares / df * (1 + row @ np.linalg.solve(design.T @ design, row)))
    assert loo.pointwise.elpd[17] == pytest.approx(stats.t.logpdf(8, df, row @ coef, scale), abs=0.6)
    with pytest.warns(PanelproofWarning, match=r"unreliable for 1 row \('17'\).*refits=1"):
        assert np.isnan(post.loo(refits=0).elpd)


def test_loo_has_no_score_for_a_row_that_a_refit_cannot_reach(simulate, short_run):
    frame = simulate("gaussian").query("id != 3 or year == 2005").copy()
    frame.loc[17, "y"] = 100
    with pytest.warns(PanelproofWarning, match=r"unreliable for 1 row \('17'\)"):
        loo = short_run("y ~ x + (1 | id)", frame, draws=200).loo()
    assert np.isnan(loo.elpd) and loo.pointwise.elpd.drop(17).notna().all()


def test_shrinkage_against_the_closed_form(fits, counts):
    post, frame = fits[0], counts.data
    expected = frame.exposure * np.exp(post.coef.iloc[0] + post.coef["x"] * frame.x)
    with np.errstate(divide="ignore"):
        alone = np.log(frame.y.groupby(frame.id).sum() / expected.groupby(frame.id).sum())
    table = post.shrinkage()
    assert np.isinf(alone).any()
    np.testing.assert_allclose(table.unpooled, alone, atol=1e-8)
    assert table.estimate[np.isfinite(alone)].std() < alone[np.isfinite(alone)].std()
    assert to_png(post.plot_shrinkage()).startswith(b"\x89PNG")


def test_rows_that_cannot_be_predicted(fits, counts):
    post, new = (
        fits[0],
        counts.data[:4].assign(x=[0, np.nan, 0, 0], exposure=[1, 1, 0, 1], id=[1, 1, 1, None]),
    )
    assert post.predict(new).isna().tolist() == [False, True, True, False]
    assert post.predict_interval(new).low.isna().tolist() == [False, True, True, False]
    assert post.predict(new)[3] == post.predict(new.assign(id="unseen"))[3]
    assert post.predict(new.drop(columns="id"), effects="population")[3] == pytest.approx(
        post.predict(new)[3]
    )
    with pytest.warns(PanelproofWarning, match="Ignored 4 rows of history"):
        assert post.predict(new, history=counts.data[:4]).equals(post.predict(new))
    with pytest.raises(DataError, match="whole numbers"):
        post.predict(new, history=counts.data[:4].assign(id=999, y=0.5))


def test_rows_of_a_new_unit_share_its_effect(simulate, short_run):
    post = short_run("y ~ x + (1 | id)", simulate("gaussian"), draws=1000)
    simulated = post.simulate(pd.DataFrame({"id": ["a", "a", "b"], "x": 0.0}), reps=2000).T.cov().to_numpy()
    common, between = post.se.iloc[0] ** 2, (post.draws["sd((Intercept) | id)"] ** 2).mean()
    np.testing.assert_allclose(simulated[0, 1:], [common + between, common], atol=0.08)


def test_history_of_nested_groups_against_the_closed_form(simulate, short_run):
    frame = simulate("gaussian", units=60, school_sd=0.8)
    history = frame[frame.school == 0]
    post = short_run("y ~ x + (1 | school/id)", frame[frame.school > 0], draws=1000)
    new = pd.DataFrame({"school": 0, "id": [2, 999], "x": 0.0})
    expected = []
    for intercept, slope, unit_sd, school_sd, sigma in post.draws.to_numpy():
        ids = history.id.to_numpy()
        covariance = school_sd**2 + unit_sd**2 * np.equal.outer(ids, ids) + sigma**2 * np.eye(len(ids))
        shared = school_sd**2 + unit_sd**2 * np.equal.outer([2, 999], ids)
        residuals = history.y.to_numpy() - intercept - slope * history.x.to_numpy()
        expected.append(intercept + shared @ np.linalg.solve(covariance, residuals))
    np.testing.assert_allclose(post.predict(new, history=history), np.mean(expected, axis=0), atol=0.03)


def test_history_supplies_lags(simulate, short_run):
    frame = simulate("gaussian")
    post = short_run("y ~ l(x) + (1 | id)", pp.Panel(frame[frame.id > 1], "id", "year"))
    own = frame[frame.id == 1]
    last = post.predict(own[-1:], history=own[:-1])
    assert last.item() == pytest.approx(post.predict(own, history=own[:-1]).iloc[-1]) and last.notna().all()


def test_idata_past_its_limit(simulate, short_run, monkeypatch):
    monkeypatch.setattr(posterior_idata, "MAX_POINTWISE_CELLS", 1000)
    post = short_run("y ~ draw + I(exposure/2)", simulate("gaussian").rename(columns={"x": "draw"}))
    with pytest.warns(PanelproofWarning, match="leaves out log_likelihood"):
        assert float(post.idata.posterior["draw_"].mean()) == pytest.approx(post.coef["draw"])
    assert not hasattr(post.idata, "log_likelihood")


def test_a_posterior_has_no_intervals_on_the_units_that_chose_its_terms(counts, short_run):
    chosen = pp.lasso_select("y ~ x + exposure", counts, engine="python", verify=False)
    post = short_run(chosen.formula, counts, family="poisson")
    for result in (post, post.combine("exp(x)")):
        assert result.pvalue.isna().all() and result.conf_int().isna().all(axis=None)
        assert "no valid test" in result.summary()
