"""The folder that a study writes to. It replaces only unedited files that an earlier study wrote."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from panelproof.report.csv_files import write_csv
from panelproof.saving import OwnFiles
from panelproof.study.findings import Findings
from panelproof.study.plan import Study

_REPORT = "report.html"


class Output:
    def __init__(self, folder: Path, study: Study) -> None:
        """Refuses at once, before any long work, a folder that cannot be used."""
        folder.mkdir(parents=True, exist_ok=True)
        # Release 0.1.0 listed its files by name alone.
        self._old_list = folder / ".panelproof-files"
        listed = self._old_list.read_text(encoding="utf-8").splitlines() if self._old_list.exists() else ()
        self._files = OwnFiles(folder, "study", inherited=listed)
        planned = [(step, ["fit"]) for step in study.fits]
        planned += [(step, ["scores", "predictions"]) for step in study.comparisons]
        tables = [
            _table_name(at, step.name, what)
            for at, (step, first) in enumerate(planned, 1)
            for what in [*first, *step.own["follow_ups"]]
        ]
        self._files.check([_REPORT, *tables])

    def write(self, findings: Findings) -> Path:
        with TemporaryDirectory() as scratch:
            tables = {
                _table_name(at, part.name, what): write_csv(table, Path(scratch, "table.csv")).read_bytes()
                for at, part in enumerate(findings.parts, 1)
                for what, table in part.tables().items()
            }
        self._files.write(tables | {_REPORT: findings.page().html().encode()})
        self._old_list.unlink(missing_ok=True)
        return self._files.folder / _REPORT


def _table_name(at: int, part: str, what: str) -> str:
    slugs = ["_".join(re.findall(r"\w+", text.lower()))[:40] for text in (part, what)]
    return f"tables/{at}-{'-'.join(slugs)}.csv"
