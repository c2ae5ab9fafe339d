"""What every stage needs from the host: processes, locks, the cache and the store."""
