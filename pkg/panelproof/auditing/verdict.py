"""The result of an audit, and its reasons in words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from panelproof.auditing.claims import QUANTITIES, Claim, Numbers, Step
from panelproof.errors import counted
from panelproof.results.fit import Fit
from panelproof.results.summary import Summarised, Summary, lay_out
from panelproof.results.verification import ENGINE_NAMES

_NOUNS = ("estimate", "standard error", "p-value")
_VERDICTS = {
    "match": "the numbers match",
    "explained": "the numbers hold",
    "differs": "the numbers DO NOT hold",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Summarised):
    """Whether numbers from elsewhere hold.

    Attributes:
        source: Where the numbers came from.
        status: "match" if they are the refit's, "explained" if a named convention reproduces them, or "differs".
        explanation: The verdict and its reasons, as a paragraph.
        convention: The convention that reproduces them, if they are "explained".
        table: For each term, the `claimed_` numbers, the `refit_` ones under panelproof's defaults, the
            `reproduced_` ones under the source's convention, and whether the claim `holds`.
        steps: The largest gaps that remain as each of the source's conventions is adopted in turn: estimates'
            in standard errors, standard errors' as a share, and p-values' as they are.
        fit: The refit, or None if the model has no estimate.
    """

    source: str
    status: str
    explanation: str
    convention: str | None
    table: pd.DataFrame
    steps: pd.DataFrame
    fit: Fit | None

    @property
    def ok(self) -> bool:
        """True only if the numbers match, or a named convention reproduces them."""
        return self.status != "differs"

    @property
    def reasons(self) -> tuple[str, ...]:
        """What accounts for the gap, such as "how K is counted" or "t against z"."""
        return tuple(self.steps["reason"][1:]) if self.status == "explained" else ()

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Summary:
        steps = self.steps.set_index("reason").drop(columns="detail")
        facts = (
            {"Refitted by": str(self.fit.provenance), "Refit": str(self.fit.verification)} if self.fit else {}
        )
        return lay_out(f"Audit of {self.source}: {_VERDICTS[self.status]}", steps, facts, [self.explanation])


def conclude(
    claim: Claim,
    fit: Fit,
    steps: Sequence[Step],
    convention: str,
    *,
    notes: Sequence[str] = (),
    faults: Sequence[str] = (),
) -> Audit:
    """`steps` lead from the refit to the source's convention. Any of `faults` fails the audit."""
    steps = steps[:1] if claim.holds(steps[0].numbers) else _telling(steps)
    first, last = steps[0].numbers, steps[-1].numbers
    if fit.verification.status == "failed":
        faults = [*faults, f"The refit cannot be trusted. Its verification {fit.verification}."]
    refit = f"the refit in {ENGINE_NAMES[fit.engine]}"
    changes = " ".join(f"{step.reason[0].upper()}{step.reason[1:]}: {step.detail}." for step in steps[1:])
    holds = not faults and claim.holds(last)
    if holds and len(steps) == 1:
        status = "match"
        text = [f"The {counted(len(claim.terms), 'estimate')} and their {_checked(claim)} match {refit}."]
    elif holds:
        status = "explained"
        text = [
            f"The numbers differ from {refit}, and the convention of {convention} accounts for the whole gap.",
            _largest_gaps(claim, first),
            changes,
            "With that, every number is reproduced.",
        ]
    else:
        status = "differs"
        tried = f", even under the convention of {convention}" if len(steps) > 1 else ""
        text = [f"The numbers do not hold against {refit}{tried}.", *faults, _largest_gaps(claim, last)]
        if claim.misses(last)[0].any() and not faults:
            text.append(
                "No covariance convention moves an estimate: check the data, the sample and the model."
            )
    gaps = [np.fmax.reduce(claim.gaps(step.numbers), axis=1) for step in steps]
    columns = {"claimed": claim.values, "refit": first.values, "reproduced": last.values}
    table = {
        f"{who}_{name}": values[at] for at, name in enumerate(QUANTITIES) for who, values in columns.items()
    }
    return Audit(
        source=claim.source,
        status=status,
        explanation=" ".join(filter(None, [*text, *notes])),
        convention=convention if status == "explained" else None,
        table=pd.DataFrame(
            table | {"holds": ~claim.misses(last).any(axis=0)}, pd.Index(claim.terms, name="term")
        ),
        steps=_steps_frame(
            [(*step[:2], step.numbers.nobs, *gap) for step, gap in zip(steps, gaps, strict=True)]
        ),
        fit=fit,
    )


def without_estimate(source: str, cause: str) -> Audit:
    return Audit(
        source=source,
        status="differs",
        explanation=f"The numbers do not hold, because the refit finds no estimate. {cause}",
        convention=None,
        table=pd.DataFrame(),
        steps=_steps_frame([]),
        fit=None,
    )


def _steps_frame(rows: Sequence[tuple]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["reason", "detail", "nobs", *(f"{name}_gap" for name in QUANTITIES)])


def _telling(steps: Sequence[Step]) -> list[Step]:
    """The steps that change some number."""
    kept = [steps[0]]
    for step in steps[1:]:
        before, after = kept[-1].numbers, step.numbers
        same = np.allclose(before.values[:2], after.values[:2], rtol=1e-9, atol=0, equal_nan=True)
        if not (same and np.all(before.df == after.df) and before.nobs == after.nobs):
            kept.append(step)
    return kept


def _checked(claim: Claim) -> str:
    return "standard errors" + ("" if np.isnan(claim.values[2]).all() else " and p-values")


def _largest_gaps(claim: Claim, numbers: Numbers) -> str:
    found = []
    if claim.nobs not in (None, numbers.nobs):
        found.append(f"the sample has {claim.nobs:,} rows against {numbers.nobs:,}")
    for at, (missed, gaps) in enumerate(zip(claim.misses(numbers), claim.gaps(numbers), strict=True)):
        if missed.any():
            worst = int(np.argmax(np.where(missed, np.nan_to_num(gaps, nan=np.inf), -1)))
            others = f" (and {missed.sum() - 1:,} more)" if missed.sum() > 1 else ""
            found.append(
                f"the {_NOUNS[at]} of {claim.terms[worst]} is {claim.values[at, worst]:.7g} "
                f"against {numbers.values[at, worst]:.7g}{others}"
            )
    return f"As claimed, {'; '.join(found)}." if found else ""
