import gc
import os
import signal
from pathlib import Path

# The suite runs one process a core, so more threads in each only slow it.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("PANELPROOF_QUIET", "1")
# At the default of 700, the collector keeps walking the million objects that the libraries bring.
gc.set_threshold(50_000)

import pytest  # noqa: E402


@pytest.fixture(scope="session")
def real_data():
    """The folder of real panels and publishers' files, which the project may not redistribute."""
    if not os.environ.get("PANELPROOF_DATA"):
        pytest.skip("PANELPROOF_DATA is not set, so the real data files are not at hand")
    return Path(os.environ["PANELPROOF_DATA"])


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell makes its background jobs ignore Ctrl-C, and the tests of Ctrl-C would inherit that."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
