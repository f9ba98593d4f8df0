"""Reading a finished dataset: by chunk, by window and by episode. Only replay loads an engine.

Start at `open` in dataset.py. On the way to a batch, each folder uses only those before it:
`sources` hold the columns, `windows` say which rows make an item, and `loaders` make the batches.
"""
