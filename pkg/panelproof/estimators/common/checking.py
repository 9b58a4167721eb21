"""Running one engine for the answer and the other for the check."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from panelproof.engines.r import client
from panelproof.engines.r.platforms import WITHOUT_R
from panelproof.engines.threads import one_blas_thread
from panelproof.errors import (
    DisagreementWarning,
    PanelproofError,
    VerificationWarning,
    check_choice,
    check_flag,
    warn,
)
from panelproof.results.verification import ENGINE_NAMES, Check, Verification

Answer = TypeVar("Answer")


class Checked(NamedTuple, Generic[Answer]):
    answer: Answer
    other: Answer | None  # the second engine's, if it gave one
    verification: Verification


def check_engine(engine: str, verify: bool) -> str:
    check_flag("verify", verify)
    return check_choice("engine", engine, ENGINE_NAMES)


class Once(Generic[Answer]):
    """A call that may be started early, and keeps its answer or its error until asked."""

    def __init__(self, call: Callable[[], Answer]) -> None:
        self._call = call
        self._answers: list[Answer] = []
        self._error: Exception | None = None

    def run(self) -> None:
        if not self._answers and self._error is None:
            try:
                self._answers.append(self._call())
            except Exception as error:
                self._error = error

    def answer_if_any(self) -> Answer | None:
        self.run()
        return self._answers[0] if self._answers else None

    def error_if_any(self) -> Exception | None:
        self.run()
        return self._error

    def result(self) -> Answer:
        self.run()
        if self._error is not None:
            raise self._error
        return self._answers[0]


@one_blas_thread()
def run_checked(
    engine: str,
    verify: bool,
    *,
    in_r: Callable[[], Answer],
    in_python: Callable[[], Answer],
    compare: Callable[[Answer, Answer], Sequence[Check]],
) -> Checked[Answer]:
    """`compare` gets R's answer and then Python's. Python works while R does, each on its own core."""
    checker = "python" if engine == "r" else "r"
    if not verify:
        answer = in_r() if engine == "r" else in_python()
        return Checked(answer, None, Verification(checker, reason="verify=False"))
    runs = {"r": Once(in_r), "python": Once(in_python)}
    if engine == "r":
        with client.while_waiting(runs["python"].run):
            runs["r"].run()
    answer = runs[engine].result()
    try:
        other = runs[checker].result()
    except Warning:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, PanelproofError) else repr(error)
        cause = cause.replace(WITHOUT_R, "Pass verify=False to skip the check.")
        verification = Verification(
            checker, reason=f"the {ENGINE_NAMES[checker]} engine could not check it. {cause}"
        )
        warn(f"The result is {verification}", VerificationWarning)
        return Checked(answer, None, verification)
    verification = Verification(checker, tuple(compare(runs["r"].result(), runs["python"].result())))
    if not verification.ok:
        warn(f"Verification {verification}. Do not rely on this result.", DisagreementWarning)
    return Checked(answer, other, verification)
