FORMULA = "y ~ x + z | id + year"
OPTIONS = {"weights": "w"}
