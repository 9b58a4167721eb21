"""Seeded random models through both engines. PANELPROOF_RANDOM_SPECS=300 runs that many of each kind."""

import os
import warnings

import pytest

import panelproof as pp
from panelproof.errors import EstimationError
from panelproof.estimators.lasso.api import lasso_select
from support.glm_panels import random_gee, random_glmm, random_lasso

KINDS = {
    "gee": (pp.gee, random_gee, 40),
    "glmm": (pp.glmm, random_glmm, 16),
    "lasso": (lasso_select, random_lasso, 6),
}
# Found by longer runs: singular terms with a variance near zero first, and counts too dispersed for a Poisson fit.
HARD = [("glmm", seed) for seed in (73, 183, 198, 523, 1038)]
# Runaway iterations: geepack never returns from the first, and the second seems to settle with every mean at zero.
HARD += [("gee", 159), ("gee", 338)]
SEEDS = [
    (kind, seed)
    for kind, (*_, count) in KINDS.items()
    for seed in range(int(os.environ.get("PANELPROOF_RANDOM_SPECS", count)))
]


@pytest.mark.parametrize(("kind", "seed"), list(dict.fromkeys(SEEDS + HARD)))
def test_the_engines_agree_or_both_refuse(kind, seed, monkeypatch):
    if (kind, seed) in HARD:
        # These test the climbs, and every further start repeats a slow one.
        monkeypatch.setattr("panelproof.estimators.mixed.in_python.starts._SCATTERED_STARTS", 0)
    estimator, draw, _ = KINDS[kind]
    formula, panel, options = draw(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = estimator(formula, panel, **options, engine="python")
        except EstimationError:
            with pytest.raises(EstimationError):
                estimator(formula, panel, **options)
            return
    if (kind, seed) == ("lasso", 189):
        pytest.skip("a training fold has collinear columns, so the lasso has no unique solution")
    # lme4 cuts the logit off at 30, so its likelihood is another one where the random effects separate the outcome.
    assert fit.verification.ok or any("all but separate" in str(warning.message) for warning in caught)
