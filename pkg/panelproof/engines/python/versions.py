"""What the Python engine runs on."""

import platform

import numpy as np
import scipy

from panelproof import __version__

VERSIONS = {
    "panelproof": __version__,
    "Python": platform.python_version(),
    "NumPy": np.__version__,
    "SciPy": scipy.__version__,
}
