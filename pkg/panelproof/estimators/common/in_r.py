"""What GEE, mixed models and the lasso share on their way to R and back."""

from collections.abc import Sequence
from typing import Any

from panelproof.engines.r.models import column_keys, read_sample, read_versions
from panelproof.estimators.common.records import Design
from panelproof.formula.model import INTERCEPT, BoundModel, ColumnKey


def read_design(model: BoundModel, reply: dict[str, Any]) -> Design:
    return Design(
        *read_sample(model, reply["sample"]),
        keys=column_keys(reply["columns"]),
        collinear=column_keys(reply["collinear"]),
        versions=read_versions(reply["versions"]),
    )


def names_in_r(keys: Sequence[ColumnKey]) -> list[str]:
    return [
        ":".join(f"v{v + 1:04d}_" + ("" if level is None else f"l{level + 1}_") for v, level in key)
        or INTERCEPT
        for key in keys
    ]


def scalars(reply: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: reply[name].item() for name in names.split()}
