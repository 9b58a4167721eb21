"""One trial of a search."""

import time
from typing import Any, NamedTuple

import numpy as np

from panelproof.errors import EstimationError, OptionError
from panelproof.predict.deep.examples import Sequences
from panelproof.predict.deep.settings import blueprint_of, recipe_of

Sorted = tuple[Sequences, np.ndarray]
Candidate = tuple[tuple[int, ...], dict[str, Any]]


class Trial(NamedTuple):
    point: tuple[int, ...]
    loss: float | None = None
    epochs: int = 0
    seconds: float = 0.0
    error: str = ""
    stage: str = ""
    clock: float = 0.0  # the search's running time when this trial ended


def run_trial(data: tuple[Sorted, Sorted | None], candidate: Candidate) -> Trial:
    from panelproof.predict.deep.fitting import fit_ensemble

    (point, settings), start = candidate, time.perf_counter()
    try:
        recipe = recipe_of(settings)._replace(n_seeds=1)
        (member,) = fit_ensemble(blueprint_of(settings), recipe, *data[0], data[1], refit=False).members
    except (EstimationError, OptionError) as error:
        return Trial(point, error=str(error))
    return Trial(point, min(member.validation_losses), member.best_epoch, time.perf_counter() - start)
