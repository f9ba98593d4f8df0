"""What shows a finished dataset: previews, the report, statistics and the dataset card."""
