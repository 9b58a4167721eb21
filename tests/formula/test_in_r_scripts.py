"""Scripts from `to_r_script` reproduce fits with indicators and conditions."""

import pytest

import panelproof as pp
from support.direct_r import rscript
from support.panels import as_panel
from support.random_formulas import simulate

FITS = [
    (pp.feols, "y ~ z + i(g):x | id"),
    (pp.feols, "y ~ i(g) * x + i(k, ref = 2) * flag | id"),
    (pp.feols, "y ~ x + treat:I(year >= 2004) | id + year"),
    (pp.feols, "y ~ log(size, 2) + I(k %in% c(1, 2)) + I(l(h) %in% 'p') + treat:post | id + year"),
    (pp.feols, "y ~ x | id | endog ~ i(g):inst + i(h) + I(inst > 0)"),
    (pp.gee, "y ~ 0 + flag + x:I(h %in% c('p', 'q'))"),
    (pp.glmm, "y ~ x:flag + (0 + post | id)"),
]


@pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
def test_the_scripts_reproduce_the_fits(tmp_path):
    panel = as_panel(simulate(0))
    for at, (estimator, formula) in enumerate(FITS):
        estimator(formula, panel, engine="python", verify=False).to_r_script(tmp_path, f"fit{at}")
    (tmp_path / "all.R").write_text('for (name in list.files(pattern = "^fit.*R$")) source(name, new.env())')
    assert rscript("all.R", cwd=tmp_path).count("Reproduced on") == len(FITS)
