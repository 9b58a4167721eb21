"""Choosing terms by the lasso."""
