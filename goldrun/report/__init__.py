"""Writes a run's tables, renders and summarises them, and copies the report to where it is published."""
