"""Deriving a column of a user's own from a dataset's episodes."""
