"""Preparing a study against its data, and running it."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import panelproof as pp
from panelproof.data.pandas_versions import apart
from panelproof.data.panel import Panel
from panelproof.engines.python.expressions import Evaluator
from panelproof.errors import (
    DisagreementWarning,
    OptionError,
    PanelproofError,
    PanelproofWarning,
    UnsupportedError,
    counted,
    did_you_mean,
    warn,
)
from panelproof.formula.binding import bind
from panelproof.formula.parser import parse
from panelproof.formula.spec import Spec, Terms
from panelproof.preparing import Prepared, prepare
from panelproof.progress import progress_bar
from panelproof.results.estimates import Estimates
from panelproof.results.several import SeveralFits
from panelproof.study.findings import ComparisonPart, Findings, FitPart, Part
from panelproof.study.main_table import check_table, make_table
from panelproof.study.options import located
from panelproof.study.output import script_files
from panelproof.study.plan import Step, Study


def _evaluate(panel: Panel, text: str) -> np.ndarray:
    model = bind(Spec(text, parse(text), Terms()), panel)
    return Evaluator(model).values(model.response)


def _kept(panel: Panel, step: Step) -> Panel:
    if "keep" not in step.own:
        return panel
    keep = _evaluate(panel, step.own["keep"])
    if not np.isin(keep[~np.isnan(keep)], (0, 1)).all() or not (keep == 1).any():
        raise OptionError(f"keep = {step.own['keep']!r} must be a condition that some rows meet.")
    note = f"Kept {counted(int((keep == 1).sum()), 'row')} of {len(panel):,}, where {step.own['keep']}."
    return panel.with_data(panel.data[keep == 1], note)


def _read(step: Step) -> Panel:
    if "dataset" in step.own:
        return pp.datasets.load(step.own["dataset"], **step.options)
    return pp.read_panel(step.own["file"], **step.options)


def load_data(study: Study) -> Panel:
    """Read, join, derive, keep and drop incomplete rows, in that order."""
    own = study.data.own
    with located(study.data.place):
        panel = _read(study.data)
    for step in study.joins:
        with located(step.place):
            panel = panel.join(
                _read(step), **{key: step.own[key] for key in ("how", "suffix") if key in step.own}
            )
    with located(study.data.place):
        for name, text in own.get("derive", {}).items():
            frame = apart(panel.data)
            frame[name] = _evaluate(panel, text)
            panel = panel.with_data(frame, f"{name} is {text}.")
        panel = _kept(panel, study.data)
        if "complete" in own or own.get("whole_units"):
            panel = panel.drop_incomplete(own.get("complete"), own.get("whole_units", False))
        for name in own.get("labels", {}):
            if name not in panel.data.columns:
                raise OptionError(
                    f"labels names {name!r}, which is no column. {did_you_mean(name, panel.data)}"
                )
    panel.labels.update(own.get("labels", {}))
    return panel


def prepare_study(study: Study) -> tuple[Panel, Prepared[Findings]]:
    """Load the data and check every part. Nothing is computed until the second of these is called."""
    panel = load_data(study)
    fits: list[FitPart] = []
    comparisons = [
        ComparisonPart(step.name, str(at)) for at, step in enumerate(study.comparisons, len(study.fits) + 1)
    ]
    jobs = []

    def run_fit(part: FitPart, call: Prepared[Any], step: Step) -> None:
        for each in _fitted(part, call):
            fits.append(each)
            if each.result is not None:
                _follow_up(each, step)
                _raise_alarms(each)
                if study.r_scripts:
                    each.script_files = (
                        _attempt(each, "R script", partial(_script, each.result, each.number)) or {}
                    )

    for at, step in enumerate(study.fits, 1):
        fit = FitPart(step.name, str(at))
        options = dict(step.options)
        with located(step.place), _noting_warnings(fit):
            call = prepare(
                step.own["estimator"].load(), options.pop("formula"), _kept(panel, step), **options
            )
        jobs.append(partial(run_fit, fit, call, step))
    if study.fits:
        with located(study.table.place):
            check_table(study, panel)
    for step, comparison in zip(study.comparisons, comparisons, strict=True):
        with located(step.place), _noting_warnings(comparison):
            kept = _kept(panel, step)
            call = prepare(pp.compare, kept, **step.options)
            grids = step.own["ablations"].items()
            ablations = {what: _prepare_ablation(kept, grid, step) for what, grid in grids}
        jobs.append(partial(_run_comparison, comparison, call, step))
        jobs += [partial(_run_ablation, comparison, *each) for each in ablations.items()]

    def run() -> Findings:
        with progress_bar(study.title, len(jobs), " parts") as bar:
            while jobs:
                # Letting go of a finished job frees its prepared data.
                jobs.pop(0)()
                bar.update()
        return Findings(
            study.title, study.about, panel, fits, comparisons, make_table(study.table.options, fits)
        )

    return panel, run


@contextmanager
def _noting_warnings(part: Part) -> Iterator[None]:
    """Our warnings go in the part's report, and every warning is then given as usual."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PanelproofWarning)
        yield
    for warning in caught:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        if issubclass(warning.category, PanelproofWarning) and str(warning.message) not in part.warnings:
            part.warnings.append(str(warning.message))
            if issubclass(warning.category, DisagreementWarning):
                part.alarms.append(str(warning.message))


