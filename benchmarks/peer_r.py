"""Timing R packages inside R, with the data already there."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from panelproof.engines.r.location import MEMORY_SETTINGS
from panelproof.engines.r.provision import ensure_r

PEER_RSCRIPT = os.environ.get("PANELPROOF_PEER_RSCRIPT")

_SCRIPT = """
d <- list2DF(sapply(c({names}), function(name) readBin(name, "double", {rows}), simplify = FALSE))
for (name in c({whole})) d[[name]] <- as.integer(d[[name]])
{prepare}
seconds <- numeric()
for (run in 0:{repeats}) {{
  result <- NULL; invisible(gc())
  start <- Sys.time(); result <- {call}; seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}}
cat("\\nRESULT", sprintf("%.17g", c(median(tail(seconds, max(1, {repeats}))), {answer})))
"""


def time_in_r(frame, prepare, call, answer, repeats=5, rscript=None):
    """The median seconds of `call` on `d`, and `answer` from its `result`; None if R fails.

    A first run is not counted, unless `repeats` is 0.
    By default it runs in panelproof's own R, with R's usual memory settings.
    """
    launch = ensure_r()
    with tempfile.TemporaryDirectory() as folder:
        for name, values in frame.items():
            values.to_numpy(dtype=float).tofile(Path(folder, name))
        script = _SCRIPT.format(
            names=", ".join(map(repr, frame.columns)),
            whole=", ".join(map(repr, frame.select_dtypes("int").columns)),
            rows=len(frame),
            prepare=prepare,
            call=call,
            answer=answer,
            repeats=repeats,
        )
        Path(folder, "peer.R").write_text(script)
        settings = {k: v for k, v in launch.environment.items() if k not in MEMORY_SETTINGS}
        command, environment = ([rscript], None) if rscript else ([launch.rscript], settings)
        done = subprocess.run(
            [*command, "peer.R"], cwd=folder, env=environment, capture_output=True, text=True
        )
    if done.returncode:
        print(f"Skipped {call.split('(')[0]}: {done.stderr.strip().splitlines()[-2:]}")
        return None
    seconds, *numbers = map(float, done.stdout.split("RESULT")[1].split())
    return seconds, np.array(numbers)
