"""Supplies the values that a device should have produced."""
