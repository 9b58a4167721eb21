"""The names of the functions that a formula may call."""

from typing import NoReturn

from panelproof.errors import FormulaError, did_you_mean
from panelproof.formula.learning import FORMS
from panelproof.formula.spec import SHIFTS
from panelproof.formula.syntax import Call, Node

MATHS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "asinh", "floor", "ceiling")
FACTORS = ("factor", "as.factor", "C", "relevel")
FUNCTIONS = (
    *MATHS,
    *FACTORS,
    *SHIFTS,
    "I",
    "i",
    "as.numeric",
    "interaction",
    *FORMS,
    "round",
    "trunc",
    "ifelse",
    "pmin",
    "pmax",
)
# Other names for those functions, as the users of pyfixest and statsmodels write them.
ALIASES = {f"np.{name}": name for name in (*MATHS[:7], "asinh", "floor", "round")} | {
    "np.absolute": "abs",
    "np.arcsinh": "asinh",
    "as.integer": "trunc",
    "np.trunc": "trunc",
    "np.ceil": "ceiling",
    "np.where": "ifelse",
    "np.minimum": "pmin",
    "np.maximum": "pmax",
    "np.power": "^",
    "splines::bs": "bs",
    "splines::ns": "ns",
}
_HINTS = {
    "lag": "Write l(x, 1).",
    "lead": "Write f(x, 1).",
    "diff": "Write d(x).",
    "ln": "Write log(x).",
    "sunab": "It serves only as a term of feols, in a single fit.",
    "offset": "An offset must be a term of its own.",
}


def function_of(node: Node) -> str:
    """The grammar's name for the function that the node calls, if it calls one."""
    return ALIASES.get(node.function, node.function) if isinstance(node, Call) else ""


def refuse_unknown(function: str) -> NoReturn:
    plain = function.removeprefix("np.")
    hint = _HINTS.get(plain) or did_you_mean(plain, FUNCTIONS)
    raise FormulaError(f"Formulas have no function {function}(). {hint} Or compute a column first.")
