"""The generic sandwich, on the scores of a model that is not least squares, and names that no engine knows."""

import json

import numpy as np
import pytest

import panelproof as pp
from panelproof.engines.python.sample import combine
from panelproof.engines.python.sandwich import Scores, clustered
from panelproof.engines.r.requirements import R_CODE
from panelproof.engines.r.worker import source_files
from panelproof.errors import OptionError
from panelproof.estimators.gee import in_r as gee
from panelproof.estimators.gee.in_python.equations import fit_gee
from panelproof.estimators.gee.records import GeeRequest
from panelproof.estimators.lasso import in_r as lasso
from panelproof.estimators.lasso.in_python import fit_lasso
from panelproof.estimators.linear.in_python.fitting import PythonLinear
from panelproof.estimators.linear.in_r import RLinear
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.estimators.mixed import in_r as mixed
from panelproof.estimators.mixed.in_python.fitting import fit_mixed
from panelproof.estimators.mixed.records import MixedRequest
from support.direct_r import run_r
from support.panels import as_panel, simulate


def test_one_to_three_ways_on_a_logit_are_vcovcl():
    found = run_r(f"""
        for (file in c({", ".join(json.dumps(str(path)) for path in source_files(R_CODE))})) source(file)
        set.seed(1)
        ways <- replicate(3, sample(25L, 900, TRUE), simplify = FALSE)
        x <- rnorm(900) + rnorm(25)[ways[[1]]]
        fit <- glm(rbinom(900, 1, plogis(x + rnorm(25)[ways[[2]]])) ~ x, binomial)
        scores <- sandwich::estfun(fit)
        one_way <- function(groups) score_sandwich(scores, vcov(fit), groups)
        emit("scores", c(t(scores)))
        emit("bread", c(vcov(fit)))
        emit("ways", unlist(ways))
        for (n in 1:3) {{
          emit(paste("theirs", n), c(sandwich::vcovCL(fit, as.data.frame(ways[1:n]), type = "HC0")))
          emit(paste("ours", n), c(clustered(one_way, diag(2), solve(vcov(fit)), ways[1:n], "each")$matrix))
        }}""")
    found = {name: np.array(values, float) for name, values in found.items()}
    scores, bread = Scores(found["scores"].reshape(-1, 2)), found["bread"].reshape(2, 2)
    ways = [combine([codes]) for codes in found["ways"].astype(int).reshape(3, -1)]
    for n in 1, 2, 3:
        matrix, repaired = clustered(scores, bread, np.linalg.inv(bread), ways[:n], "each")
        assert not repaired
        np.testing.assert_allclose(matrix.ravel(), found[f"theirs {n}"])
        np.testing.assert_allclose(found[f"ours {n}"], found[f"theirs {n}"])


def test_the_repair_does_not_depend_on_the_scores_basis():
    rng = np.random.default_rng(0)
    scores, change = rng.normal(size=(40, 4)), rng.normal(size=(4, 4)) * [1, 1e3, 1e-3, 1]
    ways = [combine([rng.integers(3, size=40)]) for _ in range(3)]
    plain, repaired = clustered(Scores(scores), np.eye(4), np.eye(4), ways, "min")
    changed = clustered(Scores(scores @ change), np.linalg.inv(change.T), change.T @ change, ways, "min")[0]
    assert repaired
    np.testing.assert_allclose(changed, plain, atol=1e-8)


def test_neither_engine_takes_an_unknown_name_for_a_known_one():
    model = pp.feols("y ~ x", as_panel(simulate()), cluster="id", engine="python", verify=False).model
    folds = np.arange(model.n_rows) % 3
    for engine in PythonLinear, RLinear:
        with pytest.raises(OptionError, match="estimator='feglm' is not known"):
            engine(model, "feglm").fit(CovarianceRequest("CR1", "fixest"))
        with pytest.raises(OptionError, match="vcov='CR9' is not known"):
            engine(model, "feols").fit(CovarianceRequest("CR9", "fixest"))
    for call in (
        lambda: fit_gee(model, GeeRequest("tweedie", "log", "independence", "robust")),
        lambda: gee.fit_gee(model, GeeRequest("tweedie", "log", "independence", "robust"), None),
        lambda: fit_gee(model, GeeRequest("gaussian", "cauchit", "independence", "robust")),
        lambda: gee.fit_gee(model, GeeRequest("gaussian", "cauchit", "independence", "robust"), None),
        lambda: fit_mixed(model, MixedRequest("gamma", False, 1)),
        lambda: mixed.fit_mixed(model, MixedRequest("gamma", False, 1), None),
        lambda: fit_lasso(model, "gamma", folds),
        lambda: lasso.fit_lasso(model, "gamma", folds),
    ):
        with pytest.raises(OptionError, match="is not known"):
            call()
