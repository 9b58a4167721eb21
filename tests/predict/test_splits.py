import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score

import panelproof as pp
from panelproof.errors import OptionError
from support.leakage import simulate

DATA = simulate().sample(frac=1, random_state=0).reset_index(drop=True)
PANEL = pp.Panel(DATA, "id", "year")
SPLITS = [
    pp.TimeSplit(2006),
    pp.RollingSplit(3, 2),
    pp.UnitSplit(4),
    pp.RandomSplit(4),
    pp.UnitTimeSplit(2006, 3),
]


def years(split):
    return [tuple(sorted(set(DATA["year"][rows])) for rows in fold) for fold in split.split(PANEL)]


def test_time_splits_take_whole_periods():
    assert years(pp.TimeSplit(2002, 2004)) == [([2000, 2001, 2002], [2003, 2004])]
    assert years(pp.RollingSplit(2, horizon=2, window=3)) == [
        ([2003, 2004, 2005], [2006, 2007]),
        ([2005, 2006, 2007], [2008, 2009]),
    ]
    assert [
        (train[0], test) for train, test in years(pp.RollingSplit(first_origin=2004, horizon=2, step=2))
    ] == [
        (2000, [2005, 2006]),
        (2000, [2007, 2008]),
        (2000, [2009]),
    ]
    ((train, test),) = pp.TimeSplit(2006).split(PANEL)
    np.testing.assert_array_equal(train, np.flatnonzero(DATA["year"] <= 2006))
    np.testing.assert_array_equal(test, np.flatnonzero(DATA["year"] > 2006))


def test_unit_and_random_folds_test_each_row_once():
    for split in (pp.UnitSplit(4), pp.RandomSplit(4)):
        folds = list(split.split(PANEL))
        assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(DATA)))
        for train, test in folds:
            assert len(train) + len(test) == len(DATA)
            assert set(DATA["id"][train]).isdisjoint(DATA["id"][test]) == (split.kind == "unit")
    ((_, test),) = pp.UnitSplit(0.25).split(PANEL)
    assert DATA["id"][test].nunique() == 6
    assert set(test) != set(next(pp.UnitSplit(0.25, seed=1).split(PANEL))[1])


def test_unseen_units_in_future_periods():
    for train, test in pp.UnitTimeSplit(2006, 3).split(PANEL):
        assert set(DATA["id"][train]).isdisjoint(DATA["id"][test])
        assert DATA["year"][train].max() == 2006 < DATA["year"][test].min()


@pytest.mark.parametrize("split", SPLITS, ids=lambda split: split.label)
def test_scikit_learn_gets_the_same_folds_as_compare(split):
    x, y, keys = DATA[["z", "size"]], DATA["y"], DATA[["id", "year"]]
    theirs = cross_val_score(LinearRegression(), x, y, groups=keys, cv=split)
    board = pp.compare(
        PANEL, "y", ["z", "size"], ["ols"], split=split, known="all", trend=False, own_past=False
    )
    np.testing.assert_allclose(board.scores_by("fold")["r2"], theirs, atol=1e-10)
    indexed = x.set_index(pd.MultiIndex.from_frame(keys))
    assert GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=split).fit(indexed, y).n_splits_ == len(theirs)


@pytest.mark.parametrize(
    ("split", "by"), [(pp.RollingSplit(first_origin=2005), "year"), (pp.UnitSplit(3), "id")]
)
def test_one_column_of_groups_is_enough(split, by):
    np.testing.assert_equal(list(split.split(DATA, groups=DATA[by].to_numpy())), list(split.split(PANEL)))
    assert split.get_n_splits(DATA, groups=DATA[by]) == len(list(split.split(PANEL)))


def test_origins_may_be_dates_labels_or_between_waves():
    dated = DATA.assign(year=pd.to_datetime(DATA["year"].astype(str) + "-07-01"))
    names = [f"round {letter}" for letter in "jihgfedcba"]
    labelled = DATA.assign(year=[names[year - 2000] for year in DATA["year"]])
    for panel, origin in (
        (pp.Panel(dated, "id", "year"), "2006-12-31"),
        (pp.Panel(dated, "id", "year"), 2006),
        (pp.Panel(labelled, "id", "year", step=names), names[6]),
        (PANEL, 2006.5),
        (PANEL, "2006"),
    ):
        np.testing.assert_equal(
            list(pp.TimeSplit(origin).split(panel)), list(pp.TimeSplit(2006).split(PANEL))
        )


def test_a_random_split_is_always_called_interpolation():
    board = pp.compare(
        PANEL, "y", ["x"], ["ols"], split=[pp.RandomSplit(3), pp.RandomSplit(0.2)], history=[1, 2]
    )
    assert board.scores["split"].str.contains("interpolation").all() and len(board.scores) == 4


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: pp.TimeSplit(2009), "nothing to test"),
        (lambda: pp.TimeSplit(1990), "2000 to 2009"),
        (lambda: pp.RollingSplit(5, horizon=2), "does not fit"),
        (lambda: pp.RollingSplit(2, window=9), "does not fit"),
        (lambda: pp.RollingSplit(horizon=0), "horizon=0"),
        (lambda: pp.UnitSplit(25), "have 24"),
        (lambda: pp.UnitSplit(1), "share"),
        (lambda: pp.RandomSplit(2.5), "share"),
    ],
)
def test_impossible_splits_say_why(make, words):
    with pytest.raises(OptionError, match=words):
        list(make().split(PANEL))
    with pytest.raises(OptionError, match="groups="):
        list(pp.TimeSplit(2005).split(DATA))
