"""What R there is, and what it lacks. Nothing is installed."""

from typing import NamedTuple

from panelproof.engines.r import client
from panelproof.engines.r.location import PrivateR, own_r
from panelproof.engines.r.models import read_versions
from panelproof.engines.r.requirements import requirements
from panelproof.errors import RError


class Examination(NamedTuple):
    home: str
    versions: dict[str, str]  # "" for a package that is absent
    problems: list[str]


def examine_r() -> Examination:
    private = PrivateR.locate()
    home = str(private.folder)
    needed = requirements("Depends") + requirements("Imports")
    try:
        own = own_r()
        if own is None and not private.is_ready():
            private.launch()  # which refuses a platform that has no R
            return Examination(
                home, {}, ["R is not installed yet. Run `panelproof setup`, or let the first fit do it."]
            )
        home = str(own.r_home) if own else home
        packages = [
            each.name
            for each in needed + requirements("Suggests") + requirements("Enhances")
            if each.name != "R"
        ]
        versions = read_versions(client.call("installed_versions", {"packages": packages}))
    except RError as error:
        return Examination(home, {}, [str(error).replace("panelproof doctor", "panelproof setup --force")])
    problems = []
    for requirement in needed:
        name, found = requirement.name, versions[requirement.name]
        if not found or not requirement.allows(found):
            fault = f"{name} {found} is older than {requirement.minimum}" if found else f"{name} is missing"
            in_own = "Upgrade it" if name == "R" else f'In that R, run install.packages("{name}")'
            problems.append(f"{fault}. {in_own if own else 'Run `panelproof setup --force`'}.")
    return Examination(home, versions, problems)
