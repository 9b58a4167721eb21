FORMULA = "count ~ x + z"
OPTIONS = {"family": "poisson", "link": "log", "corstr": "exchangeable"}
