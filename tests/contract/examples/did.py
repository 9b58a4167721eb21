from support.rollouts import staggered

FORMULA = "y ~ x"
OPTIONS = {"treated": "d"}


def data():
    return staggered([0, 0, 3, 5] * 15)
