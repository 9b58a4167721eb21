"""The sampler's log density against the model written out with SciPy's distributions."""

import numpy as np
import pytest
from scipy import special, stats

from panelproof.estimators.bayes.in_python import latent
from panelproof.estimators.bayes.in_python.approximation import whiten
from panelproof.estimators.bayes.in_python.density import Density
from panelproof.estimators.bayes.in_python.priors import FOR_COEFFICIENTS, FOR_SCALES, Priors, parse_prior
from panelproof.estimators.bayes.in_python.problem import Effects, Problem

COEFFICIENTS = {
    "normal(0.3, 2)": stats.norm(0.3, 2),
    "student_t(4, -0.2, 1.5)": stats.t(4, -0.2, 1.5),
    "cauchy(0.1, 0.7)": stats.cauchy(0.1, 0.7),
}
SCALES = {
    "half_normal(1.5)": stats.norm(0, 1.5),
    "half_student_t(3, 2)": stats.t(3, 0, 2),
    "exponential(2)": stats.expon(scale=0.5),
    "half_cauchy(0.8)": stats.cauchy(0, 0.8),
    "gamma(2, 3)": stats.gamma(2, scale=1 / 3),
    "inverse_gamma(3, 2)": stats.invgamma(3, scale=2),
}
LKJ = 1.7
UNITS, YEARS = np.divmod(np.arange(60), 6)
# For each structure: the groupings, and each block's grouping and columns of the design.
STRUCTURES = {
    "none": ((), []),
    "intercept": ((UNITS,), [(0, [0])]),
    "correlated": ((UNITS,), [(0, [0, 1, 2])]),
    "uncorrelated": ((UNITS,), [(0, [0]), (0, [1])]),
    "nested": ((UNITS // 3, UNITS), [(0, [0]), (1, [0, 1])]),
    "crossed": ((YEARS, UNITS), [(1, [0, 1]), (0, [0, 2])]),
}
STRUCTURES["crossed, too dense to factor"] = STRUCTURES["crossed"]


def build(family, structure):
    rng = np.random.default_rng(3)
    design = np.column_stack([np.ones(60), rng.normal(size=(60, 2))])
    outcome = rng.normal(size=60) if family == "gaussian" else rng.integers(0, 5, 60).astype(float)
    trials = outcome + rng.integers(1, 4, 60) if family == "binomial" else np.ones(60)
    groupings, blocks = STRUCTURES[structure]
    blocks = tuple(Effects(grouping, design[:, columns]) for grouping, columns in blocks)
    problem = Problem(family, outcome, trials, rng.normal(0, 0.2, 60), design, groupings, blocks)
    texts = iter(SCALES)
    sds = [[next(texts) for _ in block.columns.T] for block in blocks]
    dispersion = {"gaussian": "gamma(2, 3)", "negative_binomial": "inverse_gamma(3, 2)"}.get(family)
    priors = Priors(
        tuple(parse_prior("", text, FOR_COEFFICIENTS) for text in COEFFICIENTS),
        tuple(tuple(parse_prior("", text, FOR_SCALES) for text in block) for block in sds),
        (parse_prior("", f"lkj({LKJ})", ["lkj"]),) * len(blocks),
        dispersion and parse_prior("", dispersion, FOR_SCALES),
    )
    return problem, Density(problem, priors), sds, dispersion


def natural(density, point, dispersion):
    draws = density.to_draws(point[None, : density.n_outer], point[None, density.n_outer :].copy())
    values = [draws.coef[0], *(effects.ravel() for effects in draws.effects)]
    for (root,) in draws.roots:
        sds = np.linalg.norm(root, axis=1)
        values += [sds, (root @ root.T / np.outer(sds, sds))[np.tril_indices(len(sds), -1)]]
    return draws, np.concatenate([*values, draws.dispersion[: bool(dispersion)]])


def log_joint(problem, draws, sds, dispersion):
    total = sum(
        prior.logpdf(value) for prior, value in zip(COEFFICIENTS.values(), draws.coef[0], strict=True)
    )
    linear, y, (scale,) = problem.design @ draws.coef[0] + problem.offset, problem.outcome, draws.dispersion
    for block, (root,), (effects,), texts in zip(
        problem.blocks, draws.roots, draws.effects, sds, strict=True
    ):
        covariance = root @ root.T
        spreads = np.sqrt(np.diag(covariance))
        total += stats.multivariate_normal(cov=covariance).logpdf(effects).sum()
        total += sum(SCALES[text].logpdf(value) for text, value in zip(texts, spreads, strict=True))
        total += (LKJ - 1) * np.linalg.slogdet(covariance / np.outer(spreads, spreads))[1]
        linear += (block.columns * effects[problem.groupings[block.grouping]]).sum(axis=1)
    rows = {
        "gaussian": lambda: stats.norm.logpdf(y, linear, scale),
        "poisson": lambda: stats.poisson.logpmf(y, np.exp(linear)),
        "binomial": lambda: stats.binom.logpmf(y, problem.trials, special.expit(linear)),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, scale, scale / (scale + np.exp(linear))),
    }[problem.family]()
    return total + rows.sum() + (SCALES[dispersion].logpdf(scale) if dispersion else 0)


def jacobian(function, point):
    return np.array([(function(point + h) - function(point - h)) / 2e-5 for h in 1e-5 * np.eye(len(point))])


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negative_binomial"])
def test_density_is_the_posterior_after_a_change_of_variables(family, structure, monkeypatch):
    if too_dense := "too dense" in structure:
        analyse = latent.analyse
        monkeypatch.setattr(latent, "analyse", lambda m, most: analyse(m, most) if most == np.inf else None)
    problem, density, sds, dispersion = build(family, structure)
    assert density.integrated == (family == "gaussian" and not too_dense)
    with np.errstate(all="ignore"):
        target = whiten(density)
    k, gaps = density.n_outer, []
    for standard in np.random.default_rng(0).normal(size=(3, k + density.latent.size)):
        point = np.concatenate([target.centre + target.root @ standard[:k], standard[k:]])
        volume = np.linalg.slogdet(jacobian(lambda p: natural(density, p, dispersion)[1], point))[1]
        expected = log_joint(problem, natural(density, point, dispersion)[0], sds, dispersion) + volume
        sampled = standard[: k + density.n_noise]
        value, gradient = target(sampled)
        # What the sampler leaves out must be exactly standard normal, whatever the rest is.
        gaps.append(value + stats.norm.logpdf(standard[len(sampled) :]).sum() - expected)
    np.testing.assert_allclose(gaps, gaps[0], rtol=0, atol=1e-6)
    np.testing.assert_allclose(gradient, jacobian(lambda p: target(p)[0], sampled), rtol=1e-6, atol=1e-6)
