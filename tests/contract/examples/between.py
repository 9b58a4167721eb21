FORMULA = "y ~ x + z"
OPTIONS = {}
