"""Posteriors, predictions and leave-one-out against sums over a grid of the parameters and the effect."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import panelproof as pp

SD = "sd((Intercept) | id)"
# The formula, the third parameter, its prior as text and in SciPy, and its range.
MODELS = {
    "gaussian": ("y ~ 1 + (1 | id)", "sigma", "exponential(1)", stats.expon(), (0.45, 1.8)),
    "negative_binomial": ("y ~ 1 + (1 | id)", "size", "gamma(4, 1)", stats.gamma(4), (0.4, 17)),
    "poisson": (
        "y ~ x + offset(log(exposure)) + (1 | id)",
        "x",
        "normal(0.1, 0.2)",
        stats.norm(0.1, 0.2),
        (-0.3, 0.9),
    ),
    "binomial": (
        "cbind(y, trials - y) ~ x + (1 | id)",
        "x",
        "cauchy(0, 0.5)",
        stats.cauchy(0, 0.5),
        (-0.7, 1.4),
    ),
}


class Grid:
    """Axes: the intercept at the mean of x, the third parameter, the standard deviation, the effect."""

    def __init__(self, family, frame):
        _, self.third_name, _, prior, span = MODELS[family]
        self.family, self.centre = family, frame.x.mean()
        self.middle, self.third, self.sd, self.effect = np.ix_(
            np.linspace(-1.5, 3, 36),
            np.linspace(*span, 36),
            np.arange(0.025, 3, 0.05),
            np.linspace(-7, 7, 281),
        )
        mass = stats.norm.pdf(self.effect, 0, self.sd)[0, 0]
        self.mass = mass / mass.sum(axis=1, keepdims=True)
        self.rows = {row.Index: self.likelihood(row, row.y) for row in frame.itertuples()}
        self.members = frame.groupby("id").groups
        prior = stats.norm.pdf(self.middle, 1, 0.8) * prior.pdf(self.third) * stats.halfnorm.pdf(self.sd)
        weights = prior[..., 0] * np.prod(
            [self.integral(self.product(rows)) for rows in self.members.values()], 0
        )
        self.weights = weights / weights.sum()

    def mean(self, row):
        slope = self.third * (row.x - self.centre) if self.third_name == "x" else 0 * self.third
        linear = self.middle + slope + self.effect + (np.log(row.exposure) if self.family == "poisson" else 0)
        return {"gaussian": linear, "binomial": special.expit(linear)}.get(self.family, np.exp(linear))

    def distribution(self, row):
        mean, third = self.mean(row), self.third
        return {
            "gaussian": lambda: stats.norm(mean, third),
            "poisson": lambda: stats.poisson(mean),
            "binomial": lambda: stats.binom(row.trials, mean),
            "negative_binomial": lambda: stats.nbinom(third, third / (third + mean)),
        }[self.family]()

    def likelihood(self, row, y):
        distribution = self.distribution(row)
        return np.exp(distribution.logpdf(y) if self.family == "gaussian" else distribution.logpmf(y))

    def product(self, rows):
        return np.prod([self.rows[row] for row in rows], axis=0)

    def integral(self, values):
        return values[:, :, 0] @ self.mass.T + 1e-300

    def expect(self, values, given):
        """The posterior mean of a function of the parameters and of a group's effect, given its likelihood."""
        return np.sum(self.weights * self.integral(values * given) / self.integral(given))

    def moments(self, values):
        mean = np.sum(self.weights * values[..., 0])
        return mean, np.sqrt(np.sum(self.weights * (values[..., 0] - mean) ** 2))


@pytest.fixture(scope="module", params=MODELS)
def case(request, simulate):
    family = request.param
    formula, third, prior, *_ = MODELS[family]
    frame = simulate(family, units=12, periods=4, sd=0.8, seed=5).drop(index=[1, 2, 3, 6])
    priors = {"Intercept": "normal(1, 0.8)", "sd(id)": "half_normal(1)", third: prior}
    post = pp.bayes(
        formula, frame, family=family, priors=priors, draws=2000, tune=300, chains=2, seed=1, n_jobs=1
    )
    return frame, post, Grid(family, frame)


def test_parameters(case):
    _, post, grid = case
    intercept = grid.middle - (grid.third * grid.centre if grid.third_name == "x" else 0)
    for name, values in {"(Intercept)": intercept, grid.third_name: grid.third, SD: grid.sd}.items():
        mean, sd = grid.moments(values)
        assert post.draws[name].mean() == pytest.approx(mean, abs=0.1 * sd)
        assert post.draws[name].std() == pytest.approx(sd, rel=0.08)


