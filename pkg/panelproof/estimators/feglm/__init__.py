"""Logit, probit, gamma and negative binomial regression with fixed effects."""
