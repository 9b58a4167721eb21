"""The joint wild bootstrap against refitting under every choice of signs."""

import itertools

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import OptionError


def test_it_equals_brute_force():
    rng, unit = np.random.default_rng(1), np.repeat(np.arange(7), 6)
    frame = pd.DataFrame(rng.normal(size=(42, 4)), columns=["y", "x", "z", "w"]).assign(id=unit)
    members = np.eye(7)[unit]
    design = np.c_[frame[["x", "z", "w"]], members]
    solver, others, null = np.linalg.pinv(design), design[:, 2:], np.array([0.2, 0])

    def wald(y):
        scores = (solver[:2] * (y - design @ solver @ y)) @ members
        gap = solver[:2] @ y - null
        return gap @ np.linalg.solve(scores @ scores.T, gap)

    rest = frame.y.to_numpy() - design[:, :2] @ null
    residuals = rest - others @ np.linalg.pinv(others) @ rest
    fitted = frame.y.to_numpy() - residuals
    draws = [wald(fitted + residuals * (members @ signs)) for signs in itertools.product([1, -1], repeat=7)]

    fit, hypotheses = pp.feols("y ~ x + z + w | id", frame, vcov="CR1"), ["x = 0.2", "z"]
    found = pp.wild_bootstrap(fit, hypotheses, joint=True)
    assert found.verification.ok, found.verification
    assert found.tidy().iloc[0].to_dict() == pytest.approx(
        {
            "statistic": fit.wald(hypotheses).statistic,
            "restrictions": 2,
            "p_value": np.mean(np.array(draws) > draws[0] * (1 + 1e-9)),
        }
    )
    with pytest.raises(OptionError, match="joint"):
        pp.table(fit, bootstraps=found)
