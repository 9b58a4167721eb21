"""The bootstrap against a refit of every draw."""

import itertools
import tracemalloc

import numpy as np
import pytest

import panelproof as pp
from panelproof.engines.r import client
from panelproof.errors import LimitError, OptionError, UnsupportedError
from panelproof.estimators.linear.in_python import bootstrap as python_bootstrap
from support.panels import ENGINES, as_panel, dummies, simulate

DATA = simulate(7, 6, seed=2)
CONTRAST = np.array([1.0, -2.0])


def refit_every_draw(data, null, variant="11", impose_null=True, clusters=("id",), draws=None, mass=None):
    """The p-value of x - 2 z = null in the weighted two-way model, by least squares on dummies."""
    root = np.sqrt(data.w.to_numpy())
    design, outcome = (
        np.hstack([data[["x", "z"]], dummies(data, "id", "year")]) * root[:, None],
        data.y.to_numpy() * root,
    )
    ways = [dummies(data, cluster) for cluster in clusters]
    member = min(ways, key=lambda way: way.shape[1])
    masks = member.T.astype(bool)

    def solver(columns):
        return np.linalg.pinv(columns, rcond=1e-10)

    def t_statistics(outcomes, centre):
        weights = CONTRAST @ solver(design)[:2]
        estimates, residuals = weights @ outcomes, outcomes - design @ solver(design) @ outcomes
        if variant[1] == "3":
            variance = sum((CONTRAST @ solver(design[~m])[:2] @ outcomes[~m] - estimates) ** 2 for m in masks)
        else:
            scores = weights[:, None] * residuals
            variance = sum(((way.T @ scores) ** 2).sum(axis=0) for way in ways) - (len(ways) - 1) * (
                scores**2
            ).sum(axis=0)
        return ((estimates - centre) / np.sqrt(np.where(variance > 0, variance, np.nan)))[
            variance > 0
        ], variance > 0

    # Under the null, x's coefficient is null + 2 z's.
    fixed = null * design[:, 0] if impose_null else 0
    free = np.column_stack([design[:, 1] + 2 * design[:, 0], design[:, 2:]]) if impose_null else design
    residuals = outcome - fixed - free @ solver(free) @ (outcome - fixed)
    fitted = outcome - residuals
    if variant[0] == "3":
        for m in masks:
            left_out = (outcome - fixed)[m] - free[m] @ solver(free[~m]) @ (outcome - fixed)[~m]
            # The cluster's own dummies cannot be estimated without it.
            own = free[m][:, ~free[~m].any(axis=0)]
            residuals[m] = left_out - own @ solver(own) @ left_out
    draws = np.array(list(itertools.product([1, -1], repeat=len(masks)))) if draws is None else draws
    centre = null if impose_null else CONTRAST @ solver(design)[:2] @ outcome
    drawn, valid = t_statistics(fitted[:, None] + residuals[:, None] * (member @ draws.T), centre)
    observed = t_statistics(outcome[:, None], null)[0]
    return np.average(
        np.abs(drawn) > np.abs(observed) * (1 + 1e-8), weights=None if mass is None else mass[valid]
    )


def run(data, engine, clusters=("id",), **options):
    fit = pp.feols(
        "y ~ x + z | id + year", as_panel(data), weights="w", cluster=list(clusters), engine=engine
    )
    boot = pp.wild_bootstrap(fit, "x - 2 * z", null=0.7, level=0.9, use_fwildclusterboot=False, **options)
    assert boot.verification.ok
    return boot


def check_against_refits(boot, data, **options):
    assert boot.p_value == pytest.approx(refit_every_draw(data, 0.7, **options), abs=1e-12)
    for end, outward in zip(boot.conf_int, (-1e-6, 1e-6), strict=True):
        assert (
            refit_every_draw(data, end - outward, **options)
            > 0.1
            >= refit_every_draw(data, end + outward, **options)
        )


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("impose_null", [True, False])
@pytest.mark.parametrize("variant", ["11", "13", "31", "33"])
def test_enumerated_variants(engine, variant, impose_null):
    boot = run(DATA, engine, variant=variant, impose_null=impose_null)
    check_against_refits(boot, DATA, variant=variant, impose_null=impose_null)
    assert run(DATA, engine, variant=variant, impose_null=impose_null, conf_int=False).p_value == boot.p_value


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("data", "clusters"),
    [
        (simulate(12, 8, seed=4), ("id", "year")),
        (simulate(150, 7), ("year",)),
        (simulate(150, 7), ("id", "year")),
    ],
    ids=["two-way", "many dummies", "two-way with many dummies"],
)
def test_effects_that_cut_across_clusters(engine, data, clusters):
    check_against_refits(run(data, engine, clusters), data, clusters=clusters)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("units", "weights"), [(20, "rademacher"), (7, "webb"), (20, "mammen"), (120, "rademacher")]
)
def test_random_draws(engine, units, weights):
    data = simulate(units, 5, seed=6, missing=0)
    boot = run(data, engine, weights=weights, reps=499, seed=3)
    codes = np.vstack([block for block, _ in boot.draws.blocks()])
    check_against_refits(boot, data, draws=boot.draws.values[codes])


@pytest.mark.parametrize("engine", ENGINES)
def test_mammen_enumeration_weighs_each_draw_by_its_probability(engine):
    golden = (1 + 5**0.5) / 2
    draws = np.array(list(itertools.product([1 - golden, golden], repeat=7)))
    mass = np.where(draws < 0, golden / 5**0.5, 1 - golden / 5**0.5).prod(axis=1)
    check_against_refits(run(DATA, engine, weights="mammen"), DATA, draws=draws, mass=mass)


