"""Compares a changed model with the one that it replaces, in accuracy, speed and operators."""
