"""Turns what a device wrote into .npy files with a manifest."""
