import pickle

import numpy as np
import pandas as pd
import pytest

import panelproof as pp

FORMULA = "y ~ x + (1 + x | id) + (1 | year)"


@pytest.fixture(scope="module", params=["gaussian", "poisson"])
def case(request, simulate, short_run):
    frame = simulate(request.param, units=15, slope_sd=0.3, year_sd=0.3).drop(index=[0, 7, 8])
    return frame, short_run(FORMULA, pp.Panel(frame, "id", "year"), family=request.param)


def test_row_order_and_names_of_groups(case, short_run):
    frame, post = case
    names = {unit: f"{(7 * unit) % 15:x}-unit" for unit in frame.id}
    shuffled = frame.sample(frac=1, random_state=0).assign(id=lambda f: f.id.map(names))
    other = short_run(FORMULA, pp.Panel(shuffled, "id", "year"), family=post.family)
    pd.testing.assert_frame_equal(other.draws, post.draws, check_exact=True)
    ours, theirs = (fit.shrinkage("id", "x") for fit in (post, other))
    np.testing.assert_allclose(theirs.loc[ours.index.map(names)], ours, rtol=1e-7)
    np.testing.assert_allclose(
        other.predict_interval(shuffled).loc[frame.index], post.predict_interval(frame)
    )
    np.testing.assert_allclose(other.simulate(shuffled).loc[frame.index], post.simulate(frame))
    pd.testing.assert_frame_equal(other.check().table, post.check().table)


def test_row_order_where_many_rows_are_equal(simulate, short_run):
    frame = simulate("bernoulli", periods=4).assign(x=lambda f: f.x > 0)
    other = frame.sample(frac=1, random_state=0).assign(id=lambda f: -1.5 * f.id)
    ours, theirs = (short_run("y ~ x + (1 | id)", data, family="binomial") for data in (frame, other))
    pd.testing.assert_frame_equal(ours.draws, theirs.draws, check_exact=True)


@pytest.mark.parametrize("factor", [1e-7, 3e9])
def test_units(case, short_run, factor):
    frame, post = case
    stretch = 1 / factor if post.family == "gaussian" else 1
    scaled = frame.assign(x=frame.x * factor, y=frame.y * stretch)
    other = short_run(FORMULA, scaled, family=post.family)
    for name, draws in post.draws.items():
        unit = 1 if name.startswith("cor") else stretch / (factor if name in ("x", "sd(x | id)") else 1)
        np.testing.assert_allclose(other.draws[name] / unit, draws, rtol=1e-7)
    np.testing.assert_allclose(other.predict(scaled) / stretch, post.predict(frame), rtol=1e-7)


def test_seeds(simulate, short_run):
    frame = simulate("gaussian")
    first, second = (short_run("y ~ x", frame, seed=None) for _ in range(2))
    assert not first.draws.equals(second.draws)
    assert f"seed {first.settings.seed}" in " ".join(first.summary().split())
    assert short_run("y ~ x", frame, seed=first.settings.seed).draws.equals(first.draws)


def test_a_saved_posterior(case):
    frame, post = case
    assert post.idata.posterior.sizes == {"chain": 2, "draw": 60, "id": 15, "year": 6}
    saved = pickle.dumps(post)
    assert b"xarray" not in saved and b"exposure" not in saved
    assert pickle.loads(saved).predict(frame).equals(post.predict(frame))


def test_a_prediction_depends_on_no_other_new_unit(case):
    frame, post = case
    history = frame[frame.id < 5].assign(id=lambda f: f.id + 100)
    new = history.drop(columns="y").assign(year=2020)
    together, own = post.predict(new, history=history), history.id == 103
    np.testing.assert_allclose(post.predict(new[own], history=history[own][::-1]), together[own], rtol=1e-9)
    np.testing.assert_allclose(
        post.predict(new[own], history=history[~own]), post.predict(new[own]), rtol=1e-9
    )
    assert post.predict(frame.assign(y=0)).equals(post.predict(frame))
