"""Calls in two steps: preparing checks the arguments, and what it returns does the work."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Prepared = Callable[[], Result]


def in_two_steps(preparer: Callable[Arguments, Prepared[Result]]) -> Callable[Arguments, Result]:
    """Make a public function that prepares and then works. `prepare` takes the first step alone."""

    @functools.wraps(preparer)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return preparer(*arguments, **options)()

    return call


def prepare(function: Callable[..., Result], *arguments: Any, **options: Any) -> Prepared[Result]:
    """Check a call of an `in_two_steps` function, and compute nothing until the answer is called."""
    return inspect.unwrap(function)(*arguments, **options)
