"""Playing a policy on some levels, and summing up how it did."""
