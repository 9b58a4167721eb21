from support.panels import simulate

FORMULA = "y ~ x + z"
OPTIONS = {"mundlak": True}


def data():
    return simulate(units=40, periods=8, missing=0.05)
