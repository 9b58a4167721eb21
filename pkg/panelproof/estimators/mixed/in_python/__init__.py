"""Linear and generalised linear mixed models."""
