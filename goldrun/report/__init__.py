"""Writes a run's report."""
