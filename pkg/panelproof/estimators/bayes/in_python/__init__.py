"""The Bayesian engine: arrays in, draws by PyMC's NUTS out."""
