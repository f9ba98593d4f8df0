"""Which rows of the sources make an item."""
