"""Which windows make a batch, for Grain and for PyTorch."""
