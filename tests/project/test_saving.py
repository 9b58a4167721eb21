"""Files are never lost to a second run or a kill, and values become strict JSON."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from panelproof import saving
from panelproof.errors import OptionError, PanelproofWarning
from panelproof.records import plain
from panelproof.saving import OwnFiles, replacing, write_text


def visible(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("[!.]*.*")}


def test_only_unedited_files_are_replaced_or_removed(tmp_path):
    OwnFiles(tmp_path, "job").write({"a.txt": b"1", "b.txt": b"1", "t/c.txt": b"1"})
    OwnFiles(tmp_path, "other").write({"d.txt": b"1"})
    (tmp_path / "b.txt").write_bytes(b"mine")
    for name, cause in {"b.txt": "has been edited", "d.txt": "was not written"}.items():
        with pytest.raises(OptionError, match=cause):
            OwnFiles(tmp_path, "job").write({"a.txt": b"2", name: b"2"})
    assert visible(tmp_path)["a.txt"] == b"1"
    OwnFiles(tmp_path, "job").write({"a.txt": b"2"})
    assert visible(tmp_path) == {"a.txt": b"2", "b.txt": b"mine", "d.txt": b"1"}


def test_a_run_that_stopped_half_way_can_be_run_again(tmp_path, monkeypatch):
    OwnFiles(tmp_path, "job").write({"a.txt": b"1", "b.txt": b"1"})

    def stop_at_b(path, content):
        if path.name == "b.txt":
            raise KeyboardInterrupt
        path.write_bytes(content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(saving, "write_bytes", stop_at_b)
        OwnFiles(tmp_path, "job").write({"a.txt": b"2", "new.txt": b"2", "b.txt": b"2"})
    OwnFiles(tmp_path, "job").write({"a.txt": b"3", "b.txt": b"3"})
    assert visible(tmp_path) == {"a.txt": b"3", "b.txt": b"3"}


def test_files_without_a_digest_are_copied_once(tmp_path):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_bytes(b"old")
    with pytest.warns(PanelproofWarning, match="are kept in"):
        OwnFiles(tmp_path, "job", ["a.txt", "b.txt"]).write({"a.txt": b"1"})
    OwnFiles(tmp_path, "job", ["a.txt", "b.txt"]).write({"a.txt": b"2"})
    (copies,) = tmp_path.glob("earlier-*")
    assert visible(tmp_path) == {
        "a.txt": b"2",
        f"{copies.name}/a.txt": b"old",
        f"{copies.name}/b.txt": b"old",
    }


def test_the_next_save_sweeps_up_after_a_dead_writer_and_spares_a_live_one(tmp_path):
    dies = "import os, sys\nfrom panelproof.saving import replacing\n"
    dies += "with replacing(sys.argv[1]) as scratch:\n scratch.touch()\n os._exit(9)"
    with replacing(tmp_path / "live.txt") as live:
        live.touch()
        subprocess.run([sys.executable, "-c", dies, tmp_path / "dead.txt"])
        assert len(list(tmp_path.iterdir())) == 2
        write_text(tmp_path / "next.txt", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["live.txt", "next.txt"]


def test_plain_values_are_strict_json():
    frame = pd.DataFrame({"x": [np.nan], "n": pd.array([None], "Int64")}, pd.Index(["a"], name="term"))
    value = {1: frame, "array": np.array([[1.5, np.inf]]), "day": np.datetime64("2020-01-02", "ns")}
    assert json.loads(json.dumps(plain(value), allow_nan=False)) == {
        "1": [{"term": "a", "x": None, "n": None}],
        "array": [[1.5, None]],
        "day": "2020-01-02 00:00:00",
    }
