"""The runtime for Google's LiteRT: its converter, its engine, its profiler, and the app of a ready file."""
