"""Checks the inputs against the model and lays them out by sample."""
