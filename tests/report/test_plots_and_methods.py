import re
from dataclasses import replace

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import OptionError
from panelproof.estimators.linear.records import COVARIANCES
from panelproof.figures import to_png
from panelproof.results.references import WORKS
from panelproof.results.verification import Check, Verification
from support import need_extra
from support.panels import as_panel, simulate

PANEL = as_panel(simulate(14, 6, seed=1))
IN_PYTHON = {"engine": "python", "verify": False}
FAILED = Verification("python", (Check("estimates", 1.0, 1e-6, "x"),))


def test_the_plot_draws_each_interval_under_its_name(awkward_fit):
    other = replace(awkward_fit.with_vcov("HC1"), verification=FAILED)
    figure = pp.coefplot({"_a": awkward_fit, r"$\b$": other}, level=0.9, title=r"$\nonsense$")
    (axis,) = figure.axes
    assert [label.get_text() for label in axis.get_yticklabels()] == ["<script>", "=1+1", "50%_a&b"]
    for lines, fit in zip(axis.collections, (awkward_fit, other), strict=True):
        assert np.array(lines.get_segments())[:, :, 0] == pytest.approx(fit.conf_int(0.9).to_numpy())
    entries = [text.get_text() for text in figure.legends[0].get_texts()]
    assert entries[0] == "_a" and entries[1].endswith("(VERIFICATION FAILED)")
    assert to_png(figure).startswith(b"\x89PNG")


def test_unlike_sizes_get_their_own_axes_and_ratios_a_log_axis():
    assert len(pp.coefplot(pp.feols("y ~ x + I(z * 1e6)", PANEL, **IN_PYTHON)).axes) == 2
    fit = pp.fepois("count ~ x + z", PANEL, **IN_PYTHON)
    (axis,) = pp.coefplot(fit, exponentiate=True).axes
    assert axis.get_xscale() == "log"
    assert axis.lines[0].get_xdata() == pytest.approx(np.exp(fit.coef[["x", "z"]].to_numpy()))
    with pytest.raises(OptionError, match="no coefficient to plot"):
        pp.coefplot(fit, drop=["x", "z"])


def test_the_paragraph_states_the_convention_the_versions_and_the_sample(awkward_fit):
    text = awkward_fit.methods()
    for words in [
        "`<script>` + `=1+1` + `50%_a&b`",
        "clustered by id (15 clusters)",
        "G/(G-1) × (n-1)/(n-K) (the fixest convention), with K = 9 parameters",
        "t with 14 degrees of freedom",
        "1 alone in a fixed effect",
        f"fixest {awkward_fit.provenance.versions['fixest']} (Bergé et al. 2026)",
        "reproduced by an independent implementation in Python",
    ]:
        assert words in text
    assert "VERIFICATION FAILED" in pp.methods(replace(awkward_fit, verification=FAILED))
    assert "\n" not in pp.methods(awkward_fit, references=False)


def test_every_result_has_a_paragraph_whose_citations_are_all_listed():
    fit = pp.feols("y ~ x | id", PANEL, **IN_PYTHON)
    results = {
        **{kind: fit.with_vcov(kind) for kind in ("HC3", "CR2", "CR3")},
        "not verified": fit,
        "Cameron et al. 2011": pp.feols("y ~ x", PANEL, cluster=["id", "year"], **IN_PYTHON),
        "first-stage F": pp.feols("y ~ x | endog ~ inst", PANEL, **IN_PYTHON),
        "pseudo-maximum": pp.fepois("count ~ l(x) | id", PANEL, **IN_PYTHON),
        "Mancl": pp.gee("count ~ x", PANEL, family="poisson", vcov="bias-corrected", **IN_PYTHON),
        "restricted maximum": pp.glmm("y ~ z + (1 | id)", PANEL, **IN_PYTHON),
        "99 draws (seed 0) of six-point": pp.wild_bootstrap(fit, "x", reps=99, weights="webb"),
        "after 2004": pp.compare(
            PANEL, "y", ["x"], models=["ols"], split=pp.TimeSplit(last_train=2004), n_jobs=1
        ),
    }
    for words, result in results.items():
        assert words in pp.methods(result)
    for result in [*results.values(), *map(fit.with_vcov, COVARIANCES)]:
        paragraph, _, listed = pp.methods(result).partition("\n\nReferences\n\n")
        cited = re.findall(r"[(;] ?([A-Z][^();]* \d{4})\)", paragraph)
        assert {(WORKS | result.cited_works())[name] for name in cited} == set(
            filter(None, listed.split("\n\n"))
        )
    with pytest.raises(OptionError, match="not a Panel"):
        pp.methods(PANEL)


def test_a_posterior_has_no_stars_and_shows_that_it_did_not_converge():
    need_extra("bayes")
    with pytest.warns(pp.PanelproofWarning):
        post = pp.bayes("y ~ x + (1 | id)", PANEL, draws=50, tune=100, chains=2, seed=1)
    cells = pp.table(post).to_frame()["(1)"]
    assert cells["x"] == f"{post.draws['x'].mean():.3f}\n({post.draws['x'].std():.3f})"
    assert cells["Verification"] == "NOT CONVERGED"
    assert "2 chains of 50 draws" in post.methods() and "NOT CONVERGED" in post.methods()
    assert pp.coefplot(post).axes[0].get_xlabel() == "Estimate and 95% credible interval"


@pytest.mark.parametrize(
    ("vcov", "ours"), [("CR1", "small-sample"), ("CR2", "CR2"), ("DK", "Driscoll-Kraay")]
)
def test_our_own_r_code_is_not_credited_to_fixest(vcov, ours):
    fit = pp.feols("log(gsp) ~ unemp | state", pp.datasets.load("produc"), vcov=vcov)
    for text in (fit.summary(), fit.methods()):
        assert re.search(f"fixest, with the {ours}[^.]* by panelproof's R code", " ".join(text.split()))
