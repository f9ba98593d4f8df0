"""What `dsbuild info` says of derived columns."""

from collections.abc import Iterable
from typing import Any

import click

from dsbuild.locations.derived_columns import (
    columns_folder,
    num_missing,
    parts_within,
    published_columns,
)
from dsbuild.locations.members import Member
from dsbuild.system.errors import DataError
from dsbuild.system.tables import table


def describe_columns(member: Member) -> dict[str, dict[str, Any]]:
    """Each column's row, size and missing episodes, by name. Empty without a published manifest."""
    try:
        return {
            folder.name: {
                "dtype": column.dtype,
                "shape": list(column.shape),
                "size_bytes": sum(
                    folder.file(column, part).size for part in parts_within(member, column)
                ),
                "missing_episodes": num_missing(member, column),
            }
            for folder, column in published_columns(columns_folder(member))
        }
    except DataError:
        return {}


def print_columns(members: Iterable[Member]) -> None:
    rows = [
        [
            member.prefix + name,
            f"{facts['dtype']} {tuple(facts['shape'])}",
            facts["size_bytes"],
            facts["missing_episodes"],
        ]
        for member in members
        for name, facts in describe_columns(member).items()
    ]
    if rows:
        click.echo(f"\n{table([['column', 'row', 'bytes', 'episodes to derive'], *rows])}")
