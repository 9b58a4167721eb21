"""`setup` and `doctor`."""

import platform
from argparse import Namespace
from importlib.metadata import version

from panelproof import __version__, extras
from panelproof.cli.main import ERROR, Reply
from panelproof.engines.r.location import PrivateR, own_r
from panelproof.engines.r.provision import add_r_package, add_suggested, ensure_r
from panelproof.engines.r.requirements import requirements
from panelproof.errors import OptionError

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "scikit-learn", "py-rattler")


def setup(arguments: Namespace) -> Reply:
    if bool(arguments.r_package) != bool(arguments.repo):
        raise OptionError(
            "--r-package and --repo go together: give the package and a repository that has it."
        )
    if arguments.force and not own_r():
        PrivateR.locate().ready_marker.unlink(missing_ok=True)
    launch = ensure_r()
    if arguments.all and launch.private:
        add_suggested([requirement.name for requirement in requirements("Suggests")])
    text = (
        f"R is ready at {launch.r_home}." if launch.private else f"PANELPROOF_R_HOME selects {launch.r_home}."
    )
    if arguments.r_package:
        add_r_package(arguments.r_package, arguments.repo)
        text += f" It now has {arguments.r_package}."
    return Reply(text, {"r_home": str(launch.r_home), "added": arguments.r_package})


def doctor(arguments: Namespace) -> Reply:
    from panelproof.engines.r.doctor import examine_r

    r = examine_r()
    python = {"panelproof": __version__, "Python": platform.python_version()} | {
        name: version(name) for name in _LIBRARIES
    }
    installed = {extra: not extras.missing_modules(extra) for extra in extras.EXTRAS}
    sections = {
        f"Python, on {platform.platform()}": python,
        f"R, in {r.home}": {name: found or "not installed" for name, found in r.versions.items()},
        "Extras": {
            extra: "installed" if there else extras.install_line(extra) for extra, there in installed.items()
        },
    }
    lines = []
    for title, entries in sections.items():
        lines += [title, *(f"  {name:<18}{entry}" for name, entry in entries.items()), ""]
    lines += ["To fix:", *(f"  {problem}" for problem in r.problems)] if r.problems else ["Nothing to fix."]
    data = {"python": python, "r_home": r.home, "r": r.versions, "extras": installed, "problems": r.problems}
    return Reply("\n".join(lines), data, ERROR if r.problems else 0)
