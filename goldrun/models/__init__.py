"""The kinds of model, and what holds for any of them: copies, graph pieces, operation counts and export recipes."""
