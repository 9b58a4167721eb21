"""Random formulas against fixest::feols, geeglm and lmer called on their text.

Usage: python benchmarks/random_formulas.py [count] [first seed]
"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.random_formulas import ACCEPTED, outcomes

BATCH = 250  # formulas to each simulated panel, and each R process

if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    tally: Counter[tuple[str, str]] = Counter()
    for start in range(first, first + count, BATCH):
        for estimator, found in outcomes(range(start, min(start + BATCH, first + count))):
            tally[estimator, found if found in ACCEPTED else "DIFFERENT"] += 1
            if found not in ACCEPTED:
                print(estimator, found, flush=True)
        print(f"{tally.total():,} of {count:,}", file=sys.stderr, flush=True)
    for (estimator, found), times in sorted(tally.items()):
        print(f"{estimator:6} {times:6,} {found}")