def _attempt(part: Part, what: str, call: Callable[[], Any]) -> Any:
    """A call that fails is reported as failed, and the others' results are kept."""
    with _noting_warnings(part):
        try:
            result = call()
            # A summary may ask the engines for more, and what they warn of belongs in the report too.
            repr(result)
        except PanelproofError as error:
            part.failures.append(f"{what} failed: {error}")
            return None
    return result


def _follow_up(part: Part, step: Step) -> None:
    for what, follow_up in step.own["follow_ups"].items():
        if (found := _attempt(part, what, partial(follow_up.call, part.result))) is not None:
            part.follow_ups[what], part.titles[what] = found, follow_up.title


def _fitted(part: FitPart, call: Prepared[Any]) -> list[FitPart]:
    """A part for each fit, where the call gives a mapping of names to several."""
    result = _attempt(part, "fit", call)
    if not isinstance(result, Mapping):
        return [replace(part, result=result)]
    # A warning that is one fit's caution is not said of the others.
    cautions = {caution.text for fit in result.values() for caution in fit.cautions}
    part.warnings, part.alarms = [text for text in part.warnings if text not in cautions], []
    found = [
        replace(deepcopy(part), number=f"{part.number}.{at}", member=str(name), result=fit)
        for at, (name, fit) in enumerate(result.items(), 1)
    ]
    errors = result.errors if isinstance(result, SeveralFits) else {}
    return found + [
        FitPart(part.heading, f"{part.number}.{at}", name, failures=[f"fit failed: {error}"])
        for at, (name, error) in enumerate(errors.items(), len(found) + 1)
    ]


def _raise_alarms(part: FitPart) -> None:
    results = [each for each in (part.result, *part.follow_ups.values()) if isinstance(each, Estimates)]
    failed = [caution.text for result in results for caution in result.cautions if caution.is_failure]
    # A disagreement is both a caution and a warning, and is listed once.
    part.alarms = list(dict.fromkeys(failed)) or part.alarms


def _script(result: Estimates, number: str) -> dict[str, bytes]:
    try:
        return script_files(result, number)
    except UnsupportedError as error:
        warn(str(error))
        return {}


def _prepare_ablation(panel: Panel, grid: Any, step: Step) -> Prepared[Any]:
    """Under the comparison's own options, at its longest history."""
    options = {key: value for key, value in step.options.items() if key != "models"}
    if len(options["split"]) == 1:
        options["split"] = options["split"][0]
    if isinstance(options.get("history"), list):
        options["history"] = max(options["history"])
    return prepare(pp.deep.ablate, panel, grid=grid, **options)


def _run_ablation(part: ComparisonPart, what: str, call: Prepared[Any]) -> None:
    if (found := _attempt(part, what, call)) is not None:
        part.ablations[what] = found


def _run_comparison(part: Part, call: Prepared[Any], step: Step) -> None:
    part.result = _attempt(part, "comparison", call)
    if part.result is not None:
        failed = part.result.scores.query("status == 'failed'")
        part.failures += [f"{row.model} failed: {row.note}" for row in failed.itertuples()]
        _follow_up(part, step)
