"""Benchmarks. Each runs as `python -m benchmarks.NAME` and prints a Markdown table."""
