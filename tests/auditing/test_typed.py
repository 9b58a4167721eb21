"""Typed-in numbers, as R's lm and sandwich give them under each program's correction."""

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import FormulaError, OptionError
from support.direct_r import run_r
from support.panels import as_panel, simulate

FRAME = simulate(12, 6, seed=3, missing=0)
PANEL, FORMULA = as_panel(FRAME), "y ~ x + z | id + year"


@pytest.fixture(scope="module")
def in_r():
    code = """
    plain <- function(fit, ...) diag(sandwich::vcovCL(fit, d$id, type = "HC0", cadjust = FALSE))
    fit <- lm(y ~ x + z + factor(id) + factor(year), d)
    emit("coef", coef(fit)[2:3]); emit("plain", plain(fit)[2:3]); emit("iid", sqrt(diag(vcov(fit)))[2:3])
    centred <- data.frame(lapply(d[c("y", "x")], function(v) v - ave(v, d$id) + mean(v)))
    fit <- lm(y ~ x, centred)
    emit("within", cbind(coef(fit), sqrt(plain(fit) * 12 / 11 * 71 / 70)))
    fit <- glm(count ~ x, poisson, d, epsilon = 1e-14)
    emit("poisson", cbind(coef(fit), sqrt(plain(fit) * 12 / 11)))
    """
    return run_r(code, d=FRAME)


def typed(values, digits=6, names=("x", "z")):
    return {name: f"{value:.{digits}f}" for name, value in zip(names, values, strict=True)}


def errors(in_r, k):
    return np.sqrt(in_r["plain"] * 12 / 11 * 71 / (72 - k))


@pytest.mark.parametrize(("k", "named"), [(8, None), (19, "areg"), (2, "sss")])
def test_a_programs_default_is_recognised(in_r, k, named):
    audit = pp.audit(FORMULA, PANEL, coef=typed(in_r["coef"]), se=typed(errors(in_r, k)), nobs=72)
    assert audit.ok
    assert audit.status == "match" if named is None else named in audit.convention


def test_p_values_tell_z_from_t(in_r):
    from scipy import stats

    se = errors(in_r, 19)
    p = typed(2 * stats.norm.sf(abs(in_r["coef"] / se)), 4)
    audit = pp.audit(formula=FORMULA, data=PANEL, coef=typed(in_r["coef"]), se=typed(se), p=p)
    assert audit.convention == "statsmodels" and audit.reasons == ("how K is counted", "t against z")


def test_numbers_hold_to_the_digits_given_and_no_further(in_r):
    coef, se = in_r["coef"], errors(in_r, 8)
    fit = pp.feols(FORMULA, PANEL)
    assert pp.audit(fit, coef=typed(coef, 3), se=typed(se, 3)).ok
    assert not pp.audit(fit, coef=typed(coef + np.array([0.001, 0]), 3), se=typed(se, 3)).ok
    padded = {name: text + "000" for name, text in typed(se, 3).items()}
    assert not pp.audit(fit, coef=typed(coef, 3), se=padded).ok
    floats = {
        "coef": dict(zip("xz", coef.round(2), strict=True)),
        "se": dict(zip("xz", se.round(2), strict=True)),
    }
    assert pp.audit(fit, **floats).ok and not pp.audit(fit, **floats, decimals=5).ok
    assert "coarse" in pp.audit(fit, coef=typed(coef, 1), se=typed(se, 1)).explanation


def test_one_convention_must_reproduce_every_number(in_r):
    mixed = [errors(in_r, 8)[0], errors(in_r, 19)[1]]
    audit = pp.audit(FORMULA, PANEL, coef=typed(in_r["coef"]), se=typed(mixed))
    assert not audit.ok and "Tried:" in audit.explanation


def test_scaled_errors_do_not_slip_through_the_search(in_r):
    fit = pp.feols(FORMULA, PANEL, engine="python", verify=False)
    scales = np.random.default_rng(0).uniform(0.8, 1.25, 60)
    assert not any(pp.audit(fit, coef=typed(in_r["coef"]), se=typed(errors(in_r, 8) * s)).ok for s in scales)


def test_a_stated_convention_or_sample_size_binds(in_r):
    numbers = {"coef": typed(in_r["coef"]), "se": typed(errors(in_r, 8))}
    assert pp.audit(FORMULA, PANEL, **numbers, convention="xtreg").ok
    assert not pp.audit(FORMULA, PANEL, **numbers, convention="areg").ok
    audit = pp.audit(FORMULA, PANEL, **numbers, nobs=70)
    assert not audit.ok and "70 rows against 72" in audit.explanation


def test_errors_of_another_kind_fail_with_a_hint(in_r):
    numbers = {"coef": typed(in_r["coef"]), "se": typed(in_r["iid"])}
    audit = pp.audit(FORMULA, PANEL, **numbers)
    assert not audit.ok and "vcov='iid'" in audit.explanation
    assert pp.audit(FORMULA, PANEL, **numbers, vcov="iid").ok


def test_a_log_with_a_constant_and_a_poisson_log(in_r):
    for formula, key, options in [
        ("y ~ x | id", "within", {}),
        ("count ~ x", "poisson", {"estimator": "fepois"}),
    ]:
        coef, se = (typed(column, 7, ["_cons", "x"]) for column in in_r[key].T)
        assert pp.audit(formula, PANEL, coef=coef, se=se, **options).ok
        assert not pp.audit(formula, PANEL, coef=coef | {"_cons": "0.5000000"}, se=se, **options).ok


def test_numbers_as_they_are_printed(in_r):
    coef, se = typed(in_r["coef"], 3), typed(errors(in_r, 8), 3)
    printed = {name: text.replace("-", "−").replace("0.", ".") + "***" for name, text in coef.items()}
    bracketed = {name: f" ({text})" for name, text in se.items()}
    assert pp.audit(FORMULA, PANEL, coef=printed, se=bracketed, p={"x": "< 0.5"}).ok
    assert not pp.audit(FORMULA, PANEL, coef=printed, se=bracketed, p={"x": "<1e-12"}).ok


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"coef": {"xx": 1}, "se": {"xx": 1}}, "Did you mean 'x'"),
        ({"coef": {"x": 1, "z": 1}, "se": {"x": 1}}, "'z' lacks one"),
        ({"coef": {"x": "0,583"}, "se": {"x": 1}}, "not a number"),
        ({"coef": {"x": float("nan")}, "se": {"x": 1}}, "not a number"),
        ({"coef": {"x": 1}, "se": {"x": "0.000"}}, "above zero"),
        ({"coef": [1], "se": [1]}, "must map each term"),
        ({"coef": {"x": 1}, "se": {"x": 1}, "convention": "sas"}, "xtreg"),
        ({"coef": {"x": 1}}, "coef= and se="),
    ],
)
def test_bad_input_names_the_cause(options, words):
    with pytest.raises(OptionError, match=words):
        pp.audit(FORMULA, PANEL, **options, engine="python", verify=False)


def test_the_formula_goes_through_the_closed_grammar():
    with pytest.raises(FormulaError, match="no function system"):
        pp.audit('y ~ system("ls")', PANEL, coef={"x": 1}, se={"x": 1})
