"""A test of one term by other means than its standard error, which a table shows in brackets."""

from dataclasses import dataclass

from panelproof.results.described import Described
from panelproof.results.estimates import Estimates
from panelproof.results.summary import Summarised
from panelproof.results.verification import Provenance, Verification


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SecondTest(Summarised, Described):
    term: str
    estimate: float
    null: float
    p_value: float
    verification: Verification
    provenance: Provenance

    @property
    def resolution(self) -> float:
        """The smallest p-value above zero that it can give."""
        raise NotImplementedError

    def table_note(self) -> str:
        raise NotImplementedError

    def is_of(self, estimates: Estimates) -> bool:
        """Whether it tests that result."""
        raise NotImplementedError
