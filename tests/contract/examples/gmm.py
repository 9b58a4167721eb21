FORMULA = "y ~ x + l(y)"
OPTIONS = {"instruments": "l(y, 2:3) + l(x, 1:2)", "system": True, "collapse": True}
