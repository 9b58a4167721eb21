"""What pandas 2.2 does differently from pandas 3."""

from typing import Any

import numpy as np
import pandas as pd

_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
BEFORE_3 = _VERSION < (3, 0)


def text_dtype(storage: str, missing: Any) -> Any:
    if _VERSION >= (2, 3):
        return pd.StringDtype(storage, missing)
    return pd.StringDtype(storage if missing is pd.NA else "pyarrow_numpy")


# What pandas 3 calls "str". Before it, that name turns a missing cell into the text "nan".
TEXT = text_dtype("pyarrow", np.nan)


def apart(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame that shares no edit with this one. From pandas 3, which copies on writing, it costs nothing."""
    return frame.copy(deep=BEFORE_3)


def with_usual_text(frame: pd.DataFrame) -> pd.DataFrame:
    """For a user, whose pandas may expect text as objects."""
    if not BEFORE_3:
        return frame
    return frame.astype({name: object for name, dtype in frame.dtypes.items() if dtype == TEXT})
