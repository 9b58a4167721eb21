"""Small-sample conventions, as the separate choices that make them up."""

from typing import NamedTuple

from panelproof.estimators.linear.records import CONVENTIONS

SAMPLES = {
    "informative": "rows that are alone in a fixed effect are dropped",
    "usable": "rows that say nothing of the slopes, such as singletons, still count",
    "all": "rows with a weight of zero still count",
}
COUNTS = {
    "levels": "the slopes, and the levels of fixed effects that are not nested in the clusters",
    "connected": "the slopes, and the identified levels of fixed effects that are not nested in the clusters",
    "unless_lone": "the slopes, and all fixed effects but a lone one that is nested in the clusters",
    "every level": "the slopes and every level of the fixed effects",
    "rank": "the slopes and every identified fixed effect",
    "columns": "the columns of the design alone",
    "effects": "the fixed effects alone",
    "one": "one parameter",
    "zero": "no parameter",
}
GROUP_FACTORS = {
    "min": "G/(G-1)",
    "each": "G/(G-1), each clustering with its own G",
    "none": "no factor for the clusters",
    "jackknife": "(G-1)/G",
}


class Recipe(NamedTuple):
    """The variance is a plain one times (n - less) / (n - K) times a factor for the clusters."""

    name: str
    sample: str = "usable"  # of SAMPLES
    counted: str = "zero"  # of COUNTS: what K is
    less: int = 0
    groups: str = "none"  # of GROUP_FACTORS
    test: str = "normal"  # "clusters": t(G-1); "residual": t(n-K); "normal": z; "satterthwaite"
    residual: str = "rank"  # of COUNTS: what K is in t(n-K)
    # The positions of fixed effects that K omits, although its rule counts them.
    left_out: tuple[int, ...] = ()


def recipe_of(
    ssc: str, kind: str, poisson: bool, name: str | None = None, sample: str = "informative"
) -> Recipe:
    """One of panelproof's own conventions."""
    convention = CONVENTIONS[ssc]
    is_grouped = kind in ("CR0", "CR1", "CR2", "CR3", "DK", "NW")
    test = "clusters" if is_grouped and convention.test != "residual" else "residual"
    if (convention.test == "normal" and kind != "iid") or (poisson and convention.test != "clusters"):
        test = "normal"
    residual = "every level" if convention.effects == "unless_lone" else convention.effects
    plain = Recipe(name or ssc, sample, test=test, residual=residual)
    if kind == "CR2":
        return plain._replace(test="satterthwaite")
    if kind == "CR3":
        return plain._replace(groups="jackknife", test="clusters")
    if kind == "iid" and poisson:
        return plain._replace(counted=convention.effects, less=1) if ssc == "fixest" else plain
    if kind in ("iid", "HC1"):
        return plain._replace(counted=convention.effects)
    if kind in ("CR1", "DK", "NW"):
        return plain._replace(
            counted=convention.effects, less=int(convention.factor != "none"), groups=convention.factor
        )
    return plain


def published_recipes(kind: str, poisson: bool) -> dict[str, Recipe]:
    """The defaults of the programs that typed-in numbers may come from. Nothing else is ever tried."""

    def own(ssc: str, name: str, sample: str = "usable") -> Recipe:
        return recipe_of(ssc, kind, poisson, name, sample)

    found = {
        "fixest": own("fixest", "fixest and pyfixest", "informative"),
        "reghdfe": own("stata", "Stata's reghdfe", "informative"),
        "xtreg": own("fixest", "Stata's xtreg, and fixest with singletons kept"),
        "areg": own("lsdv", "Stata's regress and areg"),
        "sandwich": own("lsdv", "lm with sandwich and coeftest")._replace(test="residual"),
        "statsmodels": own("statsmodels", "statsmodels"),
        "linearmodels": own("linearmodels", "linearmodels"),
    }
    if poisson:
        by_groups = Recipe("", groups="min" if kind == "CR1" else "none")
        by_groups = by_groups._replace(counted="one") if kind == "HC1" else by_groups
        return {
            "fixest": found["fixest"],
            "ppmlhdfe": by_groups._replace(name="Stata's ppmlhdfe", sample="informative"),
            "poisson": by_groups._replace(name="Stata's poisson"),
            "statsmodels": found["statsmodels"] if kind == "CR1" else Recipe("statsmodels"),
        }
    if kind == "CR1":
        found["plm"] = Recipe("plm's vcovHC", test="residual", residual="every level")
        found["plm-sss"] = found["plm"]._replace(
            name="plm's vcovHC(type='sss')", counted="columns", less=1, groups="min"
        )
        found["glm"] = Recipe("a Gaussian glm with sandwich", groups="each")
    return found
