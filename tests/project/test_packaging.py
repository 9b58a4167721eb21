import json
import tomllib
from pathlib import Path

import pytest

import panelproof as pp
from panelproof import extras
from panelproof.engines.r.requirements import R_CODE
from panelproof.engines.r.worker import source_files
from panelproof.errors import MissingExtraError
from support.direct_r import run_r

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_one_version_and_one_list_of_extras():
    assert PROJECT["version"] == pp.__version__
    assert f"Version: {pp.__version__}\n" in (ROOT / "DESCRIPTION").read_text()
    assert set(PROJECT["optional-dependencies"]) == {*extras.EXTRAS, "all"}


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(pp, name).__doc__ for name in pp.__all__)


def test_a_missing_extra_gives_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "bayes", ("no_such_module",))
    with pytest.raises(MissingExtraError, match=r'pip install "panelproof\[bayes\]"'):
        pp.bayes("gsp ~ emp + (1 | state)", pp.datasets.load("produc"))


def test_the_r_code_defines_each_name_once_and_uses_no_unknown_one():
    found = run_r(f"""
        files <- c({", ".join(json.dumps(str(path)) for path in source_files(R_CODE))})
        code <- new.env()
        for (file in files) sys.source(file, code)
        names <- unlist(lapply(files, function(file) sapply(parse(file), function(line) as.character(line[[2]]))))
        emit("twice", names[duplicated(names)])
        emit("faults", capture.output(codetools::checkUsageEnv(code, suppressLocalUnused = TRUE)))""")
    assert [line for lines in found.values() for line in lines if line] == []
