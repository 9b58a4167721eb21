"""The limits past which glmm's default moves to clustered errors, beside those that it uses.

With normal errors, the clustered variance over the model's is the true ratio times chi-squared over its degrees of
freedom. Below the limit the test is the model's z, and above it the clustered t. The limit is the highest at which
that rule rejects at most 6.5% of true nulls, whatever the true ratio.
"""

import numpy as np
from scipy import stats

from panelproof.estimators.mixed.in_python.excess import LIMITS

TRUE_RATIOS = np.geomspace(1, 50, 200)[:, None]


def worst_sizes(df, limits):
    noise = stats.chi2.ppf((np.arange(2000) + 0.5) / 2000, df) / df
    clustered = 2 * stats.norm.sf(stats.t.isf(0.025, df) * np.sqrt(noise))
    model_based = 2 * stats.norm.sf(stats.norm.isf(0.025) / np.sqrt(TRUE_RATIOS))
    return np.array(
        [np.where(TRUE_RATIOS * noise > limit, clustered, model_based).mean(axis=1).max() for limit in limits]
    )


if __name__ == "__main__":
    print("| Degrees of freedom | Highest limit | Limit used | Its worst size | Moves a true model |")
    print("|---" * 5 + "|")
    candidates = np.arange(0, 2, 0.02)
    for df, used in LIMITS.items():
        highest = candidates[worst_sizes(df, candidates) <= 0.065].max()
        size, moves = worst_sizes(df, [used])[0], stats.chi2.sf(used * df, df)
        print(f"| {df} | {highest:.2f} | {used} | {size:.1%} | {moves:.0%} |")
