"""Prior distributions, as text and as log densities."""

import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from panelproof.errors import OptionError

ARGUMENTS = {
    "normal": ("location", "scale"),
    "student_t": ("df", "location", "scale"),
    "cauchy": ("location", "scale"),
    "half_normal": ("scale",),
    "half_student_t": ("df", "scale"),
    "half_cauchy": ("scale",),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "inverse_gamma": ("shape", "scale"),
    "lkj": ("shape",),
}
FOR_COEFFICIENTS = ("normal", "student_t", "cauchy")
FOR_SCALES = ("half_normal", "half_student_t", "half_cauchy", "exponential", "gamma", "inverse_gamma")
FOR_CORRELATIONS = ("lkj",)


class Prior(NamedTuple):
    kind: str
    location: float = 0.0
    scale: float = 1.0
    shape: float = 1.0  # or the degrees of freedom

    def __str__(self) -> str:
        values = self._asdict() | {"df": self.shape, "rate": 1 / self.scale}
        return f"{self.kind}({', '.join(format(values[name], '.4g') for name in ARGUMENTS[self.kind])})"

    def moved(self, shift: float, factor: float) -> "Prior":
        """The prior of shift + factor * the parameter."""
        return self._replace(location=shift + factor * self.location, scale=factor * self.scale)

    def log_kernel(self, x: Any) -> tuple[Any, Any]:
        """The log density of (parameter - location) / scale, up to a constant, and its derivative."""
        if self.kind in ("normal", "half_normal"):
            return -0.5 * x * x, -x
        if self.kind in ("exponential", "gamma"):
            return (self.shape - 1) * np.log(x) - x, (self.shape - 1) / x - 1
        if self.kind == "inverse_gamma":
            return -(self.shape + 1) * np.log(x) - 1 / x, (1 / x - self.shape - 1) / x
        df = self.shape
        return -0.5 * (df + 1) * np.log1p(x * x / df), -(df + 1) * x / (df + x * x)

    def on_log_scale(self, logarithm: float) -> tuple[float, float]:
        """The log density of a positive parameter's logarithm, and its derivative."""
        x = math.exp(logarithm) / self.scale
        value, derivative = self.log_kernel(x)
        return value + logarithm, derivative * x + 1


class Priors(NamedTuple):
    coef: tuple[Prior, ...]
    sds: tuple[tuple[Prior, ...], ...]  # for each block and column
    correlations: tuple[Prior, ...]  # for each block
    dispersion: Prior | None


def parse_prior(name: str, text: object, kinds: Collection[str]) -> Prior:
    """A prior written as "normal(0, 1)". `name` is the parameter, for messages."""
    forms = {kind: f"{kind}({', '.join(ARGUMENTS[kind])})" for kind in kinds}
    by_spelling = {kind.replace("_", ""): kind for kind in kinds}
    found = re.fullmatch(r"(\w+)\((.*)\)", "".join(text.split())) if isinstance(text, str) else None
    kind = found and by_spelling.get(found[1].lower().replace("_", ""))
    if not found or not kind:
        raise OptionError(
            f"The prior of {name!r} is {text!r}. Write it as text, in one of these forms: "
            f"{', '.join(forms.values())}."
        )
    try:
        values = dict(zip(ARGUMENTS[kind], map(float, found[2].split(",")), strict=True))
    except ValueError:
        raise OptionError(
            f"The prior of {name!r} is {text!r}. Write {forms[kind]}, with a number for each."
        ) from None
    for argument, value in values.items():
        if not math.isfinite(value) or (argument != "location" and value <= 0):
            need = "finite" if argument == "location" else "positive and finite"
            raise OptionError(f"The prior of {name!r} is {text!r}. Its {argument} must be {need}.")
    return Prior(
        kind,
        values.get("location", 0.0),
        1 / values["rate"] if "rate" in values else values.get("scale", 1.0),
        values.get("df", values.get("shape", 1.0)),
    )
