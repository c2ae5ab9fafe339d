"""Checks a case before it runs, judges it by its goldens, gates, history and baseline, and decides its status."""
