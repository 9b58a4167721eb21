"""What a pickled fit keeps, and what it leaves behind."""

import pickle
from pathlib import Path

import pandas as pd
import pytest

import panelproof as pp
from support import need_extra
from support.panels import as_panel, simulate

DATA = simulate().rename(index="Patient {}".format)


@pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
def test_a_fit_saved_under_the_earlier_reading_of_its_formula_predicts_as_it_did(tmp_path):
    """The file has data, and fits with i(g):x, conditions and %in% beside their predictions, from 0.1.0."""
    columns, fits = pickle.loads((Path(__file__).parent / "fits_of_0.1.0.pickle").read_bytes())
    assert len(fits) == 3
    for saved, predictions in fits:
        (tmp_path / "fit.pickle").write_bytes(saved)
        found = pp.load(tmp_path / "fit.pickle").predict(pd.DataFrame(columns))
        assert found.tolist() == pytest.approx(predictions, nan_ok=True)


@pytest.mark.parametrize(
    ("estimator", "formula"),
    [(pp.feols, "y ~ x + l(z) | id"), (pp.gee, "y ~ x"), (pp.glmm, "y ~ x + (1 | id)")],
)
def test_a_saved_fit_leaves_the_index_behind(estimator, formula):
    fit = estimator(formula, as_panel(DATA))
    fit.summary()
    fitted = fit.fitted
    saved = pickle.dumps(fit)
    assert b"Patient" not in saved
    assert fit.fitted.index.equals(DATA.index[fit.used])
    loaded = pickle.loads(saved).fitted
    assert DATA.index[loaded.index].equals(fitted.index)
    assert loaded.tolist() == pytest.approx(fitted.tolist())


def test_so_does_a_lasso():
    assert b"Patient" not in pickle.dumps(pp.lasso_select("count ~ x + z", as_panel(DATA)))


@pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
def test_so_does_a_posterior():
    need_extra("bayes")
    posterior = pp.bayes("y ~ x + (1 | id)", as_panel(DATA), draws=100, chains=2, seed=0, n_jobs=1)
    assert posterior.predict().index.equals(DATA.index)
    assert b"Patient" not in pickle.dumps(posterior)
