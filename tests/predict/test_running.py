"""Failures, processes, kills and clusters."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge

import panelproof as pp
from panelproof.errors import DataError, LimitError, OptionError
from panelproof.predict.models.base import Fitted, Model
from panelproof.predict.running import runner, workers
from support import need_extra
from support.leakage import FEATURES, simulate

PANEL = pp.Panel(simulate(), "id", "year")
FOREST = ("forest", {"n_estimators": [4], "max_depth": [3]})


def race(models, **options):
    return pp.compare(PANEL, "y", FEATURES, models, **{"split": pp.UnitSplit(3), "n_jobs": 1, **options})


def scripted(act, fits_slowly=False):
    """A model that calls `act` and predicts the mean. Its class is local, so it is pickled by value."""

    class Scripted(Model):
        def fit(self, task):
            settings, mean = {"said": act()}, task.y.mean()
            return Fitted(lambda rows: np.full(len(rows), mean), settings)

    Scripted.fits_slowly = fits_slowly
    return Scripted()


def test_a_failed_model_is_shown_and_the_others_are_kept():
    class Hollow(BaseEstimator):
        def fit(self, x, y):
            return self

        def predict(self, x):
            return np.full(len(x), np.nan)

    calls = iter([1, 1, 0])
    board = race(
        {"late": scripted(lambda: 1 / next(calls)), "ols": "ols", "hollow": Hollow(), "bad": Ridge(alpha=-1)}
    )
    assert board.scores["status"].tolist() == ["failed", "ok", "failed", "failed"] and not board.ok
    assert "late failed: ZeroDivisionError" in repr(board) and "no finite prediction" in repr(board)
    pd.testing.assert_frame_equal(board.predictions, race("ols").predictions)


def test_processes_change_no_number_and_a_crash_costs_one_model(tmp_path):
    parent, lock, tries = os.getpid(), threading.Lock(), tmp_path / "tries"

    class Homebound:
        def __reduce__(self):
            return int, ("not a number",)

    homebound = Homebound()
    models = [
        {
            "pid": scripted(os.getpid, fits_slowly=True),
            "unpicklable": scripted(lambda: lock.locked() or os.getpid()),
            "unreadable": scripted(lambda: homebound and os.getpid()),
        },
        FOREST,
        "lasso",
    ]
    spread = race(models, n_jobs=2)
    pids = spread.settings.query("setting == 'said'").groupby("model")["chosen"].agg(set)
    assert spread.ok and parent not in pids["pid"] and pids["unpicklable"] == pids["unreadable"] == {parent}
    pd.testing.assert_frame_equal(spread.predictions, race(models).predictions, check_exact=True)

    def outlast_the_crash():
        if not tries.exists():
            tries.touch()
            time.sleep(120)

    def crash():
        while not tries.exists():
            time.sleep(0.02)
        os._exit(1)

    models = {"beside": scripted(outlast_the_crash, fits_slowly=True), "crash": scripted(crash)}
    board = race([models, "ols", "drift", "ridge", "unit_mean"], n_jobs=2, split=pp.TimeSplit(2006))
    assert board.scores["status"].tolist() == ["ok", "failed"] + ["ok"] * 4
    assert "ended abruptly" in repr(board)


def test_a_small_job_starts_no_process(monkeypatch):
    monkeypatch.setattr(workers, "SECONDS_SPENT", 60)
    monkeypatch.setattr(workers, "Parallel", lambda *_, **__: pytest.fail("processes were started"))
    assert race(["ols", "ridge"], n_jobs=-1).ok


SCRIPT = """
    import os, sys, time
    import numpy as np
    import panelproof as pp
    from panelproof.predict.models.base import Fitted, Model
    from support.leakage import simulate

    class Slow(Model):
        def fit(self, task):
            with open("log", "a") as log:
                print(os.getpid(), file=log)
            pids = open("log").read().split()
            if sys.argv[-1] == "stall":
                time.sleep(600 if len(pids) > 3 and len(set(pids)) > 2 else 0.5)
            return Fitted(lambda rows: np.full(len(rows), task.y.mean()))

    panel = pp.Panel(simulate(), "id", "year")
    pp.compare(panel, "y", models=[Slow()], split=pp.RandomSplit(100), n_jobs=2, checkpoint="kept").save("run")
