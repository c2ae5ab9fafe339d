"""The `native` app: the user's own program."""
