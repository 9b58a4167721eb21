"""What is cleaned, refused and drawn, and what must not change the effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import panelproof as pp
from panelproof.errors import DataError, EstimationError, OptionError
from support.panels import as_panel
from support.rollouts import staggered

pytestmark = pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
PYTHON = {"engine": "python", "verify": False}
METHODS = ["callaway_santanna", "imputation", "sun_abraham", "twfe"]
FRAME = staggered([0, 0, 3, 5] * 10, growth=0.5)


def did(frame, formula="y ~ 1", **options):
    timing = {} if "cohort" in options else {"treated": "d"}
    return pp.did(formula, as_panel(frame), **timing, **options, **PYTHON)


def numbers(effect):
    return effect.by("ATT", "event").tidy().iloc[:, 1:].to_numpy()


def texts(result):
    return " ".join(caution.text for caution in result.cautions)


@pytest.mark.parametrize("method", METHODS)
def test_order_ids_and_units_change_nothing(method):
    frame = FRAME.sample(frac=0.9, random_state=0)
    other = frame.iloc[::-1].assign(
        id=lambda f: "u" + (f["id"] * 7 % 41).astype(str),
        z=lambda f: 1e6 * f["z"] + 1e8,
        w=lambda f: 1e-6 * f["w"],
        y=lambda f: f["y"] + 1e4 * f["x"],
    )
    first, second = (did(each, "y ~ z", cohort="g", weights="w", method=method) for each in (frame, other))
    assert_allclose(numbers(first), numbers(second), rtol=1e-5)


@pytest.mark.parametrize("never", [0, np.nan, np.inf, 9999])
def test_every_code_for_never_treated(never):
    assert_allclose(
        numbers(did(FRAME.assign(g=FRAME["g"].replace(0, never)), cohort="g")), numbers(did(FRAME))
    )


@pytest.mark.parametrize(
    "times",
    [
        range(-2, 4),
        range(1990, 2020, 5),
        pd.date_range("2020-01-01", periods=6, freq="MS"),
        pd.period_range("2020Q1", periods=6, freq="Q"),
        [f"2020-{month:02}" for month in range(1, 7)],
    ],
)
def test_any_type_of_time(times):
    spelt = pd.Series(times, index=range(1, 7))
    frame = FRAME.assign(year=FRAME["year"].map(spelt), g=FRAME["g"].map(spelt))
    assert_allclose(numbers(did(frame, cohort="g")), numbers(did(FRAME)))


def test_a_cohort_of_zero_at_the_first_time_is_ambiguous():
    with pytest.raises(DataError, match="may mean never treated"):
        did(FRAME.assign(year=FRAME["year"] - 1), cohort="g")


@pytest.mark.parametrize("method", METHODS)
def test_always_treated_units_are_named_and_left_out(method):
    always = staggered([1, 1], seed=1).assign(id=lambda f: f["id"] + 100)
    effect = did(pd.concat([FRAME, always], ignore_index=True), method=method)
    assert_allclose(numbers(effect), numbers(did(FRAME, method=method)))
    assert "2 units ('100', '101')" in texts(effect)
    assert sum(effect.dropped.values()) == 12


@pytest.mark.parametrize("method", METHODS[:3])
def test_with_no_never_treated_the_last_periods_go(method):
    frame = staggered([2, 3, 5] * 5, effect=2e6, growth=1e6)
    effect = did(frame, method=method)
    assert "2 periods ('5', '6')" in texts(effect)
    assert_allclose(effect.by("event").coef[-3:], [2e6, 3e6, 4e6], rtol=1e-5)


def test_a_cohort_that_starts_before_any_control_is_seen_goes():
    frame = FRAME.query("g > 0 or year > 2")
    assert_allclose(*(numbers(did(each, control="never")) for each in (frame, frame.query("g != 3"))))


def test_a_balanced_event_study_keeps_the_same_cohorts():
    balanced = did(FRAME, control="never", balance=2).by("event")
    alone = did(FRAME.query("g != 5"), window=(-9, 2)).by("event")
    pd.testing.assert_frame_equal(balanced.tidy(), alone.tidy())


@pytest.mark.parametrize(
    ("change", "options", "error", "words"),
    [
        (
            {"d": FRAME["d"].mask((FRAME["id"] == 2) & (FRAME["year"] == 6), 0)},
            {},
            DataError,
            r"off again.*'2'",
        ),
        ({"d": FRAME["g"]}, {}, DataError, "use cohort="),
        ({"d": (FRAME["g"] > 0) * 1}, {}, EstimationError, "only in a unit's treated periods"),
        ({"d": (FRAME["year"] > 3) * 1}, {}, EstimationError, "no control unit"),
        ({"d": 0}, {}, EstimationError, "No treated row"),
        ({}, {"cohort": "d"}, DataError, "use treated="),
        ({}, {"weights": "year"}, DataError, "one weight"),
        ({}, {"cluster": "year"}, DataError, "one cluster"),
        ({}, {"formula": "y ~ d"}, OptionError, "Leave out d"),
        ({}, {"window": (1, 3)}, OptionError, "around 0"),
        ({}, {"method": "imputation", "control": "never"}, OptionError, "Leave out control"),
    ],
)
def test_refusals(change, options, error, words):
    with pytest.raises(error, match=words):
        did(FRAME.assign(**change), **options)


def test_bacon_refuses_an_unbalanced_panel():
    with pytest.raises(DataError, match=r"balanced.*'0'"):
        pp.bacon("y ~ d", as_panel(FRAME[1:]))


@pytest.mark.parametrize("method", METHODS)
def test_a_lone_state_has_a_larger_error_than_thirteen(panels, method):
    errors = pp.did("y ~ 1", panels["castle"], treated="d", method=method, **PYTHON).by("cohort").se
    assert errors["cohort::2006"] > 2 * errors["cohort::2007"]


def test_intervals_of_tiny_noisy_cohorts_cover():
    """Each cohort has its own noise, three times the controls', so one panel holds many trials."""
    frame = staggered([*range(2, 62), *range(32, 62), *[0] * 40], periods=61, effect=0)
    cohorts = did(frame.assign(y=np.where(frame["g"] > 0, 3, 1) * frame["z"]), control="never").by("cohort")
    assert (cohorts.pvalue > 0.05).mean() >= 0.92


