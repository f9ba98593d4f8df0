"""Whatever adds files to a dataset: shards, receipts, manifests and derived columns."""
