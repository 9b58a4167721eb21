from support.rollouts import staggered

FORMULA = "y ~ d"
OPTIONS = {}


def data():
    return staggered([0, 0, 3, 5] * 15)
