import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import DataError, OptionError
from panelproof.predict.deep.encoding import SequenceEncoder
from panelproof.predict.deep.examples import validation_rows
from support import need_extra

need_extra("deep")

nan = np.nan


@pytest.fixture
def panel():
    frame = pd.DataFrame(
        {
            "id": list("aaaabbbc"),
            "year": [2001, 2002, 2003, 2004, 2001, 2003, 2004, 2004],
            "y": [1, 2, 3, 4, 10, 30, 40, 7],
            "x": [0.1, 0.2, 0.3, 0.4, 1.0, 3.0, 4.0, 0.7],
            "sex": list("ffffmmmf"),
        }
    )
    return pp.Panel(frame.iloc[::-1], "id", "year")


def test_a_missed_wave_is_masked_and_the_target_wave_gives_no_input(panel):
    X, y = pp.deep.sequences(panel, "y", ["x"])
    assert X.rows.to_numpy().tolist() == [["a", 2004], ["b", 2004]]
    assert y.tolist() == [4, 40]
    np.testing.assert_array_equal(X.values, [[[1, 0.1], [2, 0.2], [3, 0.3]], [[10, 1], [nan, nan], [30, 3]]])
    assert X.seen.tolist() == [[True] * 3, [True, False, True]]
    assert X.static.size == 0


def test_horizon_and_known_features(panel):
    X, y = pp.deep.sequences(panel, "y", ["x"], history=2, horizon=2, known=["x"], at="all")
    assert y.tolist() == [3, 4, 30, 40]
    assert X.waves == ("t-3", "t-2")
    np.testing.assert_array_equal(X.values[:, :, 0], [[nan, 1], [1, 2], [nan, 10], [10, nan]])
    assert X.static[:, 0].tolist() == [0.3, 0.4, 3, 4]


def test_chosen_times_and_the_wave_after_the_panel(panel):
    assert pp.deep.sequences(panel, "y", at=[2002, 2003])[1].tolist() == [2, 3, 30]
    X, y = pp.deep.sequences(panel, "y", history=2, at="next")
    np.testing.assert_array_equal(X.values[:, :, 0], [[3, 4], [30, 40], [nan, 7]])
    assert np.isnan(y).all()
    assert set(X.rows["year"]) == {"2004 + 1"}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"at": 2009}, OptionError, "2001 to 2004"),
        ({"at": 2001}, DataError, "earlier wave"),
        ({"at": "next", "known": ["x"]}, OptionError, "known feature 'x'"),
        ({"history": 0}, OptionError, "history=0"),
    ],
)
def test_impossible_windows_are_refused(panel, options, error, words):
    with pytest.raises(error, match=words):
        pp.deep.sequences(panel, "y", ["x"], **options)


def test_a_feature_that_never_changes_becomes_static_with_the_levels_seen_in_training(panel):
    X, _ = pp.deep.sequences(panel, "y", ["x", "sex"])
    encoder = SequenceEncoder.learn(X[:1], None)
    assert [code.name for code in encoder.varying] == ["y", "x"]
    assert [(code.name, code.levels) for code in encoder.static] == [("sex", ["f"])]
    assert encoder.varying[0].centre == 2
    assert encoder.encode(X).static.tolist() == [[1], [0]]


def test_early_stopping_sets_aside_whole_units_or_the_last_periods(small):
    X, _ = pp.deep.sequences(small[0], "visits", at="all")
    asides = [validation_rows(X, "units", 0.2, 0, member) for member in range(5)]
    for aside in asides:
        assert not set(X.unit_codes[aside]) & set(X.unit_codes[~aside])
        assert 0.15 < aside.mean() < 0.25
    assert np.any(asides, axis=0).all()
    late = validation_rows(X, "periods", 0.2, 0, 0)
    assert X.periods[late].min() > X.periods[~late].max()
