"""GEE against geeglm called directly, and against brute force."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import panelproof as pp
from panelproof.errors import DataError, EstimationError, FormulaError, LimitError, OptionError
from panelproof.estimators.gee import in_r as in_r
from panelproof.estimators.gee.checks import compare_gee
from panelproof.estimators.gee.in_python.equations import fit_gee
from panelproof.estimators.gee.records import CORRELATIONS, GeeRequest
from support.direct_r import run_r
from support.glm_panels import panel_of, simulate

FRAME = simulate(1, units=120)
PANEL = panel_of(FRAME)
# geeglm's own unstructured correlation is sound only where no unit skips a wave.
FULL = FRAME[FRAME.groupby("id")["year"].transform("size") == 5]
MODELS = {
    "gaussian-ar1": ("gaussian ~ x + f", "gaussian()", {"corstr": "ar1", "weights": "w"}),
    "gaussian-unstructured": ("gaussian ~ x + z", "gaussian()", {"corstr": "unstructured"}),
    "poisson-exchangeable": (
        "poisson ~ x * f + offset(log(exposure))",
        "poisson()",
        {"family": "poisson", "corstr": "exchangeable", "weights": "w"},
    ),
    "poisson-independence": ("poisson ~ x + z", "poisson()", {"family": "poisson"}),
    "logit-unstructured": ("binomial ~ x", "binomial()", {"family": "binomial", "corstr": "unstructured"}),
    "probit-ar1": (
        "binomial ~ x",
        "binomial('probit')",
        {"family": "binomial", "link": "probit", "corstr": "ar1"},
    ),
    "cloglog-trials": (
        "cbind(successes, trials - successes) ~ x",
        "binomial('cloglog')",
        {"family": "binomial", "link": "cloglog", "corstr": "exchangeable"},
    ),
    "gamma-ar1": ("gamma ~ x + z", "Gamma('log')", {"family": "gamma", "corstr": "ar1"}),
    "gamma-inverse": (
        "gamma ~ f",
        "Gamma()",
        {"family": "gamma", "link": "inverse", "corstr": "exchangeable"},
    ),
}


@pytest.fixture(scope="module")
def geeglm():
    code = ["library(geepack); control <- geese.control(epsilon = 1e-11, maxit = 200)"]
    for name, (formula, family, options) in MODELS.items():
        corstr = options.get("corstr", "independence")
        code.append(f"""
        d <- {"full" if corstr == "unstructured" else "frame"}; d <- d[order(d$id, d$year), ]
        d$wave <- {"factor(d$year, 2001:2008)" if corstr == "ar1" else "factor(d$year)"}
        d$weight <- {"d$w" if "weights" in options else 1}
        m <- geeglm({formula}, {family}, d, weight, id = id, waves = wave, corstr = "{corstr}", control = control)
        emit("{name} coef", coef(m)); emit("{name} robust", vcov(m)); emit("{name} model", m$geese$vbeta.naiv)
        emit("{name} alpha", c(m$geese$alpha, m$geese$gamma)); emit("{name} predicted", predict(m, new, "response"))
        """)
    code.append("""
    d <- frame[order(frame$id), ]
    m <- geeglm(poisson ~ x + z, poisson, d, id = id, corstr = "exchangeable", control = control)
    emit("poisson qic", QIC(m)[1:4])
    m <- geeglm(binomial ~ x + z, binomial, d, id = id, corstr = "exchangeable", control = control)
    emit("binomial qic", QIC(m)[1:4])
    m <- geeglm(gaussian ~ x + z + f, gaussian, d, id = id, corstr = "exchangeable", control = control)
    emit("gaussian qic", QIC(m)[1:4]); emit("chi2 of f", anova(m)$X2[3])
    """)
    return run_r("\n".join(code), frame=FRAME, full=FULL, new=FRAME.head(9))


@pytest.mark.parametrize("engine", ["r", "python"])
@pytest.mark.parametrize("name", MODELS)
def test_matches_geeglm(geeglm, name, engine):
    formula, _, options = MODELS[name]
    panel = panel_of(FULL) if options.get("corstr") == "unstructured" else PANEL
    robust = pp.gee(formula, panel, **options, vcov="robust", precision_weights=True, engine=engine)
    for vcov, fit in (("robust", robust), ("model", robust.with_vcov("model"))):
        assert fit.verification.ok
        assert_allclose(fit.coef, geeglm[f"{name} coef"], rtol=1e-7)
        assert_allclose(fit.vcov, geeglm[f"{name} {vcov}"], rtol=1e-6, atol=1e-11)
    assert_allclose([*fit.estimate.alpha, fit.scale], geeglm[f"{name} alpha"], rtol=1e-6)
    assert_allclose(fit.predict(FRAME.head(9)), geeglm[f"{name} predicted"], rtol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "binomial", "gaussian"])
def test_qic_matches_geepack(geeglm, family):
    formula = f"{family} ~ x + z" + " + f" * (family == "gaussian")
    found = pp.gee(formula, PANEL, family=family, corstr="exchangeable").statistics()
    expected = geeglm[f"{family} qic"]
    assert_allclose([found[name] for name in ("QIC", "QICu", "quasi-likelihood", "CIC")], expected, rtol=1e-6)


def test_terms_are_ranked_by_their_joint_wald_statistic(geeglm):
    fit = pp.gee("gaussian ~ x + z + f", PANEL, corstr="exchangeable")
    ranked = fit.rank_terms().set_index("term")
    assert ranked["chi2"].is_monotonic_decreasing
    assert ranked["df"].to_dict() == {"x": 1, "z": 1, "f": 2}
    assert ranked.loc["f", "chi2"] == pytest.approx(geeglm["chi2 of f"].item(), rel=1e-6)
    grouped = fit.rank_terms({"both": ["x", "z"]}, top=1).iloc[0]
    assert (grouped["term"], grouped["df"]) == ("both", 2)
    assert grouped["p_value"] == pytest.approx(fit.wald("x = 0, z = 0").p_value)


def test_unstructured_pairs_calendar_periods_where_units_have_gaps():
    apart = FRAME[
        ~((FRAME["year"] == 2001) & (FRAME["id"] % 2 == 0) | (FRAME["year"] == 2008) & (FRAME["id"] % 2 == 1))
    ]
    fit = pp.gee("gaussian ~ x", panel_of(apart), corstr="unstructured")
    wide = apart.assign(r=fit.residuals / np.sqrt(fit.scale)).pivot(index="id", columns="year", values="r")
    assert fit.alpha["2002:2005"] == pytest.approx((wide[2002] * wide[2005]).mean(), rel=1e-7)
    assert fit.working_correlation().loc[2005, 2002] == fit.alpha["2002:2005"]
    assert np.isnan(fit.alpha["2001:2008"])
    score = 0
    for _, rows in apart.groupby("id"):
        correlation = fit.working_correlation().loc[rows["year"], rows["year"]]
        score += np.column_stack([np.ones(len(rows)), rows["x"]]).T @ np.linalg.solve(
            correlation, fit.residuals[rows.index]
        )
    assert np.abs(score).max() < 1e-6


def test_ar1_finds_its_correlation_when_no_rows_are_neighbours():
    spaced = FRAME.assign(
        year=FRAME["year"].map({2001: 2000, 2002: 2002, 2003: 2005, 2005: 2007, 2008: 2010})
    )
    fit = pp.gee("gaussian ~ x", pp.Panel(spaced, "id", "year", step=1), corstr="ar1")
    rows = spaced.assign(r=fit.residuals / np.sqrt(fit.scale))
    pairs = rows.merge(rows, on="id").query("year_x < year_y")
    grid = np.linspace(-0.999, 0.999, 1999)
    squares = [
        ((pairs["r_x"] * pairs["r_y"] - alpha ** (pairs["year_y"] - pairs["year_x"])) ** 2).sum()
        for alpha in grid
    ]
    assert fit.alpha == pytest.approx(grid[np.argmin(squares)], abs=1e-3)
    assert fit.working_correlation().loc[2002, 2005] == pytest.approx(fit.alpha**3)


@pytest.mark.parametrize("engine", ["r", "python"])
def test_bias_correction_matches_statsmodels(engine):
    import statsmodels.api as sm

    few = FRAME[FRAME["id"] <= 15]
    options = {"family": sm.families.Poisson(), "cov_struct": sm.cov_struct.Exchangeable()}
    peer = sm.GEE.from_formula("poisson ~ x + z", "id", few, **options)
    peer = peer.fit(ddof_scale=0, cov_type="bias_reduced", ctol=1e-12)
    fit = pp.gee(
        "poisson ~ x + z",
        few,
        cluster="id",
        family="poisson",
        corstr="exchangeable",
        vcov="bias-corrected",
        engine=engine,
    )
    assert_allclose(fit.se, peer.bse, rtol=1e-6)
    assert (fit.df == 14).all()


@pytest.mark.parametrize("distance", [1e-4, 3.0, 1e4])
def test_geepack_leaves_a_wrong_start(distance):
    fit = pp.gee("poisson ~ x + z", PANEL, family="poisson", corstr="ar1", engine="python", verify=False)
    request = GeeRequest("poisson", "log", "ar1", "robust")
    right = fit_gee(fit.model, request)
    wrong = right._replace(
        coef=right.coef + distance * fit.se.to_numpy(), alpha=right.alpha - min(distance, 0.3)
    )
    found = in_r.fit_gee(fit.model, request, wrong)
    assert all(check.ok for check in compare_gee(fit.model, found, right))
    assert not all(check.ok for check in compare_gee(fit.model, found, wrong))


def test_exponentiation_gives_ratios_only_where_they_are_ratios():
    fit = pp.gee("poisson ~ f", PANEL, family="poisson")
    means = FRAME.groupby("f")["poisson"].mean()
    assert fit.tidy(exponentiate=True)["estimate"][1] == pytest.approx(means["b"] / means["a"])
    with pytest.raises(OptionError, match="no ratio"):
        pp.gee("binomial ~ x", PANEL, family="binomial", link="probit").summary(exponentiate=True)


def test_a_fit_keeps_its_options_through_pickling():
    fit = pp.gee("gamma ~ x", PANEL, family="Gamma", corstr="AR1", vcov="naive", offset="log(exposure)")
    again = pickle.loads(pickle.dumps(fit))
    assert (again.family, again.link, again.corstr, again.vcov_kind) == ("gamma", "log", "ar1", "model")
    assert again.summary() == fit.summary()
    assert_allclose(np.exp(again.predict(scale="link")), fit.predict(FRAME))


def test_clusters_with_their_own_parameters_are_flagged():
    few = panel_of(FRAME[FRAME["id"] <= 6])
    with pytest.warns(pp.PanelproofWarning, match="One cluster alone identifies"):
        assert pp.gee("gaussian ~ factor(id)", few).verification.ok


LONG = pd.DataFrame(
    {"id": np.repeat([1, 2, 3], 60), "year": np.tile(np.arange(60), 3), "y": np.sin(np.arange(180))}
)
TWINS = pd.DataFrame({"id": [1, 1, 1, 2, 2, 2, 3, 4, 5, 6], "y": [9, 9.1, 9, -9, -9, -9.1, 0, 0.1, 0, 0]})


@pytest.mark.parametrize("engine", ["r", "python"])
@pytest.mark.parametrize(
    ("formula", "data", "options", "error", "words"),
    [
        ("gaussian ~ x", FRAME, {}, OptionError, "needs clusters"),
        ("gaussian ~ x", FRAME, {"cluster": "id", "corstr": "ar1"}, OptionError, "Panel"),
        ("gaussian ~ x", PANEL, {"cluster": "region", "corstr": "ar1"}, OptionError, "leave out cluster"),
        ("gaussian ~ x", PANEL, {"cluster": ["id", "year"]}, OptionError, "one column"),
        ("gaussian ~ x", PANEL, {"link": "logit"}, OptionError, "identity"),
        ("gaussian ~ x | id", PANEL, {}, FormulaError, "fixed effects"),
        ("cbind(successes, trials) ~ x", PANEL, {}, FormulaError, "binomial"),
        ("gaussian ~ x", PANEL, {"family": "poisson"}, DataError, "gaussian must be zero or more"),
        ("poisson ~ x", PANEL, {"family": "gamma"}, DataError, "above zero"),
        ("poisson ~ x", PANEL, {"family": "binomial"}, DataError, "cbind"),
        ("I(x > 99) ~ z", PANEL, {"family": "binomial"}, DataError, "same in every row"),
        ("I(2 * x + 1) ~ x", PANEL, {}, EstimationError, "perfectly"),
        ("gaussian ~ 0", PANEL, {}, EstimationError, "at least one"),
        ("gaussian ~ x", FRAME.assign(one=1), {"cluster": "one"}, EstimationError, "two clusters"),
        ("gaussian ~ x", FRAME, {"cluster": "w", "corstr": "exchangeable"}, EstimationError, "one row"),
        (
            "y ~ 1",
            TWINS,
            {"cluster": "id", "corstr": "exchangeable"},
            EstimationError,
            "not positive definite",
        ),
        *[
            ("z ~ 1", panel_of(FULL), {"corstr": c}, EstimationError, "simpler corstr")
            for c in CORRELATIONS[1:]
        ],
        ("y ~ 1", panel_of(LONG), {"corstr": "unstructured"}, LimitError, "50 periods"),
    ],
)
def test_refusals(formula, data, options, error, words, engine):
    with pytest.raises(error, match=words):
        pp.gee(formula, data, **options, engine=engine)


def test_geepack_gets_a_start_only_where_it_fails_alone(monkeypatch):
    frame, starts, real = simulate(3), [], in_r.fit_gee

    def fit_gee(model, request, start):
        starts.append(start)
        if start is None and request.corstr == "exchangeable":
            raise pp.errors.EstimationError("The GEE did not converge.")
        return real(model, request, start)

    monkeypatch.setattr(in_r, "fit_gee", fit_gee)
    assert pp.gee("gaussian ~ x", frame, cluster="id").provenance.implementation == "geepack"
    assert starts == [None]
    helped = pp.gee("gaussian ~ x", frame, cluster="id", corstr="exchangeable", vcov="bias-corrected")
    assert helped.verification.ok
    assert "the Python engine's start" in helped.methods()
    assert "Mancl and DeRouen's covariance by panelproof's R code" in helped.methods()
