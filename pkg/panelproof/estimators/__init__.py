"""A folder for each estimator, all laid out alike."""
