"""`dsbuild repair`."""

import posixpath
from typing import Any

import click

from dsbuild.cli.flags import allow_import_option, depth_option, folder_argument, jobs_option
from dsbuild.format.folder import Folder
from dsbuild.system.bar import show_progress
from dsbuild.system.errors import counted
from dsbuild.writing.repairing import repair


@click.command("repair")
@folder_argument
@depth_option(["hashes", "records"], "How far to look for damage, as in `dsbuild validate`.")
@allow_import_option
@jobs_option()
def command(path: str, **options: Any) -> None:
    """Rebuild missing or damaged shards and metadata from the receipts.

    \b
    dsbuild repair data/mine

    It plays the recorded actions again, so it needs the engine but no policy. Whatever it
    replaces, it keeps in DIR/.tmp/replaced.
    """
    folder = Folder.at(path)
    with show_progress():
        done = repair(path, **options)
    changes = []
    if done.rebuilt:
        changes.append(f"rebuilt {counted(len(done.rebuilt), 'shard')}")
    if done.republished:
        changes.append(f"republished {counted(len(done.republished), 'metadata file')}")
    click.echo(f"{folder}: {' and '.join(changes) or 'nothing to repair'}")
    if done.kept:
        places = ", ".join(sorted({folder.where(posixpath.dirname(name)) for name in done.kept}))
        click.echo(f"What was replaced ({counted(len(done.kept), 'file')}) is in {places}.")