@pytest.mark.parametrize(
    ("weights", "moments"),
    [("rademacher", [0, 1, 0, 1]), ("webb", [0, 1, 0, 7 / 6]), ("mammen", [0, 1, 1, 2])],
)
def test_weights_have_their_published_moments(weights, moments):
    draws = run(simulate(40, 4), "python", weights=weights, conf_int=False).draws
    values = draws.values[np.vstack([block for block, _ in draws.blocks()])]
    assert [np.mean(values**power) for power in (1, 2, 3, 4)] == pytest.approx(moments, abs=0.02)


def test_seed_fixes_the_answer_whatever_the_engine_order_ids_or_units():
    data = simulate(25, 5)
    expected = run(data, "python", seed=5)
    other = data.assign(id="u" + data.id.astype(str), w=data.w * 1e9).sample(frac=1, random_state=0)
    for boot in (run(other, "python", seed=5), run(other, "r", seed=5)):
        assert boot.p_value == expected.p_value
        assert boot.conf_int == pytest.approx(expected.conf_int)
    assert run(data, "python", seed=6).conf_int != expected.conf_int


def test_all_terms_in_one_call_and_what_the_summary_says():
    fit = pp.feols("y ~ x + z | id + year", as_panel(DATA), vcov="CR1")
    every = pp.wild_bootstrap(fit)
    assert every.p_value.to_dict() == {term: pp.wild_bootstrap(fit, term).p_value for term in ("x", "z")}
    assert every["z"].statistic == pytest.approx(fit.statistic["z"])
    assert "only 64 distinct values" in " ".join(every.summary().split())
    assert len(every.plot().axes) == 2


def test_draws_made_again_give_the_same_answer_in_flat_memory(monkeypatch):
    fit = pp.feols("y ~ x + z | id + year", as_panel(simulate(25, 8)), engine="python", verify=False)
    kept = pp.wild_bootstrap(fit, "z", reps=99_999)
    monkeypatch.setattr(python_bootstrap, "_MOST_DRAWS_KEPT", 0)
    peaks = []
    for reps in (999_999, 99_999):
        tracemalloc.start()
        boot = pp.wild_bootstrap(fit, "z", reps=reps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (boot.p_value, boot.conf_int) == (kept.p_value, kept.conf_int)
    assert peaks[0] < 1.5 * peaks[1]


def test_refusals():
    fit = pp.feols("y ~ x | id", as_panel(DATA))
    with pytest.raises(OptionError, match="clustered fit"):
        pp.wild_bootstrap(fit.with_vcov("HC1"), "x")
    with pytest.raises(UnsupportedError, match="feols and lsdv"):
        pp.wild_bootstrap(pp.fepois("count ~ x | id", as_panel(DATA)), "x")
    with pytest.raises(LimitError, match="limit"):
        pp.wild_bootstrap(fit, "x", reps=10**10)
    with pytest.raises(OptionError, match="twice"):
        pp.wild_bootstrap(fit, "x = 1", null=2)
    with pytest.raises(pp.PanelproofError, match="Did you mean 'x'"):
        pp.wild_bootstrap(fit, "xx")


def need_fwildclusterboot():
    if not client.call("installed_versions", {"packages": ["fwildclusterboot"]})["fwildclusterboot"][0]:
        pytest.skip("fwildclusterboot is not installed in this R, and no package registry carries it")


@pytest.mark.parametrize("units", [10, 25])
@pytest.mark.parametrize("statistic", [0, 1e-9, 1e-4, 0.01])
def test_fwildclusterboot_gives_way_where_it_finds_no_interval(units, statistic):
    need_fwildclusterboot()
    fit = pp.feols("y ~ x + z | id + year", as_panel(simulate(units, 8, seed=4)))
    boot = pp.wild_bootstrap(fit, "x", null=fit.coef["x"] - statistic * fit.se["x"])
    assert boot.verification.ok
    assert boot.conf_int[0] < fit.coef["x"] < boot.conf_int[1]


@pytest.mark.parametrize(
    ("units", "clusters", "options"),
    [
        *((10, ["id"], {"variant": variant, "conf_int": False}) for variant in ("13", "31", "33")),
        (10, ["id"], {}),
        (10, ["id"], {"impose_null": False}),
        (12, ["id", "year"], {"conf_int": False}),
        (35, ["id"], {"weights": "mammen"}),
        (25, ["id"], {"weights": "webb"}),
    ],
)
def test_fwildclusterboot_runs_where_it_is_installed(units, clusters, options):
    need_fwildclusterboot()
    data = simulate(units, 8, seed=4)
    fit = pp.feols("y ~ x + z | id + year", as_panel(data), weights="w", cluster=clusters)
    boot = pp.wild_bootstrap(fit, "x - 2 * z", null=0.7, **options)
    assert boot.implementation == "fwildclusterboot"
    assert boot.verification.ok
    assert pp.wild_bootstrap(fit, "x - 2 * z", null=0.7, **options).p_value == boot.p_value
    if boot.draws.enumerated:
        options = {name: value for name, value in options.items() if name != "conf_int"}
        assert boot.p_value == pytest.approx(refit_every_draw(data, 0.7, clusters=clusters, **options))
