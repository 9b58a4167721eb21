import numpy as np
import pytest

from panelproof.errors import OptionError
from panelproof.results.families import FAMILIES, LINKS, family_named, link_named
from support.direct_r import run_r

MEANS, OUTCOME, SIZE = np.array([0.1, 0.4, 0.8]), np.array([0.3, 1.0, 0.5]), 2.5


def test_links_and_families_are_those_of_r():
    found = run_r("""
        means <- c(0.1, 0.4, 0.8)
        for (name in c("identity", "log", "logit", "probit", "cloglog", "inverse")) {
          link <- make.link(name)
          emit(name, c(link$linkfun(means), link$mu.eta(link$linkfun(means))))
        }
        families <- list(
          gaussian = gaussian(), binomial = binomial(), poisson = poisson(), gamma = Gamma(),
          negative_binomial = MASS::negative.binomial(2.5)
        )
        for (name in names(families)) {
          emit(name, c(families[[name]]$variance(means), families[[name]]$dev.resids(c(1, 1, 1), means, 1)))
        }""")
    for name, link in LINKS.items():
        linear = link.apply(MEANS)
        np.testing.assert_allclose([*linear, *link.slope(linear)], np.array(found[name], float))
        np.testing.assert_allclose(link.means_and_slopes(linear), [MEANS, link.slope(linear)])
        differences = (link.slope(linear + 1e-6) - link.slope(linear - 1e-6)) / 2e-6
        np.testing.assert_allclose(link.curvature(linear), differences, 1e-6)
    for name, family in FAMILIES.items():
        ours = [*family.variance(MEANS, SIZE), *family.deviance(np.ones(3), MEANS, SIZE)]
        np.testing.assert_allclose(ours, np.array(found[name], float))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_familys_parts_agree(family):
    score = (OUTCOME - MEANS) / family.variance(MEANS, SIZE)
    for function, factor in (family.quasi_likelihood, 1), (family.deviance, -2):
        differences = (function(OUTCOME, MEANS + 1e-6, SIZE) - function(OUTCOME, MEANS - 1e-6, SIZE)) / 2e-6
        np.testing.assert_allclose(differences, factor * score, 1e-6)
    drawn = family.simulate(np.random.default_rng(0), np.tile(MEANS, (100_000, 1)), np.ones(3), 1.0)
    np.testing.assert_allclose(drawn.mean(axis=0), MEANS, atol=0.02)
    np.testing.assert_allclose(drawn.var(axis=0), family.variance(MEANS, 1.0), 0.05)


def test_an_unknown_name_is_an_error():
    for find in family_named, link_named, family_named("poisson").link:
        with pytest.raises(OptionError, match="'cauchit' is not known"):
            find("cauchit")
