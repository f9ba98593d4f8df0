"""The third room: which windows make a batch, for Grain and for PyTorch."""
