"""What to tell the user of a posterior with several modes."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from panelproof.estimators.bayes.fit import Posterior

_LEAST_SHARE_SHOWN = 0.001
_SHARE_THAT_MOVES_THE_MEAN = 0.01


def table(post: "Posterior") -> pd.DataFrame:
    if post.run.peaks is None:
        return post.draws.iloc[:0].rename_axis(index="share")
    found = post.layout.parameters(post.run.peaks).set_axis(pd.Index(post.run.shares, name="share"))
    return found.sort_index(ascending=False, kind="stable")


def notes(post: "Posterior") -> list[str]:
    if (modes := table(post)).empty:
        return []
    # The intercept only follows the slopes.
    slopes = [name for name, key in zip(post.coef.index, post.keys, strict=True) if key]
    gaps = (modes.max() - modes.min()) / post.draws.std()
    name = (gaps[slopes] if slopes and gaps[slopes].max() > 1 else gaps).idxmax()
    places = ", and ".join(
        f"{value:.3g} in one with {_percent(share)}" for share, value in modes[name].items()
    )
    reading = "The draws give each its share"
    if modes.index[1] >= _SHARE_THAT_MOVES_THE_MEAN:
        reading += ", so a mean may lie between them: plot the draws"
    return [
        f"The posterior has {len(modes)} modes: {name!r} is about {places} of the probability. {reading}. "
        "This usually means that effects within and between groups differ. Use fixed effects, or add the "
        "groups' means of the regressors (the Mundlak terms)."
    ]


def _percent(share: float) -> str:
    shown = np.clip(share, _LEAST_SHARE_SHOWN, 1 - _LEAST_SHARE_SHOWN)
    if shown == share:
        return f"{share:.1%}"
    return f"{'under' if share < shown else 'over'} {shown:.1%}"
