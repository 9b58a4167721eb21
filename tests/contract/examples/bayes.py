from support.panels import simulate

FORMULA = "y ~ x + z + (1 | id)"
OPTIONS = {"draws": 500, "seed": 1, "n_jobs": 1}
EXTRA = "bayes"
CALLED = "posterior"
# Rounding sends a chain down another path, so two orders of the rows agree to Monte Carlo error.
ROW_ORDER_TOLERANCE = 0.25


def data():
    return simulate(units=20, periods=6)
