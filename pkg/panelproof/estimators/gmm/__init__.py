"""Difference and system GMM for dynamic panels."""
