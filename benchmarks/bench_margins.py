"""All the average effects of a logit, with errors, beside smmargins. Neither side's fit is timed."""

import numpy as np
import statsmodels.formula.api as smf
from scipy import special
from smmargins import Margins

import panelproof as pp
from harness import header, row, timed
from shapes import panel_frame

FORMULA = "event ~ female * x0 + x1 + I(x1**2) + x2 + x3 + region"
VARIABLES = ["female", "x0", "x1", "x2", "x3", "region"]


def compare(units):
    frame, rng = panel_frame(units, 9), np.random.default_rng(1)
    frame["female"], frame["region"] = frame.id % 2, rng.choice(list("abcd"), len(frame))
    frame["event"] = rng.binomial(1, special.expit(0.4 * frame.x0 - 0.3 * frame.x1 + 0.5 * frame.female))
    options = {"family": "binomial", "corstr": "independence", "engine": "python", "verify": False}
    fit = pp.gee(FORMULA, pp.Panel(frame, "id", "year"), **options)
    clusters = {"groups": frame.id, "use_correction": False}
    peer = smf.logit(FORMULA, frame).fit(disp=0, cov_type="cluster", cov_kwds=clusters)
    first, seconds, ours = timed(lambda: pp.margins(fit, VARIABLES))
    _, theirs, table = timed(lambda: Margins(peer).dydx(VARIABLES), 2)
    np.testing.assert_allclose(ours.coef, table.estimate, atol=1e-6)
    np.testing.assert_allclose(ours.se, table.se, rtol=1e-3)
    row(f"{len(frame):,} rows, {len(ours.coef)} effects", "smmargins", theirs, seconds, first, at_least=5)


if __name__ == "__main__":
    header("Average marginal effects")
    compare(20_000)
