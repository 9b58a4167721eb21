"""A whole estimator in one file, which passes the contract with no other edit. See docs/architecture.md."""

import shutil

import numpy as np
import pytest

from contract.test_contract import Contract, Example
from panelproof.engines.python.expressions import Evaluator
from panelproof.engines.r import client
from panelproof.estimators.common.checking import check_engine, run_checked
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.spec import parse_formula
from panelproof.preparing import in_two_steps
from panelproof.registry import ESTIMATORS, Estimator
from panelproof.results.estimates import Estimates, estimate_fields
from panelproof.results.verification import Check, Provenance

R_FUNCTION = "toy_moments <- function(columns) list(colMeans(columns), cov(columns))"
ENTRY = Estimator("toy", __name__, diagnostics=("wald",))


@in_two_steps
def toy(formula: str, data, *, scale: float = 1, engine: str = "r", verify: bool = True):
    """The mean of each variable of the formula, times `scale`."""
    engine, spec = check_engine(engine, verify), parse_formula(formula)
    check_parts(spec, ENTRY.name, ENTRY.parts)
    model = bind(spec, data)

    def work():
        columns = scale * np.column_stack([Evaluator(model).values(at) for at in range(len(model.variables))])
        rows, names = len(columns), [variable.label for variable in model.variables]
        (means, spread), _, verification = run_checked(
            engine,
            verify,
            in_r=lambda: client.call("toy_moments", {"columns": columns}),
            in_python=lambda: (columns.mean(axis=0), np.cov(columns.T)),
            compare=lambda r, python: [
                Check(name, np.abs(first - second).max() / np.abs(first).max(), 1e-10)
                for name, first, second in zip(("means", "covariance"), r, python, strict=True)
            ],
        )
        return Estimates(
            **estimate_fields(names, means, spread / rows, rows - 1),
            estimator=ENTRY.name,
            title="Means",
            covariance="those of independent rows",
            verification=verification,
            provenance=Provenance(engine, "base R", {}),
        )

    return work


class TestToy(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def example(cls, tmp_path_factory):
        """A real estimator has its entry in registry.py, its R function in r/, and its example in examples/."""
        code = shutil.copytree(client.R_CODE, tmp_path_factory.mktemp("toy") / "r")
        (code / "toy.R").write_text(R_FUNCTION + "\n")
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(ESTIMATORS, ENTRY.name, ENTRY)
            patch.setattr(client, "R_CODE", code)
            client.stop()
            yield Example(ENTRY.name, {"FORMULA": "y ~ x", "OPTIONS": {"scale": 2.5}})
        client.stop()
