"""Converting a dataset. The result appears under its name only once it is complete."""
