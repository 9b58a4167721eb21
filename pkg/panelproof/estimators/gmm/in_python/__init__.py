"""GMM in the Python engine."""
