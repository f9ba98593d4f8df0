"""The second room: which rows of the sources make an item."""
