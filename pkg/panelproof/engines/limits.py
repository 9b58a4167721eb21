"""Limits of size that both engines keep."""

# Leverages need the fixed effects that cut across clusters as dummies, and exact ranks a dense matrix of them.
MAX_DUMMIES = 2000
MAX_DUMMY_CELLS = 5 * 10**8
