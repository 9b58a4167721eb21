"""Least squares and Poisson regression with fixed effects."""
