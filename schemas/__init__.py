"""The config, the interfaces, the records passed between stages, the report's tables and the errors."""
