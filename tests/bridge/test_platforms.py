"""The plan and the launcher for platforms that these tests do not run on."""

import sys
from pathlib import Path

import pytest

import panelproof as pp
from panelproof.engines.r import client, location, platforms, provision
from panelproof.engines.r.doctor import examine_r
from panelproof.engines.r.models import read_versions
from panelproof.engines.r.requirements import requirements
from panelproof.engines.r.requirements import tested_versions as pinned
from panelproof.errors import RUnavailableError

SUPPORTED = ["linux-64", "osx-64", "osx-arm64", "win-64"]


@pytest.mark.parametrize(
    ("system", "machine", "name"),
    [
        ("linux", "x86_64", "linux-64"),
        ("linux", "aarch64", "linux-aarch64"),
        ("darwin", "x86_64", "osx-64"),
        ("darwin", "arm64", "osx-arm64"),
        ("win32", "AMD64", "win-64"),
        ("win32", "ARM64", "win-arm64"),
    ],
)
def test_platforms_have_condas_names(monkeypatch, system, machine, name):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr("platform.machine", lambda: machine)
        found = platforms.this_platform()
    assert found == name


@pytest.mark.parametrize("name", SUPPORTED)
def test_every_plan_pins_r_and_has_one_rpy2(name):
    plan = platforms.install_plan(name)
    assert {"r-base", "r-fixest", "r-lme4"} <= {
        spec.partition("==")[0] for spec in plan.conda if "==" in spec
    }
    in_conda, in_pypi = (any(spec.startswith("rpy2") for spec in specs) for specs in (plan.conda, plan.pypi))
    assert (in_conda, in_pypi) == (name != "win-64", name == "win-64")


@pytest.mark.parametrize(
    ("name", "python", "rscript", "folder", "locale"),
    [
        ("linux-64", "bin/python", "Rscript", "bin", "C.UTF-8"),
        ("osx-arm64", "bin/python", "Rscript", "bin", "en_US.UTF-8"),
        ("win-64", "python.exe", "Rscript.exe", "lib/R/bin/x64", "C"),
    ],
)
def test_the_launcher(monkeypatch, tmp_path, name, python, rscript, folder, locale):
    monkeypatch.setattr(location, "this_platform", lambda: name)
    monkeypatch.setenv("R_LIBS", "theirs")
    private = location.PrivateR(tmp_path, tmp_path)
    launch, prefix = private.launch(), private.prefix()
    assert (Path(launch.python), launch.rscript) == (prefix / python, prefix / "lib/R/bin" / rscript)
    assert str(prefix / folder) in launch.environment["PATH"]
    assert launch.environment["LC_ALL"] == locale and "R_LIBS" not in launch.environment


def test_without_a_build_of_r_nothing_is_tried_and_python_still_answers(monkeypatch):
    monkeypatch.setattr(location, "this_platform", lambda: "linux-aarch64")
    monkeypatch.setattr(provision, "_run_installer", None)
    monkeypatch.setattr(client, "_worker", None)
    panel = pp.datasets.load("produc")
    with pytest.raises(RUnavailableError, match=r'linux-aarch64.*PANELPROOF_R_HOME.*engine="python"'):
        pp.feols("gsp ~ emp | state", panel)
    with pytest.warns(pp.errors.VerificationWarning, match="linux-aarch64"):
        assert pp.feols("gsp ~ emp | state", panel, engine="python").coef["emp"] > 0
    assert "linux-aarch64" in examine_r().problems[0]


@pytest.mark.parametrize(
    "compiler", ["gcc_impl_linux-64", "gxx_impl_win-64", "clang_osx-arm64", "gfortran_osx-64"]
)
def test_compilers_go_with_what_only_they_need(compiler):
    depends = {
        "r-base": [f"{compiler} >=10", "libgfortran5 >=14", "__unix"],
        compiler: ["headers", "libgfortran5"],
        "headers": [],
        "libgfortran5": [],
    }
    assert platforms.without_compilers(["r-base==4.5.3"], depends) == {"r-base", "libgfortran5"}


def test_the_private_r_has_the_tested_versions():
    names = [each.name for each in requirements("Imports") + requirements("Suggests")]
    found = read_versions(client.call("installed_versions", {"packages": names}))
    installed = {name: version for name, version in found.items() if version}
    assert "lme4" in installed
    assert installed == {name: pinned()[name] for name in installed}


def test_an_old_lme4_is_refused(monkeypatch):
    monkeypatch.setattr(client, "minimum_versions", lambda: {"lme4": "99.0"})
    monkeypatch.setattr(client, "_worker", None)
    try:
        with pytest.raises(RUnavailableError, match="lme4 99.0 or later"):
            pp.glmm("gsp ~ emp + (1 | state)", pp.datasets.load("produc"), verify=False)
    finally:
        client.stop()
