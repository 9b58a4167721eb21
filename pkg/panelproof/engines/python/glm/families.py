"""Links and variance functions by name."""

import numpy as np

from panelproof.results.families import family_named, link_named


def means_and_slopes(link: str, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return link_named(link).means_and_slopes(linear)


def variance(family: str, means: np.ndarray) -> np.ndarray:
    return family_named(family).variance(means)
