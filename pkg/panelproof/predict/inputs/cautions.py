"""What a reader should know of the cells that the models read: gaps, and waves that copy the one before."""

import numpy as np
import pandas as pd

from panelproof.errors import listing, warn
from panelproof.formula.model import spell_level
from panelproof.predict.inputs.table import Observations

# In a wave where this many changes were due, none comes by chance less than once in a million times.
CHANGES_DUE = 14
LEAST_SHARE = 0.05


def note_gaps(table: Observations, read: np.ndarray) -> list[str]:
    """`read` marks the cells of `table.x` that are some model's input."""
    gappy = [table.features[j].name for j in np.flatnonzero((np.isnan(table.x) & read).any(axis=0))]
    if not gappy:
        return []
    return [f"Gaps in {listing(gappy)} take the unit's last visible value, or else the training median."]


def warn_of_copied_waves(table: Observations, read: np.ndarray, times: pd.Series) -> list[str]:
    """Warn where a column that changes in its other waves repeats one wave for every unit."""
    follows = (np.diff(table.unit) == 0) & (np.diff(table.wave) == 1)
    columns = {table.target: table.y}
    columns |= {
        each.name: np.where(read[:, j], table.x[:, j], np.nan) for j, each in enumerate(table.features)
    }
    notes = []
    for name, values in columns.items():
        change = np.diff(values)
        paired = follows & ~np.isnan(change)
        waves = table.wave[1:][paired]
        pairs, changed = np.bincount(waves), np.bincount(waves, change[paired] != 0)
        shares = changed[changed > 0] / pairs[changed > 0]
        if len(shares) < 2 or (usual := np.quantile(shares, 0.25)) < LEAST_SHARE:
            continue
        copies = np.flatnonzero((changed == 0) & (pairs * usual >= CHANGES_DUE))
        # A column that stands still in most waves, such as a census count, is meant to.
        if 0 < len(copies) < len(shares):
            notes.append(
                f"In {listing([spell_level(times.iloc[wave]) for wave in copies])}, {name} is the same as in the "
                "wave before for every unit, though it changes in other waves. If it was copied forward, set it "
                "to missing there: a copy makes the scores too good."
            )
            warn(notes[-1])
    return notes
