import json
import os
import pickle
from dataclasses import replace

import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import DataError, OptionError, UnsupportedError
from support.leakage import simulate

TABLES = [
    lambda board: board.scores,
    lambda board: board.predictions,
    lambda board: board.settings,
    lambda board: board.differences("ols"),
    lambda board: board.optimism(),
    lambda board: board.scores_by("region"),
    lambda board: board.scores_by("time"),
    lambda board: board.two_by_two(split=0),
    lambda board: board.trials("ridge"),
    lambda board: board.coefficients(),
    lambda board: board.outperformers("ols"),
    lambda board: board.clusters(3),
    lambda board: board.coverage("ridge"),
    lambda board: board.seed_spread("forest", 2, split=0),
]


def test_a_loaded_board_gives_every_table_again(board, tmp_path):
    board = replace(board, refits={})
    before = [table(board) for table in TABLES]
    loaded = pp.load(board.save(tmp_path / "run"))
    for table, expected in zip(TABLES, before, strict=True):
        pd.testing.assert_frame_equal(table(loaded), expected)
    assert repr(loaded) == repr(board) == repr(pickle.loads(pickle.dumps(board)))
    assert {path.suffix for path in (tmp_path / "run").iterdir()} == {".json", ".parquet"}
    assert set(loaded.coverage(level=0.8)["model"]) == {"ridge"}
    for call in (
        lambda: loaded.explain("ols"),
        lambda: loaded.intervals("ols"),
        lambda: loaded.seed_spread("ols"),
    ):
        with pytest.raises(UnsupportedError, match="a saved board holds only results"):
            call()
    with pytest.raises(OptionError, match="groups="):
        loaded.scores_by("size")


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(
            id=d["id"].astype(str).astype("category"), year=pd.to_datetime(d["year"].astype(str), format="%Y")
        ),
        lambda d: d.assign(id=d["id"] / 2, year=pd.PeriodIndex(d["year"].astype(str), freq="Y")),
        lambda d: d.assign(id=d["id"].map(lambda unit: unit if unit % 2 else f"ü{unit}")),
    ],
)
def test_any_ids_and_times_survive(change, tmp_path):
    board = pp.compare(
        pp.Panel(change(simulate()), "id", "year"), "y", models="drift", split=pp.RollingSplit(2)
    )
    loaded = pp.load(board.save(tmp_path))
    pd.testing.assert_frame_equal(loaded.scores_by("time"), board.scores_by("time"))
    assert loaded.predictions["unit"].map(str).tolist() == board.predictions["unit"].map(str).tolist()


def test_saving_replaces_a_board_and_nothing_else(board, tmp_path):
    for name in ("notes.txt", "scores.parquet", "errors-0123456789ab.parquet"):
        (tmp_path / name).write_text("mine")
    count = len(list(board.save(tmp_path).iterdir()))
    assert len(list(board.save(tmp_path).iterdir())) == count
    assert sum(path.read_bytes() == b"mine" for path in tmp_path.iterdir()) == 3
    (tmp_path / "board.json").write_text('{"my": "own"}')
    for place in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(pp.PanelproofError, match="hoose another"):
            board.save(place)
    assert (tmp_path / "board.json").read_text() == '{"my": "own"}'


def test_an_edited_board_is_not_overwritten(board, tmp_path):
    path = board.save(tmp_path) / "board.json"
    edited = path.read_text().replace('"notes": [', '"remark": "mine", "notes": [')
    path.write_text(edited)
    with pytest.raises(OptionError, match="edited"):
        board.save(tmp_path)
    assert path.read_text() == edited and pp.load(tmp_path).about["remark"] == "mine"


def test_a_save_that_fails_leaves_the_old_board_whole(board, tmp_path, monkeypatch):
    files, sync = set(board.save(tmp_path).iterdir()), os.fsync
    room = iter([True] * 4)

    def fill_the_disk(file):
        if not next(room, False):
            raise OSError(28, "No space left on device")
        sync(file)

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(pp.PanelproofError, match="No space left"):
        replace(board, scores=board.scores.head(1)).save(tmp_path)
    pd.testing.assert_frame_equal(pp.load(tmp_path).scores, board.scores)
    monkeypatch.undo()
    assert len(list(board.save(tmp_path).iterdir())) == len(files)


def test_what_is_not_a_whole_board_is_refused(board, tmp_path):
    with pytest.raises(DataError, match="has no board.json"):
        pp.load(tmp_path)
    path = board.save(tmp_path) / "board.json"
    manifest = json.loads(path.read_text())
    outside = {**manifest["tables"], "scores": "../other.parquet"}
    for change, words in (({"version": 2}, "Upgrade"), ({"tables": outside}, "damaged")):
        path.write_text(json.dumps(manifest | change))
        with pytest.raises(DataError, match=words):
            pp.load(tmp_path)
    path.write_text(json.dumps(manifest))
    (tmp_path / manifest["tables"]["fits"]).write_bytes(b"PAR1")
    with pytest.raises(DataError, match="fits-.* damaged"):
        pp.load(path)
