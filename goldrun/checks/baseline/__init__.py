"""Holds a changed model against the one that it replaces."""
