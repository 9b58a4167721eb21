"""The worker under threads, forks, interrupts, kills and notebooks."""

import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import numpy as np
import psutil
import pytest
from nbclient import NotebookClient

import panelproof as pp
from panelproof.engines.r import client
from panelproof.engines.r.models import call_on
from panelproof.errors import RError
from panelproof.formula.binding import bind
from support import need_extra
from support.panels import simulate

EXTRA_R = """
echo <- function(value) value
spin <- function(started) { file.create(started); until <- Sys.time() + 30; while (Sys.time() < until) 1 }
blas_threads <- function() Sys.getenv("OPENBLAS_NUM_THREADS")
leave <- function() quit(status = 3)
chatter <- function() { print("noise"); cat("more"); message("note"); 1 }
complain <- function(model) { warning("v0002_l2_ is odd"); stop("v0001_ is worse") }
"""
FIT = """
import numpy as np, pandas as pd, panelproof as pp
data = pd.DataFrame({"x": [1.0, 2, 4, 7], "y": [1.0, 3, 2, 9]})
fit = pp.feols("y ~ x", data)
assert fit.verification.ok and np.isclose(fit.coef["x"], np.polyfit(data.x, data.y, 1)[0])
print("right")
"""


@pytest.fixture(scope="module", autouse=True)
def r_code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code") / "r"
    shutil.copytree(client.R_CODE, folder)
    (folder / "zz.R").write_text(EXTRA_R)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "R_CODE", folder)
        client.stop()
        yield folder
    client.stop()


def slope_is_right(seed):
    data = simulate(seed=seed)
    fit = pp.feols("y ~ x", data, verify=False)
    return bool(
        np.isclose(fit.coef["x"], np.polyfit(data.x, data.y, 1)[0]) and fit.with_vcov("HC3").nobs == len(data)
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def once_spinning(started, action):
    threading.Thread(target=lambda: (wait_until(started.exists), action()), daemon=True).start()
    client.call("spin", {"started": str(started)})


@pytest.mark.parametrize(
    "value",
    [
        np.array([np.nan, -np.inf, 5e-324, 0.1]),
        np.array([-1, 2**31 - 1], "i"),
        np.array([True, False]),
        np.arange(6.0).reshape(2, 3),
        np.empty(0),
        np.empty((0, 2)),
    ],
)
def test_arrays_arrive_exactly(value):
    np.testing.assert_array_equal(
        client.call("echo", {"value": {"inner": [value]}})["inner"][0], value, strict=True
    )


def test_rs_blas_has_one_thread_unless_the_user_chose_more():
    assert client.call("blas_threads", {}) == [os.environ.get("OPENBLAS_NUM_THREADS", "1")]


def test_eight_threads():
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(slope_is_right, range(64)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_both_sides_of_a_fork():
    assert slope_is_right(0)
    pid = client.start().process.pid
    with multiprocessing.get_context("fork").Pool(2) as pool:
        in_children = pool.map_async(slope_is_right, range(20))
        assert all(map(slope_is_right, range(20, 40)))
        assert all(in_children.get(120))
    assert slope_is_right(1)
    assert client.start().process.pid == pid


def test_ctrl_c_returns_within_a_second_and_the_next_call_is_right(tmp_path):
    import polars  # noqa: F401 - it replaces the handling of SIGINT

    worker, sent = client.start(), []
    with pytest.raises(KeyboardInterrupt):
        once_spinning(
            tmp_path / "started", lambda: (sent.append(time.monotonic()), os.kill(os.getpid(), signal.SIGINT))
        )
    assert time.monotonic() - sent[0] < 1
    assert is_gone(worker.process.pid)
    assert not worker.scratch.exists()
    assert slope_is_right(2)


def test_a_killed_worker_is_a_clear_error_and_restarts(tmp_path):
    earlier = pp.feols("y ~ x | id", simulate())
    with pytest.raises(RError, match="killed by SIGKILL.*restarts"):
        once_spinning(tmp_path / "started", client.start().process.kill)
    assert earlier.with_vcov("CR3").verification.ok
    with pytest.raises(RError, match="ended with status 3"):
        client.call("leave", {})
    assert slope_is_right(3)


def test_a_worker_killed_while_idle_is_replaced():
    assert slope_is_right(0)
    process = client.start().process
    process.kill()
    process.wait()
    assert slope_is_right(4)


def test_no_orphan_outlives_a_killed_parent(tmp_path, r_code):
    script = f"""
import os, time
from panelproof.engines.r import client
client.R_CODE = {str(r_code)!r}
worker = client.start()
child = os.fork() or time.sleep(100)  # it must not hold the worker's pipe open
print(worker.process.pid, worker.scratch, child, flush=True)
client.call("spin", {{"started": {str(tmp_path / "started")!r}}})
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        pid, scratch, child = parent.stdout.readline().split()
        try:
            wait_until((tmp_path / "started").exists)
            parent.kill()
            wait_until(lambda: is_gone(int(pid)), 10)
        finally:
            os.kill(int(child), signal.SIGKILL)
    assert not Path(scratch).exists()


def test_errors_and_warnings_arrive_in_the_users_names(capfd):
    model = bind("size ~ region", simulate())
    with (
        pytest.warns(pp.PanelproofWarning, match="regionNorth is odd"),
        pytest.raises(RError, match="size is worse"),
    ):
        call_on(model, "complain")
    assert client.call("chatter", {}) == 1
    assert capfd.readouterr() == ("", "")


def test_the_worker_lets_go_of_old_fits():
    fits = [pp.feols("y ~ x | id", simulate(seed=seed)) for seed in range(8)]
    assert len(client.start().held) <= 4
    assert fits[0].with_vcov("CR2").verification.ok
    del fits
    gc.collect()
    client.call("echo", {"value": 1})
    assert not client.start().held


@pytest.mark.parametrize(
    ("extra", "first"), [(None, "sklearn, pyarrow"), ("deep", "tensorflow"), ("bayes", "pymc")]
)
def test_an_unguarded_script_after_heavy_imports_and_under_hostile_settings(tmp_path, extra, first):
    if extra:
        need_extra(extra)
    (tmp_path / "profile.R").write_text("stop('the profile ran')")
    (tmp_path / "path").mkdir()
    (tmp_path / "path" / "rpy2.py").write_text("raise SystemExit('PYTHONPATH reached the worker')")
    (tmp_path / "script.py").write_text(f"import {first}\n{FIT}")
    (tmp_path / "temp files").mkdir()
    hostile = {
        "R_PROFILE_USER": str(tmp_path / "profile.R"),
        "R_HOME": "/nowhere",
        "PYTHONPATH": str(tmp_path / "path"),
        "TMPDIR": str(tmp_path / "temp files"),
    }
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=os.environ | hostile, capture_output=True, text=True
    )
    assert done.stdout == "right\n", done.stderr


def test_jupyter():
    notebook = nbformat.v4.new_notebook(
        cells=[
            nbformat.v4.new_code_cell(code)
            for code in (FIT, "fit", "fit.with_vcov(cluster='x').influence().plot()")
        ]
    )
    NotebookClient(notebook, timeout=120).execute()
    assert "<table" in notebook.cells[1].outputs[0].data["text/html"]
    assert "image/png" in notebook.cells[2].outputs[-1].data


def test_importing_the_package_loads_and_starts_nothing():
    code = "import sys, panelproof; print({'numpy', 'pandas', 'subprocess', 'rpy2', 'rattler'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
