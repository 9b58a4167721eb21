"""What a result hands to the writer of R scripts."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd


class Script(NamedTuple):
    """The makings of one R script and its CSV file."""

    template: Path  # it may extend base.R.jinja or, for a fit with a `Model`, sample.R.jinja
    facts: dict[str, Any]  # the template's variables
    data: pd.DataFrame  # with plain R names; its numeric columns are read as numbers, and the others as text
    helpers: tuple[str, ...] = ()  # files in r/replication, whose functions are copied in where called
