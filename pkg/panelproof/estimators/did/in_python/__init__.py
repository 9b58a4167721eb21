"""Staggered treatment in the Python engine, from the published formulas."""
