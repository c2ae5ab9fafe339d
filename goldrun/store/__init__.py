"""The store: its layout, the cache, and the reports' Parquet files."""
