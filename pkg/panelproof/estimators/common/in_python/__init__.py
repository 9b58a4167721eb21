"""What GEE, mixed models and the lasso share: families, the design and its checks."""
