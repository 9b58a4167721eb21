"""The folder that a study writes to. It replaces only unedited files that an earlier study wrote."""

import io
import re
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from panelproof.report.csv_files import write_csv
from panelproof.results.estimates import Estimates
from panelproof.saving import OwnFiles
from panelproof.study.findings import Findings, matrix_of
from panelproof.study.plan import Study
from panelproof.study.report import make_page

_REPORT = "report.html"


class Output:
    def __init__(self, folder: Path, study: Study) -> None:
        """Refuses at once, before any long work, a folder that cannot be used. Nothing is written yet."""
        # Release 0.1.0 listed its files by name alone.
        self._old_list = folder / ".panelproof-files"
        listed = self._old_list.read_text(encoding="utf-8").splitlines() if self._old_list.exists() else ()
        self._files = OwnFiles(folder, "study", inherited=listed)
        self._tables = [f"table.{suffix}" for suffix in study.table.own["formats"]]
        tested = ["hypotheses"] if study.table.options.get("tests") else []
        planned = [(step, ["fit", *tested], study.r_scripts) for step in study.fits]
        for step in study.comparisons:
            further = [*map(matrix_of, step.own["follow_ups"]), *step.own["ablations"]]
            planned.append((step, ["scores", "predictions", *further], False))
        patterns = []
        for at, (step, first, has_script) in enumerate(planned, 1):
            # The second stands for the several fits that one [[fit]] may give.
            for number in (str(at), f"{at}.*[0-9]"):
                patterns += [
                    _table_name(number, step.name, what) for what in [*first, *step.own["follow_ups"]]
                ]
                if has_script:
                    patterns += [f"r/{_script_name(number)}.{suffix}" for suffix in ("R", "csv")]
        present = [path.relative_to(folder).as_posix() for each in patterns for path in folder.glob(each)]
        self._files.check([_REPORT, *self._tables, *present])

    def write(self, findings: Findings) -> Path:
        files = {}
        with TemporaryDirectory() as scratch:
            for part in findings.parts:
                for what, table in part.tables().items():
                    written = write_csv(table, Path(scratch, "table.csv"))
                    files[_table_name(part.number, part.heading, what)] = written.read_bytes()
            if findings.table.result and findings.table.is_as_asked:
                for name in self._tables:
                    saved = findings.table.result.save(Path(scratch, name))
                    files[name] = _undated(saved) if saved.suffix == ".docx" else saved.read_bytes()
        for fit in findings.fits:
            files |= fit.script_files
        self._files.write(files | {_REPORT: make_page(findings).html().encode()})
        self._old_list.unlink(missing_ok=True)
        return self._files.folder / _REPORT


def script_files(result: Estimates, number: str) -> dict[str, bytes]:
    """A result's R script and its data, by their names in the folder."""
    with TemporaryDirectory() as scratch:
        result.to_r_script(scratch, _script_name(number))
        return {f"r/{path.name}": path.read_bytes() for path in sorted(Path(scratch).glob("[!.]*"))}


def _undated(path: Path) -> bytes:
    """A zip file without its timestamps, so that the same table is always the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(path) as dated, zipfile.ZipFile(buffer, "w") as undated:
        for name in dated.namelist():
            undated.writestr(zipfile.ZipInfo(name), dated.read(name), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _script_name(number: str) -> str:
    return f"fit-{number}"


def _table_name(number: str, part: str, what: str) -> str:
    slugs = ["_".join(re.findall(r"\w+", text.lower()))[:40] for text in (part, what)]
    return f"tables/{number}-{'-'.join(slugs)}.csv"
