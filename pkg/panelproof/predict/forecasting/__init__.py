"""Forecasts of the periods after the data."""
