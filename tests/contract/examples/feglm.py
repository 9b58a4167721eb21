FORMULA = "I(y > 0) ~ x + z | year"
OPTIONS = {"link": "probit"}
