"""What is derived from fits: comparisons side by side."""
