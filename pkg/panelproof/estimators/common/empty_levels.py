"""What a user is told of a category that went because its outcome never varies."""

from collections.abc import Iterator

import numpy as np

from panelproof.engines.python.sample import Sample
from panelproof.errors import counted, listing
from panelproof.formula.model import spell_level
from panelproof.results.cautions import Caution
from panelproof.results.fit import Fit

REASON = "in a level of {} whose outcome never varies"


def levels_without_events(fit: Fit) -> Iterator[Caution]:
    model = fit.model
    for position in model.regressors.variables:
        variable = model.variables[position]
        if variable.levels is not None and (count := fit.dropped.get(REASON.format(variable.label))):
            gone = np.setdiff1d(Sample(model).values(position), Sample(model, fit.used).values(position))
            yield Caution(
                f"Dropped {counted(count, 'row')} where {variable.label} is "
                f"{listing(map(spell_level, variable.levels[gone]))}: the outcome never varies there, so that "
                "has no finite estimate and says nothing of the other terms.",
                is_warned=True,
            )
