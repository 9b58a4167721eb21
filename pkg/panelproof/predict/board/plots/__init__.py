"""Plots of a comparison of models, drawn from plain frames."""
