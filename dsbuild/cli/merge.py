"""`dsbuild merge`."""

import click

from dsbuild.cli.flags import (
    folder_argument,
    jobs_option,
)
from dsbuild.cli.progress import Bar
from dsbuild.cli.summary import print_summary
from dsbuild.format.folder import Folder
from dsbuild.system.task_pool import show_progress
from dsbuild.writing.merging import merge


@click.command("merge")
@folder_argument
@jobs_option()
def command(path: str, jobs: int | None) -> None:
    """Write the manifest of finished workers, or adopt another tool's shards.

    \b
    dsbuild merge data/mine

    Adopting audits every record, adds manifest.json, and changes no other file.
    """
    with show_progress(Bar):
        merged = merge(path, jobs=jobs)
    print_summary(Folder.at(path), merged)
