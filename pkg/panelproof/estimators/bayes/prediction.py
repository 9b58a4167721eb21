"""Draws in a prediction: their average, intervals and simulated outcomes."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.data.frames import column
from panelproof.errors import LimitError, OptionError, check_choice
from panelproof.estimators.bayes.in_python import predictive
from panelproof.estimators.bayes.in_python.history import learn_effects
from panelproof.estimators.bayes.in_python.problem import Draws, Problem
from panelproof.estimators.common.prediction import Request, Rows, as_frame, read_request, spelt_groups
from panelproof.progress import progress_bar
from panelproof.results.families import family_named

if TYPE_CHECKING:
    from panelproof.estimators.bayes.fit import Posterior

MAX_SIMULATED_VALUES = 25 * 10**7


def request_for(new: Any, history: Any, effects: str) -> Request:
    return Request(new, history, check_choice("effects", effects, ("mean", "population")) == "population")


def _problem(post: "Posterior", rows: Rows, with_outcome: bool = False) -> Problem:
    return post.layout.arrays(rows.sample, [rows.groups[by] for by in post.layout.groupings], with_outcome)


def _learn(
    post: "Posterior", past: Rows | None, draws: Draws, generator: Callable[[], np.random.Generator]
) -> Draws:
    """The draws, with effects for the history's groups."""
    if past is None:
        return draws
    with progress_bar("Reading histories", past.sample.n, "row") as bar, np.errstate(over="ignore"):
        return learn_effects(_problem(post, past, with_outcome=True), draws, generator, bar.update)


def _with_trials(post: "Posterior", rows: Rows, new: Any, trials: Any) -> Problem:
    problem = _problem(post, rows, with_outcome=new is None)
    if trials is None:
        if new is not None and post.model.failures is not None:
            raise OptionError(
                "The outcome is a count out of some trials. Give trials=, a column or a number."
            )
        return problem
    if not family_named(post.family).has_trials:
        raise OptionError("trials= belongs to the binomial family.")
    frame = post.model.source.frame[post.used] if new is None else as_frame(new)
    given = column(frame, trials) if isinstance(trials, str) else trials
    counts = pd.to_numeric(pd.Series(np.ravel(given)), errors="coerce").to_numpy(float, na_value=np.nan)
    if len(counts) in (1, len(frame)):
        counts = np.broadcast_to(counts, len(frame))[rows.usable]
        if ((counts >= 0) & (counts < 2**53) & (counts == np.rint(counts))).all():
            return replace(problem, trials=counts)
    raise OptionError("trials= takes a whole number from zero up, or a column with one for each row.")


def over_draws(post: "Posterior", rows: Rows, past: Rows | None, scale: str) -> np.ndarray:
    # Each new group gets the same random numbers, so that it depends on no other.
    draws = _learn(post, past, post.run.draws, lambda: post.generator(None))
    average = predictive.mean_linear if scale == "link" else predictive.mean_response
    return average(_problem(post, rows), draws)


def interval(
    post: "Posterior", request: Request, level: float, of: str, trials: Any, seed: int | None
) -> pd.DataFrame:
    of_outcome = check_choice("of", of, ("outcome", "mean")) == "outcome"
    rows, past = read_request(post, request)
    draws = _learn(post, past, post.run.draws, lambda: post.generator(seed))
    problem = _with_trials(post, rows, request.new, trials) if of_outcome else _problem(post, rows)
    means = predictive.mean_response(problem, draws) * (problem.trials if of_outcome else 1)
    limits = predictive.quantiles(
        problem, draws, [(1 - level) / 2, (1 + level) / 2], of_outcome, post.generator(seed)
    )
    return pd.DataFrame(
        rows.spread(np.column_stack([means, *limits])), rows.index, ["predicted", "low", "high"]
    )


def simulate(post: "Posterior", request: Request, reps: int, trials: Any, seed: int | None) -> pd.DataFrame:
    rng, chosen = post.generator(seed), post.evenly_spaced(reps)
    rows, past = read_request(post, request)
    if len(chosen) * len(rows.index) > MAX_SIMULATED_VALUES:
        raise LimitError(f"Rows times reps is over the limit of {MAX_SIMULATED_VALUES:,}. Lower reps=.")
    draws = _learn(post, past, post.run.draws.take(chosen), lambda: rng)
    problem = _with_trials(post, rows, request.new, trials)
    if request.new is not None:
        frame = as_frame(request.new)
        strangers = [
            _number_strangers(spelt_groups(post.model, by, frame)[rows.usable], rows.groups[by])
            for by in post.layout.groupings
        ]
        problem, draws = predictive.with_new_groups(problem, draws, strangers, rng)
    values = rows.spread(predictive.outcomes(problem, draws, rng).T)
    return pd.DataFrame(values, index=rows.index, columns=pd.Index(chosen, name="draw"))


def _number_strangers(labels: pd.Index, codes: np.ndarray) -> np.ndarray:
    """A row without a label is a group of its own."""
    numbers = pd.factorize(labels.where(codes < 0), sort=True)[0]
    alone = (numbers < 0) & (codes < 0)
    numbers[alone] = numbers.max(initial=-1) + 1 + np.arange(alone.sum())
    return numbers
