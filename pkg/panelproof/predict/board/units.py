"""The units themselves: their profiles, and clusters of them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from panelproof.errors import DataError, OptionError, did_you_mean, whole
from panelproof.predict.inputs.table import Observations


def profiles_of(table: Observations, units: pd.Index) -> pd.DataFrame:
    """Each unit's mean of the target and of each numeric feature."""
    columns = {table.target: table.y}
    columns |= {f.name: table.x[:, j] for j, f in enumerate(table.features) if f.levels is None}
    means = pd.DataFrame(columns, copy=False).groupby(table.unit).mean()
    return means.set_axis(units[means.index].rename(None))


def cluster(profiles: pd.DataFrame, k: int | None, by: Sequence[str] | None, seed: int) -> pd.DataFrame:
    """k-means on the standardised profiles, with clusters numbered by their mean target."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score
    from threadpoolctl import threadpool_limits

    for name in by or ():
        if name not in profiles:
            raise OptionError(
                f"{name!r} is not the target or a numeric feature. {did_you_mean(name, profiles)}"
            )
    chosen = profiles[list(by)] if by else profiles
    chosen = chosen.fillna(chosen.median()).loc[:, chosen.std() > 0]
    z = ((chosen - chosen.mean()) / chosen.std()).to_numpy().round(9)
    distinct = len(np.unique(z, axis=0)) if z.size else 1
    if distinct < 3:
        raise DataError(f"Clustering needs three or more units that differ, and there are {distinct}.")
    sizes = range(2, min(8, distinct - 1) + 1) if k is None else [whole("k", k, 2, distinct)]
    with threadpool_limits(1):
        options = [KMeans(size, n_init=10, random_state=seed).fit_predict(z) for size in sizes]
    if len(options) > 1:
        fits = [
            silhouette_score(z, each, sample_size=min(len(z), 2000), random_state=seed) for each in options
        ]
        options = [options[int(np.argmax(fits))]]
    ranks = profiles.iloc[:, 0].groupby(options[0]).mean().rank(method="first", na_option="bottom")
    axes = np.linalg.svd(z, full_matrices=False)[2][:2]
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    place = np.pad(z @ axes.T, [(0, 0), (0, 2 - len(axes))])
    found = {
        "unit": profiles.index,
        "cluster": ranks.to_numpy(int)[options[0]],
        "pc1": place[:, 0],
        "pc2": place[:, 1],
    }
    means = profiles.rename(columns={name: f"{name} (mean)" for name in found}).reset_index(drop=True)
    return pd.concat([pd.DataFrame(found), means], axis=1)
