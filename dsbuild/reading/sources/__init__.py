"""What holds each column of a split, and which episodes are read together."""
