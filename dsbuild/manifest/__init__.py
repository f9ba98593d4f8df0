"""A dataset's JSON: frozen spec, receipts, worker metadata, and the manifest merged from them."""
