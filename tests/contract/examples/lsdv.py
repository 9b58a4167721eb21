FORMULA = "y ~ x + z | id"
OPTIONS = {"ssc": "fixest"}
