"""Test cases for world models: contexts from a dataset, and what truly follows them."""
