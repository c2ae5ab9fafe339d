"""Reads, converts and stores tensor files, undoes devices' layouts, and measures a tensor against its golden."""
