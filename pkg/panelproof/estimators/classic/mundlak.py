"""Mundlak's terms: the regressors' unit means, as further columns of the data."""

import re
from dataclasses import replace

import numpy as np

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.least_squares import least_squares
from panelproof.engines.python.sample import Sample
from panelproof.estimators.classic.in_python import sample_units
from panelproof.estimators.classic.variances import unit_means
from panelproof.formula.binding import as_data, bind
from panelproof.formula.model import BoundModel


def with_unit_means(model: BoundModel) -> tuple[BoundModel, dict[str, str]]:
    """The model with each mean over the sample that adds something, and each such regressor's mean by name."""
    sample = Sample(model)
    units, keys = sample_units(sample), plan_columns(sample, model.regressors)
    design = fill_columns(sample, keys)
    means = unit_means(design, units)[units.codes]
    columns = np.asfortranarray(np.column_stack([design, means, sample.values(model.response)]))
    kept = least_squares(columns, [], None, () in keys).kept
    frame, names = model.source.frame.copy(deep=False), {}
    for at in kept[kept >= len(keys)] - len(keys):
        term = model.column_name(keys[at])
        name = "mean_" + re.sub(r"\W+", "_", term, flags=re.ASCII).strip("_")
        while name in frame.columns:
            name += "_"
        values = np.full(len(frame), np.nan)
        values[sample.used] = means[:, at]
        frame[name], names[term] = values, name
    data = as_data(replace(model, source=model.source._replace(frame=frame)))
    return bind(" + ".join([model.spec.text, *names.values()]), data, **model.options), names
