"""`dsbuild repair`."""

import posixpath
from typing import Any

import click

from dsbuild.cli.flags import allow_import_option, depth_option, folder_argument, jobs_option
from dsbuild.format.folder import Folder
from dsbuild.locations.members import members_of
from dsbuild.system.bar import show_progress
from dsbuild.system.errors import counted
from dsbuild.writing.repairing import Repairs, repair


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
    for game in members_of(folder).games:
        click.echo(f"{game:<10} {_changes(done, under=f'{game}/')}")
    click.echo(f"{folder}: {_changes(done)}")
    if done.kept:
        places = ", ".join(sorted({folder.where(posixpath.dirname(name)) for name in done.kept}))
        click.echo(f"What was replaced ({counted(len(done.kept), 'file')}) is in {places}.")


def _changes(done: Repairs, under: str = "") -> str:
    changes = []
    if shards := sum(name.startswith(under) for name in done.rebuilt):
        changes.append(f"rebuilt {counted(shards, 'shard')}")
    if files := sum(name.startswith(under) for name in done.republished):
        changes.append(f"republished {counted(files, 'metadata file')}")
    return " and ".join(changes) or "nothing to repair"
