"""What stored runs say together. It reads the reports' Parquet files and nothing else."""
