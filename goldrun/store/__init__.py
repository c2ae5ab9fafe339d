"""Manages the store: its layout, the cache, fetched sources, results, Parquet tables and the freeing of space."""
