"""Past 20,000 rows R asks fixest for fewer digits, and Python tabulates the effects sparsely. Nothing may change."""

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.sample import Slopes, combine
from support.direct_r import run_r

EFFECTS = "id + region^year + job"
FITS = {
    "feols": (pp.feols, f"y ~ x + z | {EFFECTS}"),
    "iv": (pp.feols, f"y ~ z | {EFFECTS} | x ~ v"),
    "slopes": (pp.feols, "y ~ x + z | id[v] + year"),
    "fepois": (pp.fepois, f"count ~ x + z | {EFFECTS}"),
}


@pytest.fixture(scope="module")
def frame():
    rng, units, n = np.random.default_rng(0), 3_000, 24_000
    unit, year = np.divmod(np.arange(n), 8)
    job, (v, z, error) = rng.integers(60, size=n), rng.normal(size=(3, n))
    effect = rng.normal(size=units)[unit] + rng.normal(size=60)[job]
    x = v + effect + rng.normal(size=n)
    columns = {
        "id": unit,
        "year": year,
        "job": job,
        "region": unit % 6,
        "v": v,
        "x": 1e4 * x + 3e5,
        "z": 1e-3 * z,
        "y": 0.3 * x + effect + error,
        "count": rng.poisson(np.exp(1.5 + 0.1 * x + 0.2 * effect)),
        "w": rng.uniform(0.1, 5, n),
        # One unit moves from each firm to the next: a chain, on which fixest stops early.
        "firm": unit // 100 + (year > 3) * (unit % 100 == 0),
    }
    return pd.DataFrame(columns).sample(frac=0.95, random_state=0)


def test_fits_equal_fixests(frame):
    options = "weights = ~w, cluster = ~id, fixef.tol = 1e-10"
    calls = (
        f"emit('{name}', coeftable({estimator.__name__}({formula}, d, {options}))[, 1:2])"
        for name, (estimator, formula) in FITS.items()
    )
    expected = run_r("\n".join(["library(fixest)", *calls]), d=frame)
    for name, (estimator, formula) in FITS.items():
        fit = estimator(formula, frame, weights="w", cluster="id")
        assert max(check.difference for check in fit.verification.checks) < 1e-8
        # fixest's Poisson weights are one step old.
        rtol = 1e-4 if name == "fepois" else 1e-7
        np.testing.assert_allclose(np.c_[fit.coef, fit.se], expected[name], rtol=rtol)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z | id + firm + year",
        f"I(x / 1e4 + 1e-5 * y) ~ x + z | {EFFECTS}",
        f"y ~ x + I(x + 10 * z * z + 1e4 * z) | {EFFECTS}",
    ],
    ids=["barely connected", "nearly perfect", "nearly collinear"],
)
def test_awkward_fits_are_finished(frame, formula):
    fit = pp.feols(formula, frame, cluster="id")
    assert max(check.difference for check in fit.verification.checks) < 1e-7


def test_only_some_columns_may_need_finishing(frame):
    def within(columns):
        return (columns - columns.groupby(frame["id"]).transform("mean")).to_numpy()

    dummies = within(pd.get_dummies(frame[["firm", "year"]].astype(str), dtype=float))
    columns = within(frame[["z", "x", "y"]])
    net = columns - dummies @ np.linalg.lstsq(dummies, columns)[0]
    fit = pp.feols("y ~ z + x | id + firm + year", frame.assign(z=net[:, 0]), verify=False)
    coef = np.linalg.lstsq(net[:, :2], net[:, 2])[0]
    np.testing.assert_allclose(fit.coef, coef, rtol=1e-9)
    np.testing.assert_allclose(fit.residuals, net[:, 2] - net[:, :2] @ coef, atol=1e-8)


def test_sparse_tables_project_as_dummies_do():
    rng, n = np.random.default_rng(1), 400
    first, second, third = (combine([rng.integers(levels, size=n)]) for levels in (60, 45, 7))
    by, weights, columns = rng.normal(size=n), rng.uniform(0.1, 5, n), rng.normal(size=(2, n)).T
    dummies = [np.eye(groups.n)[groups.codes] for groups in (first, second, third)]
    design = np.hstack([*dummies, dummies[0] * by[:, None], dummies[2] * by[:, None]])
    roots = np.sqrt(weights)[:, None]
    expected = columns - design @ np.linalg.lstsq(design * roots, columns * roots)[0]
    Absorber([first, second, third, Slopes.of(first, by), Slopes.of(third, by)], weights).remove(columns)
    np.testing.assert_allclose(columns, expected, atol=1e-9)
