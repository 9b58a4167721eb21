FORMULA = "y ~ x + z + (1 | id)"
OPTIONS = {"reml": False}
