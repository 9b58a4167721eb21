"""What has changed in the saved records since files were first written. A new field with a default needs no entry."""

from collections.abc import Callable
from typing import Any

# A record's name in earlier files, and its name now.
MOVED: dict[str, str] = {
    "results.estimates.Derived": "results.derived.Derived",
    "estimators.mixed.laplace_error.LaplaceError": "estimators.mixed.inference.LaplaceError",
}


def _with_family(fields: dict[str, Any]) -> dict[str, Any]:
    """A linear fit of 0.1.0 has no family and no link."""
    family, link = ("poisson", "log") if fields["estimator"] == "fepois" else ("gaussian", "identity")
    return {"family": family, "link": link} | fields


def _without_laplace_check(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != "is_laplace_checked"}


# By a record's name now: from the fields of any release to today's, where one was renamed, dropped or required.
UPGRADES: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "estimators.linear.fit.LinearFit": _with_family,
    "estimators.mixed.inference.Inference": _without_laplace_check,
}
