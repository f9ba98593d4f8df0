"""`dsbuild pull`."""

from typing import Any

import click

from dsbuild.cli.flags import Choice, allow_import_option, folder_argument
from dsbuild.cli.push import files_at_once, print_transfer
from dsbuild.format.folder import Folder
from dsbuild.spec.episode import SPLITS
from dsbuild.system.bar import show_progress
from dsbuild.transfer.pulling import pull


@click.command("pull")
@click.argument("url")
@folder_argument
@click.option(
    "--split",
    type=Choice(SPLITS),
    multiple=True,
    help="Only this split's shards. Repeatable.",
)
@allow_import_option
@files_at_once
def command(url: str, path: str, **options: Any) -> None:
    """Copy a dataset or a collection from a bucket, the Hugging Face Hub or a web server.

    \b
    dsbuild pull s3://my-bucket/mine data/mine

    URL may also be a folder. What is in DIR already is skipped, every hash is checked, and a
    different dataset is never overwritten. Shards that were left out by `push --light` are rebuilt
    from their receipts.
    """
    with show_progress():
        print_transfer(Folder.at(path), pull(url, path, **options))
