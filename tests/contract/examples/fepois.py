FORMULA = "count ~ x + z | id"
OPTIONS = {"vcov": "CR1"}
