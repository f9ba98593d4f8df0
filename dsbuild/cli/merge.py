"""`dsbuild merge`."""

import click

from dsbuild.cli.flags import folder_argument, jobs_option
from dsbuild.cli.summary import print_finished
from dsbuild.format.folder import Folder
from dsbuild.system.bar import show_progress
from dsbuild.writing.merging import merge


@click.command("merge")
@folder_argument
@jobs_option()
def command(path: str, jobs: int | None) -> None:
    """Write the manifest of finished workers, or adopt another tool's shards.

    \b
    dsbuild merge data/mine

    Adopting audits every record, and adds receipts and a manifest. It changes no file.
    """
    with show_progress():
        merge(path, jobs=jobs)
    print_finished(Folder.at(path))
