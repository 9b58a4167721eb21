"""Files from earlier releases open whole. If one stops opening, add to results/storage/migrations.py."""

import gzip
import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import DataError
from saved.write_pickles import columns_of_every_kind
from saved.write_results import table_of
from support import need_extra

HERE = Path(__file__).parent
V1 = HERE / "v1"
NUMBERS = json.loads((HERE / "pickles" / "numbers.json").read_text())


@pytest.mark.parametrize("name", ["feols", "gee", "glmm", "bayes"])
def test_the_pickles_of_the_first_release(name, tmp_path):
    fit = pp.load(V1 / f"{name}.pickle")
    expected = pd.read_csv(V1 / "pickle_estimates.csv", index_col="term").query(f"file == '{name}.pickle'")
    assert fit.coef.to_dict() == pytest.approx(expected["estimate"].to_dict(), rel=1e-12)
    assert fit.se.to_dict() == pytest.approx(expected["std_error"].to_dict(), rel=1e-12)
    again, data = pp.load(fit.save(tmp_path / "fit.zip")), pd.read_csv(V1 / "data.csv")
    assert (again.summary(), again.methods()) == (fit.summary(), fit.methods())
    assert str(pp.table([again])) == str(pp.table([fit]))
    pd.testing.assert_series_equal(again.predict(data), fit.predict(data))


def test_the_board_of_the_first_release():
    expected = pd.read_csv(V1 / "board_scores.csv")
    found = pp.load(V1 / "board").scores.reset_index()[expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_categorical=False, rtol=1e-12)


def test_the_network_of_the_first_release():
    need_extra("deep")
    panel = pp.Panel(pd.read_csv(V1 / "data.csv"), unit="unit", time="year")
    rows, _ = pp.deep.sequences(panel, "y", ["x", "group"], history=3)
    expected = pd.read_csv(V1 / "network_predictions.csv")["predicted"].tolist()
    assert list(pp.load(V1 / "network.zip").predict(rows)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", NUMBERS)
def test_pickled_fits_of_every_kind(name, tmp_path):
    path, data = tmp_path / "fit.pickle", columns_of_every_kind()
    path.write_bytes(gzip.decompress((HERE / "pickles" / f"{name}.pickle.gz").read_bytes()))
    fit = pp.load(path)
    again = pp.load(fit.save(tmp_path / "fit.zip"))
    pd.testing.assert_frame_equal(again.model.source.frame, fit.model.source.frame.reset_index(drop=True))
    assert again.summary() == fit.summary()
    for each in (fit, again):
        assert each.se.tolist() == NUMBERS[name]["se"]
        assert each.predict(data).tolist()[:16] == pytest.approx(NUMBERS[name]["predictions"], nan_ok=True)


def test_a_pickle_may_name_only_listed_classes(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content, words in ((Folder(), "names .*mkdir"), (np.ones(1), "holds no fit")):
        (tmp_path / "other.pickle").write_bytes(pickle.dumps(content))
        with pytest.raises(DataError, match=words):
            pp.load(tmp_path / "other.pickle")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("path", sorted((HERE / "format1").glob("*.zip")), ids=lambda path: path.stem)
def test_no_saved_class_has_changed_without_a_migration(path):
    result, expected = pp.load(path), pd.read_csv(path.with_suffix(".csv")).select_dtypes("number")
    found = pd.read_csv(io.StringIO(table_of(result).to_csv()))
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-9)
    assert expected.size and result.summary()


def test_a_saved_allowance_for_laplaces_bias_still_reaches_derived_errors():
    fit = pp.load(HERE / "format1" / "glmm_by_laplace.zip")
    assert "squared bias" in fit.covariance
    np.testing.assert_allclose(fit.parameter_covariance[:2, :2], fit.vcov)
