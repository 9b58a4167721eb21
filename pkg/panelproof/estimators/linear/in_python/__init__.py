"""The Python engine of feols, fepois and lsdv."""
