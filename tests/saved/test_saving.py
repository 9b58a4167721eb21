"""What a saved result keeps, and what saving and loading refuse."""

import dataclasses
import datetime as dt
import json
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import DataError, LimitError, PanelproofError, UnsupportedError
from panelproof.results import wald
from panelproof.results.storage import archive, migrations
from saved.write_pickles import columns_of_every_kind

DATA = columns_of_every_kind().assign(secret="Confidential")
PANEL = pp.Panel(DATA, unit="unit", time="year")


@pytest.fixture(scope="module")
def fit():
    return pp.feols("y ~ x + l(w) | unit", PANEL, engine="python", verify=False)


@pytest.fixture
def path(fit, tmp_path):
    return fit.save(tmp_path / "fit.zip")


def members(path):
    with zipfile.ZipFile(path) as zipped:
        return {name: zipped.read(name) for name in zipped.namelist()}


def edit(path, old, new):
    content = members(path)
    assert old.encode() in content["result.json"]
    content["result.json"] = content["result.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w") as zipped:
        for name, member in content.items():
            zipped.writestr(name, member)
    return path


def test_a_loaded_fit_can_be_worked_on(fit, path):
    loaded = pp.load(path)
    assert loaded.with_vcov("CR2").summary() == fit.with_vcov("CR2").summary()
    first, second = (pp.wild_bootstrap(each, "x", reps=99, seed=0) for each in (fit, loaded))
    assert first.summary() == second.summary()
    assert str(pp.load(first.save(path)).summary()) == first.summary()


def test_other_columns_and_the_index_stay_behind(path):
    content = b"".join(members(path).values())
    assert b"unit" in content
    assert not any(word in content for word in (b"Patient", b"secret", b"Confidential"))


def test_tables_keep_their_types(fit, tmp_path):
    odd = [Decimal("1.5"), None, dt.datetime(2001, 2, 3), (1, "a"), np.float32(2), pd.NaT, np.inf, "é\udc80"]
    table = DATA.head(8).assign(odd=odd, span=lambda rows: rows["day"] - rows["day"].min())
    table = table.assign(words=table["group"].astype(object), none=pd.array([None] * 8, dtype="Int8"))
    for each in (table, table.set_index(["unit", "zoned"]), table.iloc[:0], table[[]]):
        test = dataclasses.replace(fit.wald(), restrictions=each)
        pd.testing.assert_frame_equal(pp.load(test.save(tmp_path / "test.zip")).restrictions, each)


def test_a_deeply_nested_formula(tmp_path):
    formula = "y ~ I(" + "1 + 1 * (" * 18 + "x" + ")" * 19
    fit = pp.feols(formula, PANEL, engine="python", verify=False)
    assert pp.load(fit.save(tmp_path / "fit.zip")).model.spec == fit.model.spec


def test_a_class_may_move_and_gain_a_field(fit, tmp_path, monkeypatch):
    path = fit.wald().save(tmp_path / "test.zip")
    extra = [("extra", int, dataclasses.field(default=7))]
    later = dataclasses.make_dataclass("Later", extra, bases=(wald.Test,), frozen=True, repr=False)
    later.__module__ = wald.__name__
    monkeypatch.setattr(wald, "Later", later, raising=False)
    monkeypatch.setitem(migrations.MOVED, "results.wald.Test", "results.wald.Later")
    assert (pp.load(path).extra, pp.load(path).statistic) == (7, fit.wald().statistic)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "Upgrade"),
        ("panelproof result", "other", "not a saved result"),
        ('"collinear":', '"novel":', "novel.*upgrade"),
        ('"array", 0]', '"array", 999]', "damaged"),
        ("estimators.linear.fit.LinearFit", "saving.OwnFiles", "does not know"),
        ("estimators.linear.fit.LinearFit", "results.estimates.Path", "does not know"),
    ],
)
def test_newer_and_foreign_files(path, old, new, words):
    with pytest.raises(DataError, match=words):
        pp.load(edit(path, old, new))


def test_damaged_and_missing_files(path):
    whole = path.read_bytes()
    for content in (b"", b"a,b\n", whole[: len(whole) // 2], whole[:200] + bytes(50) + whole[250:]):
        path.write_bytes(content)
        with pytest.raises(DataError, match=r"damaged|not a saved"):
            pp.load(path)
    with pytest.raises(DataError, match="Could not read"):
        pp.load(path.with_name("absent.zip"))


def test_limits(fit, path, monkeypatch):
    nested = json.dumps(fit.title)
    with pytest.raises(LimitError, match="nested"):
        pp.load(edit(path, nested, '["list", ' * 400 + nested + "]" * 400))
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    for action in (lambda: pp.load(path), lambda: fit.save(path.with_name("other.zip"))):
        with pytest.raises(LimitError, match="unpack"):
            action()


def test_saving_destroys_nothing(fit, path):
    before = fit.save(path).read_bytes()
    with pytest.raises(UnsupportedError, match="cannot be saved"):
        dataclasses.replace(fit, title=object()).save(path)
    assert path.read_bytes() == before
    with zipfile.ZipFile(path, "a") as zipped:
        zipped.writestr("notes.txt", "mine")
    for content in (path.read_bytes(), b"mine"):
        path.write_bytes(content)
        with pytest.raises(PanelproofError, match="not a saved result"):
            fit.save(path)
        assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]
