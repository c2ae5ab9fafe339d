"""Measures the distance to the goldens and applies the gates."""