def test_tests_that_cannot_be_justified_are_withheld():
    assert did(staggered([3, 0])).tidy()[["std_error", "p_value"]].isna().all(axis=None)
    assert did(staggered([3] + [0] * 20), vcov="analytic").pvalue.isna().all()


def test_pretrends_survive_sparse_leads_and_find_a_trend(panels):
    test = pp.did("y ~ 1", panels["castle"], treated="d", **PYTHON).pretrends()
    assert "event::-10" in test.notes[0]
    assert 0 < test.p_value < 1
    assert did(FRAME.assign(y=FRAME["y"] + 2 * FRAME["year"] * (FRAME["g"] > 0))).pretrends().p_value < 0.001


def test_wald_and_combine_use_the_joint_covariance():
    events = did(FRAME).by("event")
    contrast = pd.Series({"event::1": 1, "event::0": -1}).reindex(events.coef.index, fill_value=0)
    error = np.sqrt(contrast @ events.vcov @ contrast)
    assert events.combine({"growth": "`event::1` - `event::0`"}).se["growth"] == pytest.approx(error)
    assert events.wald("event::1 = event::0").restrictions["std_error"].iloc[0] == pytest.approx(error)


def test_the_event_study_figure():
    effect = did(FRAME, window=(-3, 2), bin_ends=True)
    axis = effect.plot({"Imputed": did(FRAME, method="imputation", window=(-3, 2), bin_ends=True)}).axes[0]
    assert [label.get_text() for label in axis.get_xticklabels()] == ["≤-3", "-2", "-1", "0", "1", "≥2"]
    assert_allclose(axis.lines[0].get_ydata(), effect.by("event").coef)
    uniform, pointwise = (np.ptp(each.get_segments(), axis=1)[:, 1] for each in axis.collections[:2])
    assert (uniform > pointwise).all()


def test_coefplot_draws_years_by_treatment_along_time():
    panel = as_panel(FRAME.assign(ever=(FRAME["g"] > 0) * 1))
    fit = pp.feols("y ~ i(year, ever, ref = 2) + z | id + year", panel, **PYTHON)
    estimates, reference = pp.coefplot(fit).axes[0].lines[:2]
    assert (list(estimates.get_xdata()), list(reference.get_xdata())) == ([1, 3, 4, 5, 6], [2])
    assert [label.get_text() for label in pp.coefplot(fit, keep="z").axes[0].get_yticklabels()] == ["z"]


def test_the_plot_of_who_is_treated_when():
    states = did(FRAME.drop(index=0)).plot_treatment().axes[0].images[0].get_array()
    assert ((states == 2).sum(), (states == 0).sum()) == (FRAME["d"].sum(), 1)


@pytest.mark.parametrize(
    ("treatment", "is_cautioned"),
    [
        (FRAME["d"], True),
        (FRAME["d"] == 1, True),
        ((FRAME["g"] > 0) * (FRAME["year"] > 3) * 1, False),
        (FRAME["d"] * (FRAME["year"] < 6), False),
    ],
)
def test_feols_cautions_only_on_a_staggered_treatment(treatment, is_cautioned):
    frame = FRAME.assign(d=treatment).sample(frac=0.9, random_state=0)
    assert ("pp.did" in texts(pp.feols("y ~ d + z | id + year", as_panel(frame), **PYTHON))) == is_cautioned


@pytest.mark.parametrize("method", ["callaway_santanna", "imputation", "sun_abraham"])
def test_a_unit_whose_start_is_hidden_by_a_gap_is_left_out(method):
    frame = staggered([0, 3, 4] * 8, growth=2).query("not (id == 1 and year == 3)")
    options = {"method": method, "engine": "python", "verify": False}
    with pytest.warns(pp.PanelproofWarning, match="Left out: 1 unit .* gap"):
        found = pp.did("y ~ 1", pp.Panel(frame, "id", "year"), treated="d", **options)
    expected = pp.did("y ~ 1", pp.Panel(frame.query("id != 1"), "id", "year"), cohort="g", **options)
    pd.testing.assert_frame_equal(found.by("event").tidy(), expected.by("event").tidy())
