"""Judges a model that runs step by step: a stream by its outputs, and a decoder by its predictions."""
