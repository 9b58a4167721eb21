"""Bayesian regression and mixed models."""
