"""Reads the right answers of a task, and the names that its answers are put in."""
