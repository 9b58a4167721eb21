"""Processes, progress and Ctrl-C."""

import os
import signal
import subprocess
import sys

import pytest

import panelproof as pp
from panelproof.estimators.bayes.in_python import approximation

SCRIPT = """
import warnings
import pandas as pd
import panelproof as pp
from tqdm import tqdm
from panelproof import progress
from panelproof.estimators.bayes.in_python import sampling

# A pipe gets its first progress bar after ten seconds, through which both workers would sample.
progress.tqdm = lambda mininterval, **options: tqdm(mininterval=mininterval / 10, **options)
warnings.simplefilter("ignore")
print("script runs")
frame = pd.read_csv("data.csv")
options = dict(family="poisson", chains=2, tune=50, seed=1)
alone = pp.bayes("y ~ x + (1 | id)", frame, draws=50, n_jobs=1, **options)
sampling._SECONDS_WORTH_PROCESSES = 0
print("same draws:", pp.bayes("y ~ x + (1 | id)", frame, draws=50, n_jobs=2, **options).draws.equals(alone.draws))
try:
    pp.bayes("y ~ x + (1 | id)", frame, draws=400_000, n_jobs=2, **options)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_an_unguarded_script_with_processes(simulate, tmp_path):
    simulate("poisson").to_csv(tmp_path / "data.csv")
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=os.environ | {"PANELPROOF_QUIET": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        shown = b""
        while b"/800100" not in shown:
            shown += (more := child.stderr.read1())
            assert more, shown.decode()
        child.send_signal(signal.SIGINT)
        # The pipes close only once the workers have gone too.
        printed, _ = child.communicate(timeout=60)
    assert printed.decode().splitlines() == ["script runs", "same draws: True", "interrupted"]
    assert b"Sampling" in shown


def test_ctrl_c_within_a_step_returns_nothing(simulate, monkeypatch):
    evaluate, calls = approximation.Whitened.__call__, iter(range(1500, -1, -1))

    def interrupted(self, point):
        if next(calls, None) == 0:
            raise KeyboardInterrupt
        return evaluate(self, point)

    monkeypatch.setattr(approximation.Whitened, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pp.bayes("y ~ x + (1 | id)", simulate("gaussian"), tune=50, n_jobs=1)