def test_effects_in_idata(case):
    _, post, grid = case
    for unit, rows in grid.members.items():
        given = grid.product(rows)
        mean = grid.expect(grid.effect, given)
        sd = np.sqrt(grid.expect((grid.effect - mean) ** 2, given))
        drawn = post.idata.posterior["(Intercept) | id"].sel(id=unit)
        assert float(drawn.mean()) == pytest.approx(mean, abs=0.1 * sd)
        assert float(drawn.std()) == pytest.approx(sd, rel=0.08)


@pytest.mark.filterwarnings("ignore:.*(Pareto|shape parameter)")
def test_leave_one_out(case):
    import arviz

    from panelproof.estimators.bayes.in_python.leave_one_out import _integrated

    frame, post, grid = case
    exact = pd.Series(0.0, frame.index)
    for rows in grid.members.values():
        given = grid.product(rows)
        for row in rows:
            rest = grid.product(rows.drop(row)) + 0 * given
            exact[row] = -np.log(np.sum(grid.weights * grid.integral(rest) / grid.integral(given)))
    loo = post.loo()
    np.testing.assert_allclose(loo.pointwise["elpd"], exact, atol=0.15)
    assert loo.elpd == pytest.approx(exact.sum(), abs=0.5)
    integrated = _integrated(post.problem, post.run.draws, np.arange(len(frame)))
    np.testing.assert_allclose(-np.log(np.exp(-integrated).mean(axis=0)), exact, atol=0.06)
    theirs = arviz.loo(post.idata, pointwise=True)
    densities = theirs.loo_i if hasattr(theirs, "loo_i") else theirs.elpd_i
    reliable = theirs.pareto_k.to_numpy() < 0.5
    assert reliable.mean() > 0.6
    np.testing.assert_allclose(densities.to_numpy()[reliable], exact[reliable], atol=0.15)


def test_predictions(case):
    frame, post, grid = case
    new = frame.loc[[10]].assign(x=1.0)
    (row,) = new.itertuples()
    own, mean = grid.product(grid.members[row.id]), grid.mean(row)
    known = grid.expect(mean, own)
    assert post.predict(new).item() == pytest.approx(known, rel=0.02, abs=0.02)
    # A new unit with the same rows has the same effect, given the parameters.
    history = frame[frame.id == row.id].assign(id="new")
    stranger = new.assign(id="new")
    assert post.predict(stranger, history=history).item() == pytest.approx(known, rel=0.03, abs=0.03)
    averages = grid.integral(mean).ravel()
    if post.link == "log":
        expected = np.quantile(averages, 0.5, weights=grid.weights.ravel(), method="inverted_cdf")
    else:
        expected = averages @ grid.weights.ravel()
    assert post.predict(stranger).item() == pytest.approx(expected, rel=0.03, abs=0.02)


@pytest.mark.parametrize("unit", [3, "new"])
def test_intervals_and_simulations(case, unit):
    frame, post, grid = case
    new = frame.loc[[10]].assign(id=unit, trials=40)
    (row,) = new.itertuples()
    given = grid.product(grid.members[3]) ** (unit == 3)
    trials = "trials" if post.family == "binomial" else None
    _, low, high = post.predict_interval(new, level=0.8, trials=trials).iloc[0]
    simulated, step = post.simulate(new, reps=4000, trials=trials).iloc[0], post.family != "gaussian"
    for limit, share in (low, 0.1), (high, 0.9):
        below, up_to = (grid.expect(grid.distribution(row).cdf(y), given) for y in (limit - step, limit))
        assert below - 0.02 < share < up_to + 0.02
        assert (simulated <= limit).mean() == pytest.approx(up_to, abs=0.02)


def test_without_random_effects_against_the_conjugate_posterior(simulate):
    """Under nearly flat priors on the coefficients and log sigma, the intervals are those of least squares."""
    frame = simulate("gaussian", units=5, periods=3, sd=0)
    priors = {"Intercept": "normal(0, 1e4)", "x": "normal(0, 1e4)", "sigma": "gamma(1e-6, 1e-6)"}
    post = pp.bayes("y ~ x", frame, priors=priors, draws=4000, chains=2, seed=1)
    line = stats.linregress(frame.x, frame.y)
    for level in 0.95, 0.5:
        row = (post.tidy() if level == 0.95 else post.tidy(level)).iloc[1]
        expected = stats.t.interval(level, 13, line.slope, line.stderr)
        np.testing.assert_allclose([row.conf_low, row.conf_high], expected, atol=0.15 * line.stderr)
    assert post.pvalue["x"] == pytest.approx(line.pvalue, abs=0.025)
