"""The stages, as thin Prefect tasks on frozen records. None imports another."""
