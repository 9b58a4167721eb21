FORMULA = "I(y > 0) ~ x + z | id"
OPTIONS = {"link": "probit"}
