"""What `dsbuild push` and `dsbuild pull` share."""

from collections.abc import Callable

import click

from dsbuild.cli.summary import format_bytes
from dsbuild.format.folder import Folder
from dsbuild.system.bar import show_progress
from dsbuild.system.errors import counted
from dsbuild.transfer.copying import DEFAULT_JOBS, Transfer

jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Files that are under way at once. Default: {DEFAULT_JOBS}.",
)


def report_transfer(target: Folder, run: Callable[[], Transfer]) -> None:
    with show_progress():
        done = run()
    changes = [
        done.copied
        and f"copied {counted(len(done.copied), 'file')} ({format_bytes(done.bytes_copied)})",
        done.rebuilt and f"rebuilt {counted(len(done.rebuilt), 'shard')}",
        done.skipped and f"skipped {counted(len(done.skipped), 'file')} that it already had",
    ]
    click.echo(f"{target}: {', '.join(change for change in changes if change)}")
    for name in done.kept:
        click.echo(f"What was edited there is kept in {target.where(name)}")
