"""Provides what goldrun needs from the host: processes, locks, hashes, safe writing, progress and interruption."""
