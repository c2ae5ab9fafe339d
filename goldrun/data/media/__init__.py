"""Turns photos, recordings and text into a model's input tensors. The libraries for each are extras, imported late."""
