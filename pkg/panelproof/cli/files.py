"""The commands that work on one data file."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import panelproof as pp
from panelproof.cli.main import FAILED_CHECK, Reply
from panelproof.data.panel import Panel
from panelproof.errors import OptionError
from panelproof.formula.spec import parse_formula
from panelproof.formula.stepwise import expand_formula, is_several
from panelproof.registry import DEFAULT_ESTIMATOR, ESTIMATORS, Estimator
from panelproof.report.csv_files import write_frame
from panelproof.results.several import SeveralFits
from panelproof.study.options import check_bootstrap, check_keys, keys_of, located, read_value


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in names and value is not None}


def read_file(arguments: Namespace) -> Panel:
    options = _given(arguments, *arguments.reading)
    if "where" in options:
        options["where"] = {
            name: [v for key, v in arguments.where if key == name] for name, _ in arguments.where
        }
    return pp.read_panel(arguments.file, **options)


def _spare_the_input(arguments: Namespace, output: str | None) -> None:
    if output and Path(output).exists() and Path(output).samefile(arguments.file):
        raise OptionError(f"{output} is the data file itself. Save under another name.")


def describe(arguments: Namespace) -> Reply:
    out = arguments.out and Path(arguments.out)
    if out and (out.exists() or out.suffix.lower() not in (".csv", ".parquet")):
        raise OptionError(f"--out takes a new file that ends in .csv or .parquet, which {out} is not.")
    panel = read_file(arguments)
    if out:
        write_frame(panel.data.reset_index(drop=True), out)
    description = panel.describe()
    data = {
        "rows": len(panel),
        "units": panel.n_units,
        "periods": panel.n_periods,
        "balanced": panel.balanced,
        "gaps": panel.n_gaps,
        "notes": panel.notes,
        "variables": description.variables.rename_axis("column"),
    }
    return Reply(repr(description), data)


def _choose_estimator(arguments: Namespace) -> Estimator:
    present = (
        vars(arguments) | dict(arguments.option) | vars(parse_formula(expand_formula(arguments.formula)[0]))
    )
    implied = [name for name, each in ESTIMATORS.items() if any(map(present.get, each.implied_by))]
    return ESTIMATORS[arguments.estimator or (implied or [DEFAULT_ESTIMATOR])[0]]


def _estimator_options(arguments: Namespace, estimator: Estimator) -> dict[str, Any]:
    keys = keys_of(estimator.load(), but=("formula", "data", "panel"))
    options = _given(arguments, "cluster", "weights", "vcov", "ssc", "lag", "family", "corstr")
    if len(options.get("cluster", ())) == 1:
        options["cluster"] = options["cluster"][0]
    if arguments.engine != "r":
        options["engine"] = arguments.engine
    if arguments.no_verify:
        options["verify"] = False
    if unused := [name for name in options if name not in keys]:
        flag = unused[0].replace("verify", "no-verify")
        raise OptionError(f"{estimator.name} takes no --{flag}. Leave it out, or choose another --estimator.")
    for name, text in arguments.option:
        key = name.strip().replace("-", "_")
        if key in options:
            raise OptionError(f"{key} is given twice. Give it once.")
        options[key] = read_value(text, keys[key].annotation) if key in keys else text
    if "seed" in keys:
        options.setdefault("seed", arguments.seed)
    with located(f"the --option of {estimator.name}"):
        check_keys(options, keys)
    return options


def fit(arguments: Namespace) -> Reply:
    estimator = _choose_estimator(arguments)
    options = _estimator_options(arguments, estimator)
    if arguments.bootstrap is not None:
        if is_several(arguments.formula) or options.keys() & {"split", "fsplit"}:
            raise OptionError("--bootstrap is for one fit. To bootstrap each of several, write a study file.")
        check_bootstrap(estimator, {"reps": arguments.reps, "seed": arguments.seed})
    _spare_the_input(arguments, arguments.table)
    panel = read_file(arguments)
    result = estimator.load()(arguments.formula, panel, **options)
    shown: list[Any] = [result, pp.table(result)] if isinstance(result, SeveralFits) else [result]
    data = {"panel": repr(panel), "notes": panel.notes, **result.as_data()}
    boot = None
    if arguments.bootstrap is not None:
        boot = pp.wild_bootstrap(
            result, arguments.bootstrap or None, reps=arguments.reps, seed=arguments.seed
        )
        shown.append(boot)
        data["bootstrap"] = boot.as_data()
    if arguments.table:
        pp.table(result, bootstraps=boot).save(arguments.table)
    if arguments.r_script:
        result.to_r_script(arguments.r_script)
    parts = ["\n".join([repr(panel), *panel.notes]), *map(repr, shown)]
    return Reply("\n\n".join(parts), data, FAILED_CHECK if result.failures else 0)


def audit(arguments: Namespace) -> Reply:
    coef, se = ({term[0]: term[at] for term in arguments.term} for at in (1, 2))
    if len(coef) < len(arguments.term):
        raise OptionError("A --term is given twice. Give each once.")
    names = ("nobs", "convention", "estimator", "cluster", "weights", "vcov", "lag", "engine")
    found = pp.audit(arguments.formula, read_file(arguments), coef=coef, se=se, **_given(arguments, *names))
    data = {
        "ok": found.ok,
        "status": found.status,
        "convention": found.convention,
        "explanation": found.explanation,
        "table": found.table,
        "steps": found.steps,
    }
    return Reply(repr(found), data, 0 if found.ok else FAILED_CHECK)
