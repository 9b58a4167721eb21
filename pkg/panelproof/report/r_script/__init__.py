"""A result as a plain R script and its data, for a referee who has R and nothing else."""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from panelproof import __version__
from panelproof.engines.r.requirements import R_CODE
from panelproof.errors import OptionError
from panelproof.report.csv_files import write_csv
from panelproof.report.r_script import spelling
from panelproof.results.script import Script
from panelproof.saving import OwnFiles

HELPERS = R_CODE / "replication"
# Release 0.1.0 ended its scripts with this line, and kept no ledger.
_OLD_SEAL = b"# panelproof replaces this script and its data only while they match: "


class Replicable:
    """For a result that supplies a `Script`. List it before `Estimates` among the bases."""

    def to_r_script(self, folder: str | os.PathLike[str], name: str = "replicate") -> Path:
        return write_r_script(self._script(), folder, name)

    def _script(self) -> Script:
        raise NotImplementedError


def write_r_script(script: Script, folder: str | os.PathLike[str], name: str = "replicate") -> Path:
    """Write `name`.R and `name`.csv, and return the script's path. `folder` may be that path itself."""
    folder = Path(folder)
    if folder.suffix.lower() == ".r" and not folder.is_dir():
        folder, name = folder.parent, folder.stem
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w. -]{0,99}", name, re.ASCII):
        raise OptionError(f"name={name!r} must be a plain file name: letters, digits, spaces and . - _")
    with TemporaryDirectory() as scratch:
        data = write_csv(script.data, Path(scratch, "data.csv")).read_bytes()
    path = folder / f"{name}.R"
    files = {f"{name}.csv": data, path.name: _render(script, name).encode("ascii")}
    is_old = path.is_file() and _OLD_SEAL in path.read_bytes()
    OwnFiles(folder, f"script-{name}", inherited=files if is_old else ()).write(files)
    return path


def _render(script: Script, name: str) -> str:
    # An estimator's template may include another's, as "linear/linear_covariance.R.jinja".
    folder = script.template.parent
    environment = Environment(
        loader=FileSystemLoader([folder, folder.parent, Path(__file__).with_name("templates")]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (spelling.comment, spelling.literal, spelling.plus, spelling.vector)
    environment.filters |= {spell.__name__: spell for spell in filters}
    template, numbers = environment.get_template(script.template.name), script.data.select_dtypes("number")
    facts = script.facts | {"name": name, "version": __version__, "numbers": numbers.columns}
    functions = _functions_called(
        template.render(facts, functions=""), ("data", *script.helpers, "comparison")
    )
    return re.sub(r"\n{3,}", "\n\n", template.render(facts, functions=functions)).strip() + "\n"


def _functions_called(code: str, files: tuple[str, ...]) -> str:
    """The source, with its comment, of each function in these files that the code calls, directly or not."""
    sources = {
        defined[1]: paragraph.strip()
        for file in files
        for paragraph in re.split(r"\n\n(?=\S)", (HELPERS / f"{file}.R").read_text(encoding="ascii"))
        if (defined := re.search(r"^(\w+) <- function", paragraph, re.MULTILINE))
    }
    called: set[str] = set()
    while new := sources.keys() & set(re.findall(r"(\w+)\(", code)) - called:
        called |= new
        code = "\n".join(sources[name] for name in new)
    return "\n\n".join(source for name, source in sources.items() if name in called)
