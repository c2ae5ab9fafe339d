"""Starts, finds and talks to a Prefect server: schedules, workers, notices and device leases."""
