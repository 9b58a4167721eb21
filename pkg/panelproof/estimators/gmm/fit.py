"""The result of gmm."""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from panelproof.errors import OptionError, UnsupportedError, counted, joined
from panelproof.estimators.common.checking import Checked, run_checked
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.prediction import Params
from panelproof.estimators.gmm import in_r
from panelproof.estimators.gmm.checks import compare_answers
from panelproof.estimators.gmm.in_python import estimation
from panelproof.estimators.gmm.records import MAX_PERIODS, Answer, Request
from panelproof.estimators.gmm.script import script
from panelproof.estimators.linear.specification import SpecificationTest
from panelproof.formula.labels import Labeller
from panelproof.formula.model import INTERCEPT, BoundModel
from panelproof.formula.spellings import other_spellings
from panelproof.progress import showing_time
from panelproof.results.cautions import Caution
from panelproof.results.distributions import f_tail
from panelproof.results.fit import coefficient_fields
from panelproof.results.script import Script
from panelproof.results.verification import Provenance

_CREDITS = {
    "r": "plm, with matrix inverses and difference-in-Hansen by panelproof's R code",
    "python": "the Python engine",
}
_FEWER = "Limit the lags, as in l(y, 2:3), or pass collapse=True."
# From benchmarks/classic_sizes.py. With few units the estimates lean towards those of least squares.
_FEW_UNITS = 100
_UNITS_FOR_EACH_DF = 5
_UNITS_FOR_EACH_SYSTEM_INSTRUMENT = 20
_NO_PREDICTION = "gmm estimates no unit effects, so it cannot predict. For effects, use combine."
_LEVELS = "level equation"


def _ask(model: BoundModel, request: Request, engine: str, verify: bool) -> Checked[Answer]:
    with showing_time("gmm"):
        return run_checked(
            engine,
            verify,
            in_r=partial(in_r.fit, model, request),
            in_python=partial(estimation.fit, model, request),
            compare=partial(compare_answers, model),
        )


def _degrees_of_freedom(n_units: int) -> float:
    return n_units - 1 if n_units >= _FEW_UNITS else max(1, n_units / _UNITS_FOR_EACH_DF)


