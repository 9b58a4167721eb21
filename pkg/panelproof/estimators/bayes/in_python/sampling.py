"""From a problem and its priors to draws: the approximation, the chains, and their progress."""

import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from panelproof.estimators.bayes.in_python.density import Density
from panelproof.estimators.bayes.in_python.folding import Folded, Target
from panelproof.estimators.bayes.in_python.modes import find_modes, worth_sampling
from panelproof.estimators.bayes.in_python.priors import Priors
from panelproof.estimators.bayes.in_python.problem import Draws, join_draws
from panelproof.estimators.bayes.in_python.scaling import Scaling
from panelproof.progress import progress_bar
from panelproof.thread_pools import one_thread

# A process takes seconds to import PyMC, so shorter work stays in this one.
_SECONDS_WORTH_PROCESSES = 15.0
_SECONDS_A_STEP_IN_PYMC = 1.5e-4


class Settings(NamedTuple):
    draws: int
    tune: int
    chains: int
    target_accept: float
    seed: int


class Run(NamedTuple):
    draws: Draws
    statistics: dict[str, np.ndarray]  # chains x draws, under ArviZ's names
    integrated: bool  # whether the random effects were drawn exactly, after the sampler
    peaks: Draws | None = None  # the parameters at each mode, if there are several
    shares: tuple[float, ...] = (1.0,)  # each mode's share of the posterior


class Chain(NamedTuple):
    draws: Draws
    statistics: dict[str, np.ndarray]
    shares: np.ndarray  # of each mode that was sampled


def sample(scaling: Scaling, priors: Priors, settings: Settings, n_jobs: int) -> Run:
    """`priors` are in standard units, and the draws in the user's. They do not depend on `n_jobs`."""
    seeds = np.random.SeedSequence(settings.seed).spawn(settings.chains)
    with progress_bar("Sampling", settings.chains * (settings.tune + settings.draws), "draw") as bar:
        with one_thread(), np.errstate(all="ignore"):
            modes = find_modes(Density(scaling.problem, priors))
            sampled = worth_sampling(modes)
            target = Folded(sampled) if len(sampled) > 1 else modes[0].target
            seconds = _expected_seconds(target, settings)
        workers = min(joblib.effective_n_jobs(n_jobs), settings.chains)
        if workers > 1 and seconds > _SECONDS_WORTH_PROCESSES:
            chains = _in_processes(target, settings, seeds, workers, bar)
        else:
            chains = [_chain(target, settings, seed, bar.update) for seed in seeds]
    statistics = {name: np.array([c.statistics[name] for c in chains]) for name in chains[0].statistics}
    shares = np.pad(np.mean([chain.shares for chain in chains], axis=0), (0, len(modes) - len(sampled)))
    draws = join_draws([scaling.restore(chains.pop(0).draws) for _ in seeds])
    peaks = scaling.restore(join_draws([mode.peak() for mode in modes])) if len(modes) > 1 else None
    return Run(draws, statistics, target.density.integrated, peaks, tuple(shares.tolist()))


def _expected_seconds(target: Target, settings: Settings) -> float:
    point = np.zeros(target.n_head + target.density.n_noise)
    start = time.process_time()
    for _ in range(5):
        target(point)
    a_step = (time.process_time() - start) / 5 + _SECONDS_A_STEP_IN_PYMC
    return a_step * 4 * len(point) ** 0.25 * settings.chains * (settings.tune + settings.draws)


def _chain(
    target: Target, settings: Settings, seed: np.random.SeedSequence, advance: Callable[[], object]
) -> Chain:
    from panelproof.estimators.bayes.in_python.nuts import run_chain

    rng, density, k = np.random.default_rng(seed), target.density, target.n_head
    # One thread adds in one order, so the draws are the same on any number of cores.
    with one_thread(), np.errstate(all="ignore"):
        points, statistics = run_chain(
            target, settings.draws, settings.tune, settings.target_accept, rng, advance
        )
        noises = (
            rng.standard_normal((len(points), density.latent.size)) if density.integrated else points[:, k:]
        )
        if isinstance(target, Folded):
            draws, shares = target.unfold(points, noises, rng)
            return Chain(draws, statistics, shares)
        return Chain(target.to_draws(points[:, :k], noises), statistics, np.ones(1))


def _counted_chain(target: Target, settings: Settings, seed: np.random.SeedSequence, tally: Path) -> Chain:
    with tally.open("ab", buffering=0) as file:
        return _chain(target, settings, seed, lambda: file.write(b"."))


def _in_processes(
    target: Target, settings: Settings, seeds: list[np.random.SeedSequence], workers: int, bar: Any
) -> list[Chain]:
    """joblib's processes neither fork nor import the user's script, so it needs no __main__ guard."""
    finished = threading.Event()
    with tempfile.TemporaryDirectory(prefix="panelproof-", ignore_cleanup_errors=True) as folder:
        tally = Path(folder, "tally")  # a byte for each draw
        tally.touch()

        def watch() -> None:
            while not finished.wait(0.2):
                bar.update(tally.stat().st_size - bar.n)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            tasks = (joblib.delayed(_counted_chain)(target, settings, seed, tally) for seed in seeds)
            return joblib.Parallel(workers, max_nbytes=None)(tasks)
        finally:
            finished.set()
            watcher.join()
