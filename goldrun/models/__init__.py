"""Estimates of the operations and bytes in a model, and in the operators that a runtime makes of it."""
