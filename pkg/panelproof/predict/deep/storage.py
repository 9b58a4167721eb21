"""A fitted network on disk: a zip file with network.json and one .npy array of weights for each seed."""

import json
import os
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from panelproof import __version__
from panelproof.errors import DataError, PanelproofError
from panelproof.predict.deep.encoding import Code, SequenceEncoder
from panelproof.predict.deep.outcome import ResponseScale
from panelproof.predict.deep.settings import Blueprint
from panelproof.records import plain
from panelproof.saving import replacing

if TYPE_CHECKING:
    from panelproof.predict.deep.network import Network

FORMAT, VERSION, MANIFEST = "panelproof network", 1, "network.json"


def save(network: "Network", path: Path) -> Path:
    if path.exists() and not _holds_network(path):
        raise PanelproofError(f"{path} exists and is not a saved network. Choose another name, or remove it.")
    fitted = network.ensemble_
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"panelproof {__version__}",
        "settings": network.get_params(),
        "blueprint": fitted.blueprint._asdict(),
        "encoder": asdict(fitted.encoder),
        "members": [
            {"outcome": asdict(outcome), "best_epoch": best_epoch, "validation_losses": losses}
            for outcome, _, best_epoch, losses in fitted.members
        ],
    }
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(MANIFEST, json.dumps(plain(manifest), indent=1))
        for index, member in enumerate(fitted.members):
            with archive.open(f"weights_{index}.npy", "w") as file:
                np.save(file, member.weights, allow_pickle=False)
    return path


def _holds_network(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return MANIFEST in archive.namelist()


def read(path: str | os.PathLike[str], kind: type["Network"]) -> "Network":
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read(MANIFEST))
            if (manifest["format"], manifest["version"]) != (FORMAT, VERSION):
                raise DataError(
                    f"{path} is in version {manifest['version']} of the format, and this panelproof reads "
                    f"version {VERSION}. Upgrade panelproof."
                )
            return _rebuild(manifest, archive, kind)
    except PanelproofError:
        raise
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} is not a network written by Network.save, or it is damaged: {error}"
        ) from error


def _tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}


def _rebuild(manifest: dict[str, Any], archive: zipfile.ZipFile, kind: type["Network"]) -> "Network":
    from panelproof.predict.deep.fitting import Member, SeedEnsemble

    codes = manifest["encoder"]
    encoder = SequenceEncoder(
        codes["waves"], *([Code(**code) for code in codes[role]] for role in ("varying", "static"))
    )
    members = []
    for index, member in enumerate(manifest["members"]):
        with archive.open(f"weights_{index}.npy") as file:
            weights = np.load(file, allow_pickle=False)
        members.append(
            Member(
                ResponseScale(**member["outcome"]), weights, member["best_epoch"], member["validation_losses"]
            )
        )
    network = kind(**_tuples(manifest["settings"]))
    network.ensemble_ = SeedEnsemble(Blueprint(**_tuples(manifest["blueprint"])), encoder, members)
    if {member.weights.shape for member in members} != {(network.ensemble_.graphs.size,)}:
        raise ValueError("its weights do not fit its layers")
    return network
