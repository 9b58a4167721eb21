"""The commands and their options. Nothing heavy is imported, so that --help is instant."""

import argparse
from typing import Any

from panelproof import __version__
from panelproof.registry import DEFAULT_ESTIMATOR, ESTIMATORS, names_where

_STATUSES = "Exit status: 0 success, 1 an error, 2 wrong usage, 3 a result that failed its checks."


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="panelproof",
        description="Panel data: inference by R, checked by a second engine, and forecasts raced without leakage.",
        epilog=f"Start with `panelproof demo`. Each command has --help, with examples. {_STATUSES}",
    )
    parser.add_argument("--version", action="version", version=f"panelproof {__version__}")
    parser.set_defaults(engine=None)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, purpose: str, *examples: str) -> argparse.ArgumentParser:
        listed = "\n".join(f"  panelproof {name} {example}".rstrip() for example in examples)
        added = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=f"examples:\n{listed}\n\n{_STATUSES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        added.add_argument("--json", action="store_true", help="print the result as JSON")
        added.set_defaults(handler=handler)
        return added

    demo = command("demo", "studies:demo", "run a whole study on real country data", "", "--out my-demo")
    demo.add_argument(
        "--out", default="panelproof-demo", metavar="DIR", help="for the report (default: %(default)s)"
    )
    _add_engine(demo)

    fit = command(
        "fit",
        "files:fit",
        "fit a model to a file, and verify it",
        'eu.csv "imr ~ log(gdp) | country + year" --unit country --time year',
        'eu.csv "imr ~ log(gdp) | country + year" --unit country --time year --bootstrap --table table.tex',
        'visits.dta "visits ~ age + (1 | id)" --unit id --time wave --family poisson',
        'visits.dta "ill ~ age" --unit id --time wave --estimator gee --family binomial --option link=log',
    )
    _add_model(fit)
    _add_engine(fit)
    fit.add_argument("--no-verify", action="store_true", help="skip the second engine's check")
    fit.add_argument("--ssc", help="fixest (default), lsdv, statsmodels, stata or linearmodels")
    implied = [f"{name} with {cue}" for name, each in ESTIMATORS.items() for cue in each.implied_by]
    fit.add_argument(
        "--estimator",
        choices=list(ESTIMATORS),
        help=f"default: {', '.join(implied).replace('_', ' ')}, and otherwise {DEFAULT_ESTIMATOR}",
    )
    fit.add_argument(
        "--option",
        action="append",
        default=[],
        type=_pair,
        metavar="NAME=VALUE",
        help="any argument of the estimator's function, such as nagq=9 or reml=false; repeat it",
    )
    fit.add_argument("--family", help="of a GEE or a mixed model, such as poisson")
    fit.add_argument("--corstr", help="a GEE's working correlation, such as exchangeable")
    fit.add_argument(
        "--bootstrap", nargs="*", metavar="TERM", help="wild cluster bootstrap of these terms, or of all"
    )
    fit.add_argument("--reps", type=int, default=9999, help="bootstrap draws (default: %(default)s)")
    fit.add_argument("--seed", type=int, default=0, help="of any random draws (default: %(default)s)")
    fit.add_argument("--table", metavar="FILE", help="save a table: .tex, .docx, .html, .md or .csv")
    fit.add_argument(
        "--r-script", metavar="DIR", help="write an R script and its data, which reproduce the fit"
    )

    audit = command(
        "audit",
        "files:audit",
        "check estimates from a paper or a log against a refit",
        'eu.csv "imr ~ gdp | country + year" --unit country --time year --term gdp -0.583 0.130',
    )
    _add_model(audit)
    _add_engine(audit)
    audit.add_argument(
        "--term",
        action="append",
        nargs=3,
        required=True,
        metavar=("NAME", "ESTIMATE", "SE"),
        help="as printed; repeat it",
    )
    audit.add_argument("--nobs", type=int, help="the number of observations that was printed")
    audit.add_argument("--convention", help="the program that printed them, such as xtreg or reghdfe")
    audit.add_argument("--estimator", choices=names_where(lambda estimator: estimator.audit))

    describe = command(
        "describe",
        "files:describe",
        "read a file as a panel, and show its balance, gaps and columns",
        "API_SH.MED.PHYS.ZS_DS2_en_csv_v2.zip",
        "survey.dta --unit id --time wave --out long.csv",
    )
    _add_file(describe)
    describe.add_argument(
        "--out", metavar="FILE", help="save the panel in long form: a new .csv or .parquet file"
    )

    forecast = command(
        "forecast",
        "forecasts:forecast",
        "forecast each unit of a file, with intervals",
        "eu.csv imr --unit country --time year --horizon 5 --out forecasts.csv --plot fan.png",
        "sales.csv sales --unit shop --time month --feature price --known price",
    )
    _add_file(forecast)
    forecast.add_argument("target", metavar="TARGET", help="a column, or an expression such as 'log(gdp)'")
    forecast.add_argument("--horizon", type=int, default=5, help="time steps ahead (default: %(default)s)")
    forecast.add_argument("--model", default="auto", help="any model's name (default: %(default)s)")
    forecast.add_argument("--level", type=float, default=0.9, help="of the intervals (default: %(default)s)")
    forecast.add_argument("--feature", action="append", help="a column or an expression; repeat it")
    forecast.add_argument(
        "--known",
        action="append",
        metavar="FEATURE",
        help="its future values are in rows with a blank target",
    )
    forecast.add_argument("--out", metavar="FILE", help="save the forecasts: a new .csv or .parquet file")
    forecast.add_argument("--plot", metavar="FILE", help="save a fan chart: a new .png, .pdf or .svg file")
    forecast.add_argument("--show", action="append", metavar="UNIT", help="a unit for the chart; repeat it")

    run = command(
        "run", "studies:run", "run a study file, from data to report", "study.toml", "study.toml --check"
    )
    run.add_argument("study", metavar="STUDY", help="a TOML file")
    run.add_argument(
        "--out", metavar="DIR", help="for the report and tables (default: STUDY's name, with -results)"
    )
    run.add_argument(
        "--check", action="store_true", help="check the study file and its data, and fit nothing"
    )
    run.add_argument(
        "--budget", choices=["small", "default", "large"], help="override each comparison's tuning budget"
    )

    setup = command(
        "setup",
        "installation:setup",
        "install panelproof's own R, or add a package to it",
        "",
        "--r-package fwildclusterboot --repo URL",
    )
    setup.add_argument(
        "--all", action="store_true", help="also add the R packages that would come on first use"
    )
    setup.add_argument(
        "--force", action="store_true", help="install R again, without the packages added to it"
    )
    setup.add_argument(
        "--r-package", metavar="NAME", help="a source package to build; compilers come on demand"
    )
    setup.add_argument(
        "--repo", action="append", metavar="URL", help="a CRAN-like repository; repeat for several"
    )

    command("doctor", "installation:doctor", "report versions, and what to fix", "", "--json")
    return parser


