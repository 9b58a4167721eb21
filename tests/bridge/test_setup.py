"""Installing R, adding packages to it, and using one's own. These run the real installer."""

import base64
import http.server
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import pytest

from panelproof.engines.r.location import PrivateR
from panelproof.engines.r.provision import ensure_r
from support import absent, need_extra
from support.direct_r import run_r

COMMAND = [sys.executable, "-m", "panelproof"]
FIT = "import panelproof as pp; print(pp.{}('gsp ~ emp | state', pp.datasets.load('produc'){}).verification)"


def run(*command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)


def make_repository(folder, name, files):
    contrib = folder / "src" / "contrib"
    contrib.mkdir(parents=True, exist_ok=True)
    description = (
        f"Package: {name}\nVersion: 1.0\nTitle: Tiny\nDescription: Tiny.\nLicense: MIT\nAuthor: None\n"
    )
    for path, text in {"DESCRIPTION": description + "Maintainer: None <none@example.org>\n", **files}.items():
        (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / name / path).write_text(text + "\n")
    with tarfile.open(contrib / f"{name}_1.0.tar.gz", "w:gz") as archive:
        archive.add(folder / name, name)
    run_r(f"tools::write_PACKAGES({json.dumps(str(contrib))})")
    return folder.as_uri()


def test_an_interrupted_install_is_finished_by_two_processes_in_a_path_with_spaces(tmp_path):
    ensure_r()
    home = tmp_path / "my R é"
    home.mkdir()
    (home / "downloads").symlink_to(PrivateR.locate().cache)
    private, variables = PrivateR(home, home / "downloads"), {"PANELPROOF_HOME": str(home)}

    def start():
        return subprocess.Popen(
            [*COMMAND, "setup"], env=os.environ | variables, stderr=subprocess.PIPE, text=True
        )

    for stop in (signal.SIGINT, signal.SIGKILL):
        with start() as first:
            assert str(home) in first.stderr.readline()
            assert "MB" in first.stderr.readline()
            while not list(private.folder.glob("env/lib/*")):
                assert first.poll() is None
                time.sleep(0.01)
            first.send_signal(stop)
        assert first.returncode != 0
        assert not private.is_ready()

    racing = [start(), start()]
    said = [process.communicate(timeout=600)[1] for process in racing]
    assert [process.returncode for process in racing] == [0, 0], said
    assert sum("Downloading" in text for text in said) == 1
    assert run(sys.executable, "-c", FIT.format("feols", ""), **variables).stdout.startswith("verified")

    need = "from panelproof.engines.r import client; client.call('need_package', {'package': 'alpaca'})"
    first, second = (run(sys.executable, "-c", need, **variables) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert "Adding alpaca" in first.stderr and not second.stderr

    def add(name, files):
        repository = make_repository(tmp_path / "repository", name, files)
        return run(*COMMAND, "setup", "--r-package", name, "--repo", repository, **variables)

    def answer(name):
        launch = private.launch()
        return subprocess.check_output(
            [launch.rscript, "-e", f"cat({name}::answer())"], env=launch.environment, text=True
        )

    assert add("plain", {"NAMESPACE": "export(answer)", "R/a.R": "answer <- function() 41"}).returncode == 0
    assert answer("plain") == "41"
    assert not private.addition_marker("compilers").exists()
    broken = add("broken", {"NAMESPACE": "", "R/a.R": "answer <- function( 1"})
    assert broken.returncode == 1
    assert "was not installed" in broken.stderr
    files = {
        "NAMESPACE": "export(answer)\nuseDynLib(compiled)",
        "R/a.R": "answer <- function() .C('answer', x = 0L)$x",
        "src/a.c": "void answer(int *x) { *x = 42; }",
    }
    built = add("compiled", files)
    assert built.returncode == 0, built.stderr
    assert "Installing compilers" in built.stderr
    assert answer("compiled") == "42"
    assert not run(sys.executable, "-c", need, **variables).stderr
    private.prefix().parent.unlink()


def test_offline_fails_and_points_to_the_python_engine(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        offline = {
            "PANELPROOF_HOME": str(tmp_path),
            "PANELPROOF_CONDA_CHANNEL": f"http://127.0.0.1:{closed.getsockname()[1]}/c",
        }
        in_r = run(sys.executable, "-c", FIT.format("feols", ""), **offline)
        in_python = run(sys.executable, "-c", FIT.format("feols", ", engine='python'"), **offline)
        doctor = run(*COMMAND, "doctor", **offline)
    assert "offline" in in_r.stderr
    assert 'engine="python"' in in_r.stderr.splitlines()[-1]
    assert in_python.stdout.startswith("not verified")
    assert doctor.returncode == 1
    assert "panelproof setup" in doctor.stdout


@pytest.mark.parametrize(
    ("url", "asked"),
    [
        ("http://reader:s3cret@{}/c", ("/c/", "Basic " + base64.b64encode(b"reader:s3cret").decode())),
        ("http://s3cret@{}/c", ("/c/", "Basic " + base64.b64encode(b"s3cret:").decode())),
        ("http://{}/t/s3cret/c", ("/t/s3cret/c/", None)),
    ],
)
def test_a_mirror_gets_its_credentials_and_no_message_shows_them(tmp_path, url, asked):
    requests = []

    class EmptyMirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((re.sub("(?<=/c/).*", "", self.path), self.headers["Authorization"]))
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyMirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = url.format(f"127.0.0.1:{server.server_port}")
        channel = run(*COMMAND, "setup", PANELPROOF_HOME=str(tmp_path), PANELPROOF_CONDA_CHANNEL=url)
        assert asked in requests
        repository = run(*COMMAND, "setup", "--r-package", "absent", "--repo", url)
        server.shutdown()
    for done in (channel, repository):
        assert done.returncode == 1
        assert "s3cret" not in done.stdout + done.stderr
    assert "offline" not in channel.stderr


def test_doctor_reports_versions():
    ensure_r()
    report = json.loads(run(*COMMAND, "doctor", "--json").stdout)
    assert report["problems"] == []
    assert report["r"]["fixest"] == run_r('emit("v", packageDescription("fixest")$Version)')["v"][0]


def test_a_wrong_r_home_is_explained(tmp_path):
    assert (
        "R RHOME"
        in run(sys.executable, "-c", FIT.format("feols", ""), PANELPROOF_R_HOME=str(tmp_path)).stderr
    )


def test_debians_r_works_and_names_the_package_that_it_lacks():
    home = "/usr/lib/R"
    if not Path(home, "library", "sandwich").exists() and not Path(home, "site-library", "sandwich").exists():
        absent("needs Debian's r-base-core and r-cran-sandwich")
    need_extra("own-r")
    worked = run(sys.executable, "-c", FIT.format("lsdv", ""), PANELPROOF_R_HOME=home)
    assert worked.stdout.startswith("verified"), worked.stderr
    if not Path(home, "site-library", "fixest").exists():
        lacking = run(sys.executable, "-c", FIT.format("feols", ""), PANELPROOF_R_HOME=home)
        assert (
            'lacks the package fixest 0.14 or later. In that R, run install.packages("fixest")'
            in lacking.stderr
        )
        assert 'install.packages("fixest")' in run(*COMMAND, "doctor", PANELPROOF_R_HOME=home).stdout
