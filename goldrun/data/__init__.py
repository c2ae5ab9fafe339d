"""Reads or seeds a case's inputs, checks them against the model, caches them by sample, and reads their labels."""
