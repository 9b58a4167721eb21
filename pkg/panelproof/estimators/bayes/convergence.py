"""Whether the chains can be trusted, and what to do if not."""

import numpy as np
import pandas as pd

from panelproof.errors import counted, listing
from panelproof.estimators.bayes.in_python.sampling import Run, Settings
from panelproof.estimators.bayes.layout import Layout

# Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Of thousands of group effects, some would pass
# those limits by chance, so theirs are wider.
_LIMITS = {"parameter": (1.01, 400), "effect": (1.05, 100)}


def diagnose(layout: Layout, run: Run, parameters: pd.DataFrame, n_chains: int) -> pd.DataFrame:
    """R-hat and effective sample sizes of every parameter, and of the group effects that mix worst."""
    from panelproof.estimators.bayes.in_python.chains import convergence, suspects

    names, values = list(parameters.columns), [parameters.to_numpy()]
    for block, effects in zip(layout.blocks, run.draws.effects, strict=True):
        for position, term in enumerate(block.terms):
            worst = suspects(effects[:, :, position], n_chains)
            names += [f"({term} | {block.label})[{label}]" for label in block.groups[worst]]
            values.append(effects[:, worst, position])
    table = pd.DataFrame(convergence(np.hstack(values), n_chains), index=pd.Index(names, name="parameter"))
    table["kind"] = np.where(np.arange(len(names)) < parameters.shape[1], "parameter", "effect")
    return table


def problems(table: pd.DataFrame, run: Run, parameters: pd.DataFrame, settings: Settings) -> list[str]:
    """A sentence or two for each thing that is wrong."""
    most_r_hat, least_ess = np.array([_LIMITS[kind] for kind in table["kind"]]).T
    r_hat = table["r_hat"].fillna(np.inf)
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False).fillna(0)
    found = []
    if len(bad := r_hat[r_hat > most_r_hat].sort_values(ascending=False)):
        found.append(
            f"The chains disagree on {listing(bad.index, 4)}: R-hat reaches {bad.iloc[0]:.3f}, and should be at "
            f"most 1.01. Sample longer, with draws={2 * settings.draws} and tune={max(2 * settings.tune, 500)}, "
            "or simplify the random effects."
        )
    if len(bad := ess[ess < least_ess].sort_values()):
        enough = int(np.ceil(settings.draws * min(600 / max(bad.iloc[0], 1), 20) / 500) * 500)
        found.append(
            f"The effective sample size of {listing(bad.index, 4)} is as low as {bad.iloc[0]:.0f}, and intervals "
            f"need 400. Sample longer, with draws={enough}."
        )
    if (diverging := run.statistics["diverging"].ravel()).any():
        name = _most_unusual(parameters, diverging)
        higher = f"Pass target_accept={1 - (1 - settings.target_accept) / 10:.4g}, or give"
        found.append(
            f"{counted(int(diverging.sum()), 'draw')} of {len(diverging):,} diverged, most of all at extreme "
            f"values of {name!r}, so the posterior may be biased there. "
            f"{higher if settings.target_accept < 0.995 else 'Give'} it a tighter prior."
        )
    if (share := run.statistics["reached_max_treedepth"].mean()) > 0.05:
        found.append(
            f"{share:.0%} of the draws stopped at the sampler's longest path, and {ess.idxmin()!r} moves the "
            "slowest. Give it a tighter prior, or simplify the random effects."
        )
    return found


def _most_unusual(parameters: pd.DataFrame, diverging: np.ndarray) -> str:
    distances = (parameters.rank(pct=True)[diverging] - 0.5).abs().mean()
    return str(distances.idxmax())
