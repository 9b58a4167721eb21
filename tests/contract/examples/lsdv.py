FORMULA = "y ~ x + z | year"
OPTIONS = {"ssc": "fixest"}
