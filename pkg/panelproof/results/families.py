"""Links and families of outcomes (McCullagh and Nelder, 1989). Results and requests hold only their names."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from panelproof.errors import check_choice

_EPSILON = float(np.finfo(float).eps)
Elementwise = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Link:
    name: str
    apply: Elementwise
    invert: Elementwise
    # The mean's first two derivatives in the linear predictor, each given the predictor and the mean.
    derivative: Callable[[np.ndarray, np.ndarray], np.ndarray]
    second_derivative: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ratio: str | None = None  # exp(coefficient) is a ratio of these: "odds", "risk", "rate", ...
    limits: tuple[float, float] | None = None  # how near the edge of its range a fit lets a mean come
    has_units: bool = False  # the predictor changes with the outcome's units
    needs_positive: bool = False  # only a predictor above zero gives a mean

    def slope(self, linear: np.ndarray) -> np.ndarray:
        return self.derivative(linear, self.invert(linear))

    def curvature(self, linear: np.ndarray) -> np.ndarray:
        return self.second_derivative(linear, self.invert(linear))

    def means_and_slopes(self, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For fitting: both are kept off the edge of their range."""
        means = self.invert(linear)
        if self.limits is None:
            return means, self.derivative(linear, means)
        slopes = self.derivative(linear, means.clip(*self.limits, out=means))
        return means, np.maximum(slopes, self.limits[0], out=slopes)

    def starting_means(self, outcome: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The outcome, moved half way to its mean so that the link of each value is finite."""
        inside = outcome.clip(min=0) if self.limits or self.needs_positive else outcome
        return (inside + weights @ inside / weights.sum()) / 2


def _normal_density(x: np.ndarray) -> np.ndarray:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


IDENTITY = Link(
    "identity",
    apply=lambda means: means,
    invert=lambda linear: linear,
    derivative=lambda linear, _: np.ones(np.shape(linear)),
    second_derivative=lambda linear, _: np.zeros(np.shape(linear)),
    has_units=True,
)
LOG = Link(
    "log",
    apply=np.log,
    invert=np.exp,
    derivative=lambda _, means: means,
    second_derivative=lambda _, means: means,
    ratio="rate",
    limits=(1e-150, np.inf),
)
LOGIT = Link(
    "logit",
    apply=special.logit,
    invert=special.expit,
    derivative=lambda _, means: means * (1 - means),
    second_derivative=lambda _, means: means * (1 - means) * (1 - 2 * means),
    ratio="odds",
    limits=(_EPSILON, 1 - _EPSILON),
)
PROBIT = Link(
    "probit",
    apply=special.ndtri,
    invert=special.ndtr,
    derivative=lambda linear, _: _normal_density(linear),
    second_derivative=lambda linear, _: -linear * _normal_density(linear),
    limits=LOGIT.limits,
)
CLOGLOG = Link(
    "cloglog",
    apply=lambda means: np.log(-np.log1p(-means)),
    invert=lambda linear: -np.expm1(-np.exp(linear)),
    derivative=lambda linear, _: np.exp(linear - np.exp(linear)),
    second_derivative=lambda linear, _: -np.expm1(linear) * np.exp(linear - np.exp(linear)),
    ratio="hazard",
    limits=LOGIT.limits,
)
INVERSE = Link(
    "inverse",
    apply=lambda means: 1 / means,
    invert=lambda linear: 1 / linear,
    derivative=lambda _, means: -(means**2),
    second_derivative=lambda _, means: 2 * means**3,
    has_units=True,
    needs_positive=True,
)
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE)}


@dataclass(frozen=True)
class Family:
    """Its functions go row by row, with a scale of one, and a binomial outcome is a share of the trials.

    `size` is the negative binomial's. The other families need none.
    """

    name: str
    title: str
    links: tuple[Link, ...]  # the first is the default; an estimator may offer fewer
    variance: Callable[..., np.ndarray]  # of (means, size)
    quasi_likelihood: Callable[..., np.ndarray]  # of (outcome, means, size)
    deviance: Callable[..., np.ndarray]  # of (outcome, means, size)
    simulate: Callable[
        ..., np.ndarray
    ]  # of (rng, means, trials, dispersion); a binomial draw counts successes
    bounds: tuple[float, float] = (0, np.inf)  # a mean lies strictly between them
    dispersion: str | None = None  # the name of the likelihood's other parameter
    is_normal: bool = False  # so that, under the default link, the log-likelihood is quadratic
    is_discrete: bool = False
    has_trials: bool = False
    has_size: bool = False
    if_overdispersed: str | None = None  # the family to try then

    def link(self, name: str | None = None) -> Link:
        """The link of that name, or the default, with its ratio named for this family."""
        links = {link.name: link for link in self.links}
        return self.links[0] if name is None else links[check_choice("link", name, links)]

    def unmet_need(self, values: np.ndarray, whole: bool, with_failures: bool) -> str | None:
        """What an outcome must be, if these values are not. `whole` demands counts, as a likelihood does."""
        if not self.is_discrete:
            return "above zero" if values.min() <= self.bounds[0] else None
        invalid = values.min() < 0 or (whole and (values != np.rint(values)).any())
        if self.has_trials and not with_failures and (invalid or values.max() > 1):
            return ("0 or 1" if whole else "from 0 to 1") + ", or written as cbind(successes, failures)"
        if invalid:
            return "whole numbers from zero up" if whole else "zero or more"
        return None

    def sides(self, outcome: np.ndarray) -> np.ndarray:
        """1 at the upper bound and -1 at the lower: the rows that a regressor can separate."""
        return (outcome == self.bounds[1]).astype(np.int8) - (outcome == self.bounds[0])


def _draw_counts(rng: np.random.Generator, means: np.ndarray, *_: np.ndarray) -> np.ndarray:
    # NumPy refuses a mean near the largest integer, where the noise no longer counts.
    return np.where(means < 1e15, rng.poisson(np.minimum(means, 1e15)), means)


def _log_mixing(outcome: np.ndarray, means: np.ndarray, size: float) -> np.ndarray:
    """What stands in the negative binomial's likelihood where the Poisson's has the mean."""
    return means if np.isinf(size) else (outcome + size) * np.log1p(means / size)


GAUSSIAN = Family(
    "gaussian",
    "Gaussian",
    (IDENTITY, replace(LOG, ratio="mean")),
    variance=lambda means, size=None: np.ones_like(means),
    quasi_likelihood=lambda y, means, size=None: -((y - means) ** 2) / 2,
    deviance=lambda y, means, size=None: (y - means) ** 2,
    simulate=lambda rng, means, _, sigma: rng.normal(means, sigma),
    bounds=(-np.inf, np.inf),
    dispersion="sigma",
    is_normal=True,
)
BINOMIAL = Family(
    "binomial",
    "Binomial",
    (LOGIT, PROBIT, CLOGLOG, replace(LOG, ratio="risk"), IDENTITY),
    variance=lambda means, size=None: means * (1 - means),
    quasi_likelihood=lambda y, means, size=None: y * np.log(means) + (1 - y) * np.log1p(-means),
    deviance=lambda y, means, size=None: (
        2 * (special.rel_entr(y, means) + special.rel_entr(1 - y, 1 - means))
    ),
    simulate=lambda rng, means, trials, _: rng.binomial(trials.astype(np.int64), means).astype(float),
    bounds=(0, 1),
    is_discrete=True,
    has_trials=True,
)
POISSON = Family(
    "poisson",
    "Poisson",
    (LOG, IDENTITY),
    variance=lambda means, size=None: means,
    quasi_likelihood=lambda y, means, size=None: y * np.log(means) - means,
    deviance=lambda y, means, size=None: 2 * special.kl_div(y, means),
    simulate=_draw_counts,
    if_overdispersed="negative_binomial",
    is_discrete=True,
)
GAMMA = Family(
    "gamma",
    "Gamma",
    (replace(LOG, ratio="mean"), INVERSE, IDENTITY),
    variance=lambda means, size=None: means**2,
    quasi_likelihood=lambda y, means, size=None: -y / means - np.log(means),
    deviance=lambda y, means, size=None: 2 * (y / means - 1 - np.log(y / means)),
    simulate=lambda rng, means, _, shape: rng.gamma(shape, means / shape),
    dispersion="shape",
)
NEGATIVE_BINOMIAL = Family(
    "negative_binomial",
    "Negative binomial",
    (LOG,),
    variance=lambda means, size: means + means**2 / size,
    quasi_likelihood=lambda y, means, size: y * np.log(means) - _log_mixing(y, means, size),
    deviance=lambda y, means, size: (
        2 * (special.rel_entr(y, means) + _log_mixing(y, means, size) - _log_mixing(y, y, size))
    ),
    simulate=lambda rng, means, _, size: _draw_counts(rng, rng.gamma(size, means / size)),
    dispersion="size",
    is_discrete=True,
    has_size=True,
)
FAMILIES = {family.name: family for family in (GAUSSIAN, BINOMIAL, POISSON, GAMMA, NEGATIVE_BINOMIAL)}


def family_named(name: str) -> Family:
    return FAMILIES[check_choice("family", name, FAMILIES)]


def link_named(name: str) -> Link:
    return LINKS[check_choice("link", name, LINKS)]
