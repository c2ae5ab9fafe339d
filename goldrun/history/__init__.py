"""Finds trends and regressions in stored runs, and keeps the accepted runs and each config's last good model."""
