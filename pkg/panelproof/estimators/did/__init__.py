"""Difference in differences, where units start a treatment at different times."""
