"""The leakage property: changing what a model may not see changes no prediction and no chosen setting.

What may be seen is worked out here from the rules, on the plain frame, and not by the package.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import panelproof as pp

FEATURES = ["x", "log(z)", "policy", "colour", "size"]
LAST_TRAIN = 2007


class Scenario(NamedTuple):
    split: Any  # of one fold
    history: int | None = None
    count: bool = False


SCENARIOS = {
    "time": Scenario(pp.TimeSplit(LAST_TRAIN)),
    "time, counts, history": Scenario(pp.TimeSplit(LAST_TRAIN), 2, True),
    "sliding window": Scenario(pp.RollingSplit(1, horizon=2, window=6)),
    "unit": Scenario(pp.UnitSplit(0.3)),
    "unit, counts, history": Scenario(pp.UnitSplit(0.3), 2, True),
    "random": Scenario(pp.RandomSplit(0.3)),
    "unit and time": Scenario(pp.UnitTimeSplit(LAST_TRAIN, 0.3)),
    "unit and time, history": Scenario(pp.UnitTimeSplit(LAST_TRAIN, 0.3), 2),
}


def simulate(units=24, periods=10, count=False, seed=0):
    """An unbalanced panel from 2000 on, with gaps in its features, a category and a static feature."""
    rng = np.random.default_rng(seed)
    data = pd.MultiIndex.from_product([range(units), range(2000, 2000 + periods)], names=["id", "year"])
    data, n = data.to_frame(index=False), units * periods
    data["size"] = rng.normal(size=units).repeat(periods)
    data["x"] = rng.normal(size=(units, periods)).cumsum(axis=1).ravel() / 2
    data["z"] = rng.lognormal(size=n)
    data["policy"] = rng.normal(size=n)
    data["colour"] = rng.choice(["red", "green", "blue"], n)
    signal = 0.3 * (data["x"] + data["size"] + data["policy"] + (data["colour"] == "red"))
    signal += 0.3 * rng.normal(size=units).repeat(periods) - 0.03 * (data["year"] - 2000)
    data["y"] = rng.poisson(np.exp(1 + signal)) if count else 10 + 3 * signal + rng.normal(size=n) / 2
    for name in ("x", "policy", "colour"):
        data[name] = data[name].mask(rng.random(n) < 0.08)
    return data[(rng.random(n) > 0.06) | (data["year"] == data["year"].max())].reset_index(drop=True)


def as_yes_no(data):
    return data.assign(y=(data["y"] > data["y"].quantile(0.6)).astype(int))


def _hidden(data, tested, scenario):
    """Masks of the rows whose target, unknown features and known feature may not bear on `watched` rows."""
    split, history, _ = scenario
    is_tested = data.merge(tested, how="left", indicator=True)["_merge"].eq("both").to_numpy()
    held_unit, year = data["id"].isin(tested["id"]).to_numpy(), data["year"].to_numpy()
    # The other half of the test rows is no part of these rows' information, nor of training.
    watched_units = tested["id"].unique()[::2]
    watched = is_tested & data["id"].isin(watched_units).to_numpy()
    others = held_unit & ~data["id"].isin(watched_units).to_numpy()
    if split.kind == "random":
        watched = is_tested & (np.cumsum(is_tested) % 2 == 0)
        return is_tested, is_tested & ~watched, is_tested & ~watched, watched
    if split.kind == "unit" and not history:
        return held_unit, others, others, watched
    origin = tested["year"].min() - 1
    late = year > origin
    if split.kind == "time":
        never = year <= origin - split.window if hasattr(split, "window") else np.zeros(len(data), bool)
        return late | never, late | never, late & others | never, watched
    never = others | late & ~held_unit
    if history:
        never |= held_unit & (year <= origin - history)
    if split.kind == "unit":
        # Here the training units' last wave is what is trained on.
        never &= held_unit
        late = late & held_unit
    return never | late | held_unit & (not history), never | late, never, watched


def _scrambled(data, target, unknown, known):
    rng, data = np.random.default_rng(1), data.astype({"y": float})
    is_yes_no = data["y"].isin([0, 1]).all()
    # No longer whole or positive, so that a count or a log decided on these rows would show.
    wild = rng.normal(0, 500, target.sum())
    data.loc[target, "y"] = 1 - data.loc[target, "y"] if is_yes_no else wild
    for name, rows in (("x", unknown), ("z", unknown), ("size", unknown), ("policy", known)):
        wild = rng.lognormal(4, 2, rows.sum())
        data.loc[rows, name] = np.where(rng.random(rows.sum()) < 0.2, np.nan, wild)
    data.loc[unknown, "colour"] = rng.choice(["amber", "blue", "violet"], unknown.sum())
    return data


def assert_no_leakage(model, scenario, features=FEATURES, yes_no=False, **options):
    """Fit `model` (anything that `models=` takes) twice. Returns False if it cannot serve the scenario."""
    scenario = SCENARIOS[scenario] if isinstance(scenario, str) else scenario
    options = {"budget": "small", "n_jobs": 1, "resamples": 100, "known": ["policy"], **options}

    def board_of(data):
        panel = pp.Panel(data, "id", "year")
        return pp.compare(
            panel, "y", features, [model], split=scenario.split, history=scenario.history, **options
        )

    data = simulate(count=scenario.count)
    data = as_yes_no(data) if yes_no else data
    before = board_of(data)
    status, note = before.scores.loc[0, ["status", "note"]]
    if status == "cannot serve":
        return False
    assert status == "ok", note
    tested = before.predictions[["unit", "time"]].set_axis(["id", "year"], axis=1)
    *hidden, watched = _hidden(data, tested, scenario)
    after = board_of(_scrambled(data, *hidden))
    assert after.scores.loc[0, "status"] == "ok", after.scores.loc[0, "note"]
    rows = pd.MultiIndex.from_frame(data.loc[watched, ["id", "year"]])
    one, other = (board.predictions.set_index(["unit", "time"]).loc[rows] for board in (before, after))
    assert len(rows) >= 3 and (one["actual"] != other["actual"]).all()
    np.testing.assert_allclose(other["predicted"], one["predicted"], rtol=1e-12, err_msg="Predictions moved")
    for chosen in ("settings", "trials", "coefficients"):
        assert before.fits[chosen].tolist() == after.fits[chosen].tolist(), f"The {chosen} moved"
    return True
