from support.panels import simulate

FORMULA = "I(y > 0) ~ x + z | id"
OPTIONS = {"link": "probit"}


def data():
    return simulate(units=40, periods=9)