def fit_gmm(model: BoundModel, request: Request, engine: str, verify: bool) -> "GMMFit":
    answer, other, verification = _ask(model, request, engine, verify)
    design = answer.design
    steps, kind = ("two-step", "Windmeijer") if request.steps == 2 else ("one-step", "CR0")
    fit = GMMFit(
        estimator="gmm",
        title=f"{'System' if request.system else 'Difference'} GMM, {steps}",
        family="gaussian",
        link="identity",
        **coefficient_fields(
            model, design.keys, answer.coef, answer.vcov, _degrees_of_freedom(answer.n_units)
        ),
        covariance=f"{kind}, clustered by {model.source.unit} ({answer.n_units:,})",
        used=design.used,
        dropped=design.dropped,
        collinear=tuple(map(model.column_name, design.collinear)),
        verification=verification,
        provenance=Provenance(
            engine, _CREDITS[engine], design.versions | (other.design.versions if other else {})
        ),
        verify=verify,
        request=request,
        answer=answer,
    )
    fit.give_warnings()
    return fit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GMMFit(RegressionFit):
    """A dynamic panel fit. `nobs` counts the changes in difference GMM, and the levels in system GMM."""

    works: ClassVar[Mapping[str, str]] = {
        "Arellano and Bond 1991": "Arellano M, Bond S (1991). Some tests of specification for panel data: Monte "
        "Carlo evidence and an application to employment equations. The Review of Economic Studies, 58(2), 277-297.",
        "Blundell and Bond 1998": "Blundell R, Bond S (1998). Initial conditions and moment restrictions in "
        "dynamic panel data models. Journal of Econometrics, 87(1), 115-143.",
        "Windmeijer 2005": "Windmeijer F (2005). A finite sample correction for the variance of linear efficient "
        "two-step GMM estimators. Journal of Econometrics, 126(1), 25-51.",
    }

    request: Request
    answer: Answer

    @property
    def n_units(self) -> int:
        return self.answer.n_units

    @property
    def n_instruments(self) -> int:
        """Those that are linearly independent."""
        return self.answer.n_instruments

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        return (self.n_units,)

    @property
    def short_name(self) -> str:
        return "GMM"

    @property
    def effect_dummies(self) -> dict[str, int]:
        time = self.request.time
        return {} if time is None else {self.model.variables[time].label: time}

    @cached_property
    def term_spellings(self) -> dict[str, list[str]]:
        # The formula has no time effects to spell.
        count = sum(not key or key[0][0] != self.request.time for key in self.keys)
        return (
            other_spellings(self.model, list(self.coef.index[:count]), self.keys[:count]) | self.term_groups
        )

    @property
    def parameters(self) -> Params:
        raise UnsupportedError(_NO_PREDICTION)

    def predict(self, new: Any = None, scale: str = "response") -> pd.Series:
        """Refused, since the unit effects are not estimated."""
        raise UnsupportedError(_NO_PREDICTION)

    @property
    def hansen(self) -> SpecificationTest:
        """The test of the overidentifying restrictions. It is withheld if there are none, or too many."""
        df, cautions = self.n_instruments - len(self.coef), tuple(self._instrument_cautions())
        if self.request.steps == 1:
            cautions += (
                Caution(
                    "This is plm's statistic, which rejects too often after one step. Report the summary's."
                ),
            )
        return SpecificationTest(
            title="Hansen's test of the overidentifying restrictions",
            null="every instrument is uncorrelated with the errors",
            statistic=self.answer.hansen if df and not self._has_too_many else np.nan,
            df=df,
            verification=self.verification,
            cautions=cautions,
        )

    @property
    def difference_in_hansen(self) -> pd.DataFrame:
        """A test of each set of instruments that the model can do without, given that the others are valid."""
        names = pd.Index([*self._instrument_names, _LEVELS], name="instruments")
        table = pd.DataFrame(self.answer.subsets, index=names, columns=["statistic", "df"])
        table = table[(table["df"] > 0) & (not self._has_too_many)].astype({"df": int})
        return table.assign(p_value=[f_tail(max(j, 0) / df, df, np.inf) for j, df in table.to_numpy()])

    def ar(self, order: int = 2) -> SpecificationTest:
        """Arellano and Bond's test of the differenced errors. Order 1 should reject, and order 2 should not."""
        if not isinstance(order, numbers.Integral) or not 1 <= order <= MAX_PERIODS:
            raise OptionError(f"order={order!r} must be a whole number from 1 to {MAX_PERIODS}.")
        request, answer, verification = self.request, self.answer, self.verification
        if order not in request.orders:
            request = request._replace(orders=(int(order),))
            answer, _, verification = _ask(self.model, request, self.engine, bool(verification.checks))
        statistic = float(answer.ar[request.orders.index(order)])
        reason = Caution(f"Too few units have changes {counted(order, 'period')} apart for this test.")
        return SpecificationTest(
            title=f"Arellano-Bond test for AR({order})",
            null=f"the differenced errors have no autocorrelation of order {order}",
            statistic=statistic,
            df=None,
            verification=verification,
            cautions=(reason,) if np.isnan(statistic) else (),
        )

    def specification_tests(self) -> pd.DataFrame:
        """Hansen's test, each difference-in-Hansen, AR(1) and AR(2), as one table."""
        return pd.concat([test.tidy().assign(test=name) for name, test in self._tests.items()]).set_index(
            "test"
        )

    @property
    def _tests(self) -> dict[str, SpecificationTest]:
        subsets = {
            f"Difference-in-Hansen, {name}": SpecificationTest(
                title=name, null="", statistic=max(statistic, 0), df=df, verification=self.verification
            )
            for name, statistic, df, _ in self.difference_in_hansen.itertuples()
        }
        hansen = self.hansen
        if not np.isnan(hansen.statistic):
            # Only at the efficient estimates is the statistic chi-squared.
            hansen = replace(hansen, statistic=self.answer.two_step_hansen)
        return {"Hansen": hansen} | subsets | {"AR(1)": self.ar(1), "AR(2)": self.ar(2)}

    @property
    def _has_too_many(self) -> bool:
        return self.answer.is_singular or self.n_instruments >= self.n_units

    @property
    def _instrument_names(self) -> list[str]:
        return [
            f"l({self.model.variables[variable].label}, {first}:{99 if last == MAX_PERIODS else last})"
            for variable, first, last in self.request.instruments
        ]

    @property
    def _instruments_in_words(self) -> str:
        own = [
            self.model.term_name(key)
            for key in self.keys
            if not any(v in (*self.request.instrumented, self.request.time) for v, _ in key)
        ]
        words = " + ".join(self._instrument_names) + (", collapsed" if self.request.collapse else "")
        own = [name for name in dict.fromkeys(own) if name != INTERCEPT]
        return f"{words}, with {joined(own)} taken as exogenous" if own else words

    def table_tests(self) -> dict[str, str]:
        rows = {
            f"{name} (p)": "" if np.isnan(test.p_value) else f"{test.p_value:.3f}"
            for name, test in self._tests.items()
        }
        return {"Instruments": f"{self.n_instruments:,}"} | rows

    def table_notes(self) -> dict[str, str]:
        return super().table_notes() | {"Instruments": self._instruments_in_words}

    def as_data(self) -> dict[str, Any]:
        tests = {"instruments": self.n_instruments, "specification_tests": self.specification_tests()}
        return super().as_data() | tests

    def _instrument_cautions(self) -> Iterator[Caution]:
        if self.n_instruments >= self.n_units:
            yield Caution(
                f"There are {self.n_instruments:,} instruments for {self.n_units:,} units. So many bias the "
                f"estimates and leave Hansen's test no power, so it is withheld. {_FEWER}",
                is_warned=True,
            )
        elif self.answer.is_singular:
            yield Caution(
                "Some periods have too few units for their instruments, so the weights are a general inverse "
                f"and Hansen's test is withheld. {_FEWER}",
                is_warned=True,
            )

    def _cautions(self) -> Iterator[Caution]:
        yield from self._instrument_cautions()
        request = self.request
        if self.n_units < _FEW_UNITS:
            yield Caution(
                f"GMM is biased with under {_FEW_UNITS} units, so the tests allow for that by using "
                f"t({self.df.min():g}) in place of t({self.n_units - 1})."
            )
        is_instrumented = [any(v in request.instrumented for v, _ in key) for key in self.keys]
        if not (terms := tuple(self.coef.index[is_instrumented])):
            return
        is_crowded = self.n_units < _UNITS_FOR_EACH_SYSTEM_INSTRUMENT * self.n_instruments
        if request.steps == 1 and self.n_instruments >= self.n_units:
            message = (
                "With so many instruments, one step gives no valid test of {terms}. Use fewer, or steps=2."
            )
            yield Caution(message, terms, withholds_tests=True)
        elif request.system and is_crowded and not request.collapse:
            message = (
                "With this many instruments for its units, system GMM can lean towards pooled least squares in "
                "{terms}, above all for a persistent outcome."
            )
            if request.is_collapse_named:
                yield Caution(f"{message} Compare it with collapse=True.", terms)
            else:
                remedy = (
                    "The tests are withheld: pass collapse=True, or collapse=False for the conventional ones."
                )
                yield Caution(f"{message} {remedy}", terms, withholds_tests=True)

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        table = super()._summary_table(level, exponentiate)
        return table.drop([name for term in self.effect_dummies for name in self.term_groups.get(term, ())])

    def _summary_facts(self) -> dict[str, str]:
        tests = {name: test.outcome for name, test in self._tests.items()}
        subsets = [
            f"{name}: {tests.pop(f'Difference-in-Hansen, {name}')}"
            for name in self.difference_in_hansen.index
        ]
        facts = {
            "Units": f"{self.n_units:,}",
            "Time effects": "yes, in coef and tidy()" if self.effect_dummies else "no",
            "Instruments": f"{self.n_instruments:,}: {self._instruments_in_words}",
            "Hansen": tests.pop("Hansen")
            + (", at the two-step estimates" if self.request.steps == 1 else ""),
            "Diff-in-Hansen": "; ".join(subsets),
        }
        return super()._summary_facts() | facts | tests

    def _covariance_name(self) -> str:
        return self.covariance.partition(",")[0]

    def _method_name(self) -> str:
        steps = "two-step" if self.request.steps == 2 else "one-step"
        if self.request.system:
            return f"{steps} system GMM (Blundell and Bond 1998)"
        return f"{steps} difference GMM (Arellano and Bond 1991)"

    def _effects_sentences(self, words: Labeller) -> Iterator[str]:
        if self.effect_dummies:
            yield "It has an effect for each period."
        yield (
            f"There are {counted(self.n_instruments, 'instrument')} for {counted(self.n_units, 'unit')}: "
            f"{self._instruments_in_words}."
        )

    def _inference_sentences(self) -> Iterator[str]:
        correction = ", with a finite-sample correction (Windmeijer 2005)" if self.request.steps == 2 else ""
        yield f"Standard errors are clustered by {self.model.source.unit}{correction}."
        yield self._tests_sentence()
        yield f"Specification tests: {'; '.join(f'{name}, {test.outcome}' for name, test in self._tests.items())}."

    def _script(self) -> Script:
        return script(self)
