"""`run` and `demo`."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from panelproof.cli.main import ERROR, FAILED_CHECK, Reply
from panelproof.study.output import Output
from panelproof.study.plan import Study, read_study
from panelproof.study.running import prepare_study


def run(arguments: Namespace) -> Reply:
    path = Path(arguments.study)
    study = read_study(path)
    if arguments.budget:
        study = replace(
            study, comparisons=tuple(each.with_options(budget=arguments.budget) for each in study.comparisons)
        )
    folder = Path(arguments.out or f"{path.stem}-results")
    if arguments.check:
        Output(folder, study)
        panel, _ = prepare_study(study)
        return Reply(f"{path} is ready to run.\n{panel!r}", {"panel": repr(panel)})
    return _run(study, folder)


def demo(arguments: Namespace) -> Reply:
    study = read_study(Path(__file__).with_name("demo.toml"))
    fits = tuple(each.with_options(engine=arguments.engine) for each in study.fits)
    return _run(replace(study, fits=fits), Path(arguments.out))


def _run(study: Study, folder: Path) -> Reply:
    folder.mkdir(parents=True, exist_ok=True)
    output = Output(folder, study)
    _, run_parts = prepare_study(study)
    findings = run_parts()
    report = output.write(findings)
    text = f"{findings}\n\nReport: {report}\nTables: {report.parent / 'tables'}"
    status = ERROR if findings.failures else 0
    data = findings.as_data() | {"report": str(report)}
    return Reply(text, data, FAILED_CHECK if findings.alarms else status)
