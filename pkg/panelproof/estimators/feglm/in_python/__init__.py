"""feglm in the Python engine."""
