"""Timing R packages inside R, with the data already there."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from panelproof.engines.r.location import TUNING
from panelproof.engines.r.provision import ensure_r

PEER_RSCRIPT = os.environ.get("PANELPROOF_PEER_RSCRIPT")

_SERVE = (
    "input <- file('stdin', 'r'); "
    "while (length(script <- readLines(input, 1))) { source(script, chdir = TRUE); flush(stdout()) }"
)
_SCRIPT = """
d <- list2DF(sapply(c({names}), function(name) readBin(name, "double", {rows}), simplify = FALSE))
for (name in c({whole})) d[[name]] <- as.integer(d[[name]])
{prepare}
seconds <- numeric()
for (run in 0:{repeats}) {{
  result <- NULL; invisible(gc())
  start <- Sys.time(); result <- {call}; seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}}
cat("\\nRESULT", sprintf("%.17g", c(median(tail(seconds, max(1, {repeats}))), {answer})), "\\n")
"""


class Peer:
    """One R process for several timings: by default panelproof's own R, with R's usual memory and threads."""

    def __init__(self, rscript=None):
        launch = ensure_r()
        settings = {k: v for k, v in launch.environment.items() if k not in TUNING}
        self.process = subprocess.Popen(
            [rscript or launch.rscript, "-e", _SERVE],
            env=None if rscript else settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def time(self, frame, prepare, call, answer, repeats=5):
        """The median seconds of `call` on `d`, and `answer` from its `result`; None if R fails.

        A first run is not counted, unless `repeats` is 0.
        """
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
            print(Path(folder, "peer.R"), file=self.process.stdin, flush=True)
            printed = []
            for line in self.process.stdout:
                if line.startswith("RESULT"):
                    seconds, *numbers = map(float, line.split()[1:])
                    return seconds, np.array(numbers)
                printed.append(line.strip())
        print(f"Skipped {call.split('(')[0]}: {printed[-2:]}")
        return None


def time_in_r(frame, prepare, call, answer, repeats=5, rscript=None):
    """`Peer.time` in a new process."""
    with Peer(rscript) as peer:
        return peer.time(frame, prepare, call, answer, repeats)
