"""What the second engine found."""

import html
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

ENGINE_NAMES = {"r": "R", "python": "Python"}


class Check(NamedTuple):
    quantity: str
    difference: float  # the largest, on the scale that `tolerance` has
    tolerance: float
    detail: str = ""  # where they differ most, if they do

    @property
    def ok(self) -> bool:
        return bool(self.difference <= self.tolerance)


@dataclass(frozen=True, repr=False)
class Verification:
    """`ok` is true only if the other engine ran and agreed on everything."""

    checker: str  # the engine that checked: "r" or "python"
    checks: tuple[Check, ...] = ()
    reason: str = ""  # why nothing was checked

    @property
    def ok(self) -> bool:
        return bool(self.checks) and all(check.ok for check in self.checks)

    @property
    def status(self) -> str:
        """'verified', 'failed' or 'not verified'."""
        return "verified" if self.ok else "failed" if self.checks else "not verified"

    @property
    def table(self) -> pd.DataFrame:
        """What was compared, and how far apart the engines were."""
        rows = [(*check[:3], check.ok, check.detail) for check in self.checks]
        return pd.DataFrame(rows, columns=["quantity", "difference", "tolerance", "ok", "detail"])

    def as_data(self) -> dict[str, Any]:
        return {"ok": self.ok, "status": self.status, "reason": self.reason, "checks": self.table}

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        engine = f"the {ENGINE_NAMES[self.checker]} engine"
        if not self.checks:
            return f"not verified: {self.reason}"
        if self.ok:
            return f"verified by {engine} ({len(self.checks)} checks)"
        failures = "; ".join(f"{check.quantity} ({check.detail})" for check in self.checks if not check.ok)
        return f"FAILED: {engine} disagrees on {failures}"

    def __repr__(self) -> str:
        shown = self.table.drop(columns="detail").to_string(index=False, float_format="{:.2g}".format)
        return f"{self}\n{shown}" if self.checks else str(self)

    def _repr_html_(self) -> str:
        shown = self.table.to_html(index=False, float_format="{:.2g}".format) if self.checks else ""
        return f"<p>{html.escape(str(self))}</p>{shown}"


@dataclass(frozen=True)
class Provenance:
    """What computed a result."""

    engine: str  # "r", "python" or "bayes"
    implementation: str  # such as "fixest"
    versions: dict[str, str]  # of both engines, where both ran

    def __str__(self) -> str:
        listed = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return f"{self.implementation} ({listed})"
