"""Counts events on the device with PAPI or perf, and says what the counts mean."""