"""


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_an_unguarded_script_stops_cleanly_and_resumes(stop, tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    paths = os.pathsep.join([str(Path(__file__).parents[1]), str(Path(pp.__file__).parents[1])])
    place = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": paths}}
    # A shell's background job inherits SIGINT as ignored.
    listen = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    script = psutil.Popen(
        [sys.executable, "script.py", "stall"], stderr=subprocess.DEVNULL, preexec_fn=listen, **place
    )
    log = tmp_path / "log"
    try:
        while not log.exists() or len(pids := log.read_text().split()) < 4 or len(set(pids)) < 3:
            assert script.poll() is None
            time.sleep(0.05)
        time.sleep(1)
        script.send_signal(stop)
        script.wait(30)
        deadline = time.time() + 30
        while any(map(is_running, set(pids))):
            assert time.time() < deadline, "A worker outlived the script"
            time.sleep(0.05)
    finally:
        if script.poll() is None:
            script.kill()
    finished = len(list((tmp_path / "kept").glob("fit-*.parquet")))
    log.unlink()
    subprocess.run([sys.executable, "script.py"], check=True, **place)
    assert finished >= 2 and len(log.read_text().split()) == 100 - finished
    rows, total = pp.load(tmp_path / "run").predictions, PANEL.data["y"].sum()
    held = rows.groupby("fold")["actual"]
    np.testing.assert_allclose(
        rows["predicted"], (total - held.transform("sum")) / (len(rows) - held.transform("size"))
    )


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_checkpoint_is_used_only_for_the_same_fit(tmp_path, monkeypatch):
    done, run = [], runner.run
    monkeypatch.setattr(
        runner, "run", lambda plan, job: done.append((job.name, job.action)) or run(plan, job)
    )

    def redone(models, panel=PANEL, **options):
        done.clear()
        options = {"split": pp.TimeSplit(2006), "n_jobs": 1, "checkpoint": tmp_path, **options}
        return pp.compare(panel, "y", FEATURES, models, **options), set(done)

    first, _ = redone([FOREST])
    again, work = redone([FOREST, "ols"])
    assert work == {("ols", "fit")}
    pd.testing.assert_frame_equal(again.scores.head(1), first.scores)
    for path in tmp_path.glob("fit-*"):
        path.write_bytes(b"cut short")
    assert redone([FOREST])[1] == {("forest", "fit")}
    redone("ridge")
    changes = [
        {"seed": 1},
        {"known": ["x"]},
        {"split": pp.TimeSplit(2005)},
        {"aim": "median"},
        {"trend": False},
    ]
    for change in [*changes, {"panel": PANEL.assign(x=PANEL.data["x"] + 1e-9)}]:
        assert redone("ridge", **change)[1]
    assert redone(("ridge", {"alpha": [1]}))[1]


def test_a_model_that_spreads_itself_gets_the_resources_and_is_not_refitted(tmp_path):
    class Spreading(Model):
        spreads_itself = True

        def fit(self, task):
            given.append(task.resources)
            return Fitted(lambda rows: rows.x[:, -1])

    given = []
    board = race([Spreading()], n_jobs=2, checkpoint=tmp_path)
    board.explain("Spreading", "permutation")
    assert len({each.folder for each in given}) == len(given) == 3
    assert given[0] == runner.Resources(2, None, tmp_path / given[0].folder.name)


def test_a_dask_cluster_gives_the_same_numbers_though_a_worker_is_killed(tmp_path):
    need_extra("dask")
    from distributed import Client

    parent, mark = os.getpid(), tmp_path / "killed"

    def die_once():
        if os.getpid() != parent and not mark.exists():
            mark.touch()
            psutil.Process().kill()
        return os.getpid()

    models = [FOREST, {"fatal": scripted(die_once)}, "lasso"]
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        board = race(models, client=client)
        client.wait_for_workers(2)
        with_r = race(["gee"], split=pp.UnitSplit(8), client=client)
        r_children = client.run(lambda: {child.pid for child in psutil.Process().children()}).values()
    assert mark.exists() and parent not in set(board.settings.query("model == 'fatal'")["chosen"])
    pd.testing.assert_frame_equal(board.predictions, race(models).predictions, check_exact=True)
    assert len(board.coverage("lasso")) == 1
    assert with_r.ok and all(r_children) and not set.intersection(*r_children)
    pd.testing.assert_frame_equal(with_r.predictions, race(["gee"], split=pp.UnitSplit(8)).predictions)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"panel": PANEL.data}, DataError, "pp.Panel"),
        ({"target": "colour"}, DataError, "categories"),
        ({"features": ["polcy"]}, DataError, "Did you mean 'policy'"),
        ({"features": ["__import__('os')"]}, pp.PanelproofError, "__import__"),
        ({"known": ["z"]}, OptionError, "not a feature"),
        ({"models": ["forrest"]}, OptionError, "Did you mean 'forest'"),
        ({"models": ["forest+units"]}, OptionError, "Did you mean 'unit'"),
        ({"models": ["drift+unit"]}, OptionError, "regressions and learners"),
        ({"models": ["ols", "ols"]}, OptionError, "Two models"),
        ({"models": []}, OptionError, "empty"),
        ({"models": [Ridge]}, OptionError, "instance"),
        ({"models": [LogisticRegression()]}, OptionError, "classifier"),
        ({"models": [(Ridge(), {"alfa": [1]})]}, OptionError, "Did you mean 'alpha'"),
        ({"models": [(Ridge(), {"alpha": 1})]}, OptionError, "list"),
        ({"models": [("ridge", {"alpha": range(10**6)})]}, LimitError, "10,000"),
        ({"split": 5}, OptionError, "UnitSplit"),
        ({"history": 0}, OptionError, "history=0"),
        ({"history": 10}, OptionError, "has 10"),
        ({"n_jobs": 0}, OptionError, "n_jobs"),
        ({"budget": "huge"}, OptionError, "'small'"),
        ({"trim": 99}, OptionError, "0.99"),
        ({"target": "x", "features": [], "count": True}, DataError, "never negative"),
    ],
)
def test_bad_calls_say_why(options, error, words):
    with pytest.raises(error, match=words):
        pp.compare(**{"panel": PANEL, "target": "y", "features": ["x"], "split": pp.UnitSplit(3), **options})
