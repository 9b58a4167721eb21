"""Staggered effects against R's packages called plainly, and against brute force."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import panelproof as pp
from support.direct_r import rscript
from support.panels import as_panel
from support.rollouts import staggered

pytestmark = pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
PYTHON = {"engine": "python", "verify": False}
METHODS = ["callaway_santanna", "imputation", "sun_abraham", "twfe"]


def agrees(result, terms, estimates, errors):
    assert_allclose(result.coef[terms], estimates, rtol=2e-6, atol=1e-7)
    assert_allclose(result.se[terms], errors, rtol=2e-6)


@pytest.mark.parametrize(
    ("name", "data", "formula", "options"),
    [
        ("cs_castle_never", "castle", "y ~ 1", {"control": "never"}),
        ("cs_castle_weighted_anticipation", "castle", "y ~ 1", {"weights": "w", "anticipation": 1}),
        ("cs_sim_dr", "balanced", "y ~ x1 + x2 + z", {"control": "never"}),
        ("cs_sim_reg", "balanced", "y ~ x1 + x2", {"control": "never", "adjustment": "regression"}),
        (
            "cs_sim_ipw_cluster",
            "balanced",
            "y ~ x1 + x2",
            {"adjustment": "weighting", "cluster": "cl", "weights": "w"},
        ),
    ],
)
def test_callaway_santanna_equals_did(panels, references, name, data, formula, options):
    effect = pp.did(formula, panels[data], cohort="g", vcov="analytic", **options)
    expected = references[name]["aggregates"]
    assert effect.verification.ok
    agrees(effect, "ATT", expected["simple"]["overall"], expected["simple"]["overall_se"])
    for kind, theirs in {"event": "dynamic", "cohort": "group", "time": "calendar"}.items():
        table = pd.DataFrame({key: expected[theirs][key] for key in ("at", "estimate", "std_error")}).dropna()
        # Only one reference has the universal base period, which changes nothing but the leads.
        table = table if "anticipation" in options else table[table["at"] >= 0]
        agrees(
            effect.by(kind), [f"{kind}::{at}" for at in table["at"]], table["estimate"], table["std_error"]
        )


def test_sun_abraham_equals_sunab(panels, references):
    effect = pp.did("y ~ 1", panels["castle"], treated="d", method="sun_abraham", vcov="analytic")
    assert effect.verification.ok
    for kind, name in {"ATT": "att", "event": "event", "cohort": "cohort"}.items():
        table = references["sunab_castle"][name]
        terms = [term.replace("year", "event") for term in table["term"]]
        agrees(effect.by(kind), terms, table["estimate"], table["std_error"])


@pytest.mark.parametrize(
    ("name", "data", "formula", "cluster"),
    [
        ("imputation_castle", "castle", "y ~ 1", None),
        ("imputation_sim_covariate", "balanced", "y ~ z", "cl"),
        ("imputation_unbalanced", "unbalanced", "y ~ 1", None),
    ],
)
def test_imputation_equals_didimputation(panels, references, name, data, formula, cluster):
    effect = pp.did(formula, panels[data], cohort="g", method="imputation", cluster=cluster, vcov="analytic")
    static, events = references[name]["static"], pd.DataFrame(references[name]["event"])
    events = events[events["term"].astype(int) >= 0]
    assert effect.verification.ok
    agrees(effect, ["ATT"], static["estimate"], static["std_error"])
    agrees(effect.by("event"), "event::" + events["term"], events["estimate"], events["std_error"])


def test_leads_and_weighted_errors_of_imputation(panels):
    options = {"cohort": "g", "method": "imputation", "vcov": "analytic", **PYTHON}
    # did_imputation(d, "y", "g", "t", "id", horizon = TRUE, pretrends = TRUE)
    leads = pp.did("y ~ 1", panels["balanced"], **options).by("event")
    agrees(leads, ["event::-5", "event::-2"], [-0.6175905, -0.2350462], [0.2238323, 0.1389362])
    # The paper's formula, computed directly. The package's 0.10649 belongs to another estimator.
    assert pp.did("y ~ 1", panels["balanced"], weights="w", **options).se["ATT"] == pytest.approx(
        0.1091, abs=1e-5
    )


def test_two_way_effects_equal_feols(panels):
    frame = panels["castle"].data
    panel = panels["castle"].assign(since=(frame["year"] - frame["g"]).clip(-4, 2).fillna(-1))
    effect = pp.did(
        "y ~ poverty", panel, treated="d", method="twfe", vcov="analytic", window=(-4, 2), bin_ends=True
    )
    static = pp.feols("y ~ d + poverty | sid + year", panel, vcov="CR1")
    dynamic = pp.feols("y ~ i(since, ref = -1) + poverty | sid + year", panel, vcov="CR1")
    agrees(effect, "ATT", static.coef["d"], static.se["d"])
    agrees(effect.by("event"), slice(None), dynamic.coef[:-1], dynamic.se[:-1])


def test_unbalanced_panels_compare_the_units_seen_twice(panels):
    frame = panels["unbalanced"].data
    wide, first = frame.pivot(index="id", columns="t", values="y"), frame.groupby("id")["g"].first()
    effects = []
    for cohort in (3, 4, 6):
        for time in range(cohort, 8):
            change = (wide[time] - wide[cohort - 1]).dropna()
            effects += list(change[first == cohort] - change[(first == 0) | (first > time)].mean())
    shifted = panels["unbalanced"].assign(y=frame["y"] + 10 * (frame["id"] % 2))
    effect = pp.did("y ~ 1", shifted, cohort="g")
    assert effect.verification.ok
    assert effect.coef["ATT"] == pytest.approx(np.mean(effects))


@pytest.mark.parametrize("method", METHODS)
def test_the_engines_agree_with_every_option(panels, method):
    options = {"weights": "w", "cluster": "cl", "anticipation": 1, "window": (-3, 2), "bin_ends": True}
    effect = pp.did("y ~ x1 + z", panels["unbalanced"], cohort="g", method=method, **options)
    assert effect.verification.ok
    assert list(effect.by("event").coef.index) == [f"event::{at}" for at in (-3, -1, 0, 1, 2)]
    assert effect.collinear == (() if method == "callaway_santanna" else ("x1",))


@pytest.mark.parametrize("method", METHODS)
def test_the_engines_agree_with_no_never_treated_and_a_missing_year(method):
    frame = staggered([1, 3, 4, 5, 5, 7] * 6, periods=8).query("year != 4").sample(frac=0.95, random_state=0)
    assert pp.did("y ~ 1", as_panel(frame), cohort="g", method=method).verification.ok


def test_poor_overlap_is_named(panels):
    effect = pp.did("y ~ poverty + unemployrt", panels["castle"], treated="d")
    assert effect.verification.ok
    # did warns of the same five cells.
    assert any("5 comparisons" in c.text and "'2010 in 2002'" in c.text for c in effect.cautions)


def two_periods(treated, controls):
    frame = staggered([2] * treated + [0] * controls, periods=2)
    return as_panel(frame), *np.split(frame.groupby("id")["y"].diff().dropna().to_numpy(), [treated])


def test_with_equal_noise_one_treated_unit_gets_the_two_sample_t_test():
    panel, treated, controls = two_periods(1, 30)
    effect, default = (pp.did("y ~ 1", panel, treated="d", vcov=vcov) for vcov in ("equal_noise", None))
    assert effect.verification.ok and default.verification.ok
    expected = stats.ttest_ind(treated, controls)
    assert (effect.statistic["ATT"], effect.pvalue["ATT"]) == pytest.approx(tuple(expected))
    assert default.pvalue["ATT"] == pytest.approx(2 * stats.t.sf(abs(expected.statistic), 1))


@pytest.mark.parametrize("n_treated", [2, 3, 10])
def test_the_degrees_of_freedom_are_welchs_for_equal_spreads(n_treated):
    panel, *sides = two_periods(n_treated, 30)
    expected = stats.ttest_ind(*(side / side.std(ddof=1) for side in sides), equal_var=False).df
    assert pp.did("y ~ 1", panel, treated="d").df["ATT"] == pytest.approx(expected)


def test_the_uniform_band_has_dids_critical_value(panels, references):
    events = pp.did("y ~ 1", panels["balanced"], cohort="g", control="never", vcov="analytic", **PYTHON).by(
        "event"
    )
    band = events.uniform_band()
    assert band.equals(events.uniform_band())
    critical = references["cs_bands_sim_did"]["critical_value"]
    assert_allclose((band["conf_high"] - events.coef) / events.se, critical, rtol=0.03)


def test_bacon_equals_bacondecomp(panels, references):
    found, expected = pp.bacon("y ~ d", panels["castle"]), references["bacon_castle"]
    theirs = pd.DataFrame(expected["pairs"]).sort_values(["treated", "untreated"])
    assert found.verification.ok
    assert found.coef["d"] == pytest.approx(expected["twfe"])
    assert_allclose(found.comparisons[["estimate", "weight"]], theirs[["estimate", "weight"]])
    assert list(found.comparisons["kind"] == "later against earlier") == list(
        theirs["type"].str.match("Later")
    )


def test_bacon_keeps_the_always_treated():
    found = pp.bacon("y ~ d", as_panel(staggered([1, 3, 5, 5] * 5, growth=1)))
    assert found.verification.ok
    assert "against always treated" in found.by_kind().index


def test_the_script_of_effects_by_event_time(panels, tmp_path):
    effect = pp.did("y ~ 1", panels["castle"], treated="d", method="imputation", balance=2, **PYTHON)
    assert "Reproduced" in rscript(effect.by("event").to_r_script(tmp_path))
