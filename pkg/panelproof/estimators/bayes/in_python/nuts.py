"""One chain of PyMC's No-U-Turn sampler.

The log density is one PyTensor operation that brings its own gradient, so there is nothing to compile.
The chain is stepped here because `pymc.sample` answers Ctrl-C by returning the draws it has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.vm import VMLinker

from panelproof.errors import EstimationError
from panelproof.estimators.bayes.in_python.folding import Target

_INTERPRETED = Mode(linker=VMLinker(use_cloop=False, c_thunks=False), optimizer="fast_compile")
# ArviZ's name for each of PyMC's statistics.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "model_logp",
    "tree_depth": "depth",
    "n_steps": "tree_size",
    "acceptance_rate": "mean_tree_accept",
    "step_size": "step_size_bar",
    "reached_max_treedepth": "reached_max_treedepth",
}


class LogDensity(Op):
    def __init__(self, target: Target) -> None:
        self.target = target

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [pt.dscalar(), inputs[0].type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        value, outputs[1][0] = self.target(inputs[0])
        outputs[0][0] = np.asarray(value)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        """The name of `pullback` in PyTensor 2."""
        return self.pullback(inputs, outputs, output_grads)


def run_chain(
    target: Target,
    draws: int,
    tune: int,
    target_accept: float,
    rng: np.random.Generator,
    advance: Callable[[], object],
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The points after tuning, and the sampler's statistics at each."""
    point = {"point": _start(target, rng)}
    size = len(point["point"])
    # The coordinates are nearly standard already, so tuning refines their scales and never forgets them.
    potential = pm.step_methods.hmc.quadpotential.QuadPotentialDiagAdapt(
        size, np.zeros(size), np.ones(size), 50, adaptation_window=tune + 1, early_update=True, rng=rng
    )
    with pm.Model(model=None) as model:
        pm.Potential("posterior", LogDensity(target).make_node(pm.Flat("point", shape=size)).outputs[0])
    sampler = pm.NUTS(
        model=model,
        potential=potential,
        target_accept=target_accept,
        step_scale=1.0,
        initial_point=point,
        rng=rng,
        compile_kwargs={"mode": _INTERPRETED, "trust_input": True},
    )
    points, records = np.empty((draws, size)), []
    for position in range(-tune, draws):
        if position == 0:
            sampler.stop_tuning()
        point, (statistics,) = sampler.step(point)
        if position >= 0:
            points[position] = point["point"]
            records.append([statistics[name] for name in _STATISTICS.values()])
        advance()
    return points, dict(zip(_STATISTICS, map(np.array, zip(*records, strict=True)), strict=True))


def _start(target: Target, rng: np.random.Generator) -> np.ndarray:
    """Further out than a typical draw, so that R-hat can tell chains that have not met."""
    point = np.concatenate([rng.uniform(-3, 3, target.n_head), rng.normal(size=target.density.n_noise)])
    floor = target(np.zeros_like(point))[0] - 10 * len(point) - 50
    for _ in range(30):
        if target(point)[0] > floor:
            return point
        point /= 2
    raise EstimationError(
        "The posterior density is zero wherever sampling could start. "
        "Check that offsets are on the log scale, and that the priors suit the data's units."
    )
