"""Results as the Markdown tables that the docs hold."""

from collections.abc import Iterator, Sequence

import click


def print_table(rows: Iterator[Sequence[str]]) -> None:
    header = next(rows)
    for row in (header, ["---"] * len(header), *rows):
        click.echo(f"| {' | '.join(row)} |")
    click.echo()


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"