def _add_engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine", choices=["r", "python"], default="r", help="which gives the answer (default: r)"
    )


def _add_model(parser: argparse.ArgumentParser) -> None:
    _add_file(parser)
    parser.add_argument("formula", metavar="FORMULA", help="such as 'y ~ x | id + year'")
    parser.add_argument(
        "--cluster", action="append", metavar="COLUMN", help="default: the unit; twice for two-way"
    )
    parser.add_argument("--weights", metavar="COLUMN")
    parser.add_argument("--vcov", help="CR0 to CR3, HC0 to HC3, iid, DK or NW (default: CR1)")
    parser.add_argument("--lag", type=int, help="the longest lag of DK and NW")


def _add_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="CSV, TSV, zip, Excel, Parquet, Stata, SPSS or RDS")
    group = parser.add_argument_group("reading the file")
    options: dict[str, dict[str, Any]] = {
        "unit": {"metavar": "COLUMN", "help": "not needed for World Bank, OECD and Eurostat files"},
        "time": {"metavar": "COLUMN"},
        "step": {"type": _number_or_text, "help": "the distance of one lag: a number, 'waves', 'year', ..."},
        "where": {"action": "append", "type": _pair, "metavar": "COLUMN=VALUE", "help": "keep these rows"},
        "series": {"action": "append", "metavar": "CODE", "help": "keep only these of a publisher's series"},
        "missing": {"action": "append", "type": _number_or_text, "metavar": "CODE", "help": "such as -99"},
        "text": {"action": "append", "metavar": "COLUMN", "help": "keep as text, whatever it holds"},
        "codes": {"action": "append", "metavar": "COLUMN", "help": "keep a labelled column as numbers"},
        "keep_aggregates": {"action": "store_true", "default": None, "help": "keep the World, the EU, ..."},
        "encoding": {"help": "default: UTF-8"},
        "sep": {"help": "the separator, where it is unusual"},
        "decimal": {"choices": [".", ","], "metavar": "MARK", "help": "'.' or ',', where that is ambiguous"},
        "date_format": {"metavar": "FORMAT", "help": "such as %%d/%%m/%%Y"},
        "header_row": {"type": int, "metavar": "N"},
        "sheet": {"type": _number_or_text, "help": "by name, or counted from 1"},
        "member": {"help": "the file to read in a zip"},
    }
    for name, settings in options.items():
        group.add_argument(f"--{name.replace('_', '-')}", **settings)
    parser.set_defaults(reading=list(options))


def _number_or_text(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} needs an = between a name and a value")
    return name, value
