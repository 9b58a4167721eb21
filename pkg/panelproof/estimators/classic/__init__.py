"""The textbook estimators that are least squares on transformed rows."""
