"""`forecast`."""

from argparse import Namespace
from pathlib import Path

import panelproof as pp
from panelproof.cli.files import read_file
from panelproof.cli.main import Reply
from panelproof.errors import OptionError
from panelproof.report.csv_files import write_frame
from panelproof.saving import replacing


def forecast(arguments: Namespace) -> Reply:
    for option, endings in (("out", (".csv", ".parquet")), ("plot", (".png", ".pdf", ".svg"))):
        path = vars(arguments)[option] and Path(vars(arguments)[option])
        if path and (path.exists() or path.suffix.lower() not in endings):
            raise OptionError(
                f"--{option} takes a new file that ends in {' or '.join(endings)}, which {path} is not."
            )
    found = pp.forecast(
        read_file(arguments),
        arguments.target,
        arguments.feature,
        arguments.horizon,
        arguments.model,
        arguments.level,
        known=arguments.known,
    )
    figure = arguments.plot and found.plot(arguments.show)
    if arguments.out:
        write_frame(found.predictions, arguments.out)
    if figure:
        with replacing(arguments.plot) as scratch:
            figure.savefig(scratch, format=Path(arguments.plot).suffix[1:].lower())
    return Reply(repr(found), {**found.about, "settings": found.settings, "predictions": found.predictions})
