"""Explains where the time went: latency, operators' work, peaks and counters, and the files of a profile."""
