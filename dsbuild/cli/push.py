"""`dsbuild push`, and what it shares with `dsbuild pull`."""

from typing import Any

import click

from dsbuild.cli.flags import folder_argument, jobs_option
from dsbuild.cli.summary import format_bytes
from dsbuild.format.folder import Folder
from dsbuild.system.bar import show_progress
from dsbuild.system.errors import counted
from dsbuild.transfer.copying import DEFAULT_JOBS, Transfer
from dsbuild.transfer.pushing import push

files_at_once = jobs_option("Files that are under way at once", DEFAULT_JOBS)


@click.command("push")
@folder_argument
@click.argument("url")
@click.option("--light", is_flag=True, help="Leave out the shards. `dsbuild pull` rebuilds them.")
@click.option("--public", is_flag=True, help="Let anyone read a new repository on the Hub.")
@files_at_once
def command(path: str, url: str, **options: Any) -> None:
    """Copy a dataset, a collection or a Parquet export to a bucket or the Hugging Face Hub.

    \b
    dsbuild push data/mine s3://my-bucket/mine
    dsbuild push data/mine hf://datasets/me/mine --light

    URL is like s3://BUCKET/PATH, gs://BUCKET/PATH or hf://datasets/OWNER/NAME, or is a folder.
    What is there already is skipped, every hash is checked, and a different dataset is never
    overwritten.
    """
    with show_progress():
        print_transfer(Folder.at(url), push(path, url, **options))


def print_transfer(target: Folder, done: Transfer) -> None:
    changes = [
        done.copied
        and f"copied {counted(len(done.copied), 'file')} ({format_bytes(done.bytes_copied)})",
        done.rebuilt and f"rebuilt {counted(len(done.rebuilt), 'shard')}",
        done.skipped and f"skipped {counted(len(done.skipped), 'file')} that it already had",
    ]
    click.echo(f"{target}: {', '.join(change for change in changes if change)}")
    for name in done.kept:
        click.echo(f"What was edited there is kept in {target.where(name)}")
