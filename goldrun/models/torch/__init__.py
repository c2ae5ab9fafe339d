"""PyTorch models. The user's code runs only in `worker` and what that imports, in a process of its own."""
