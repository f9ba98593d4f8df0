"""`dsbuild report`."""

import click

from dsbuild.cli import completion
from dsbuild.cli.flags import allow_import_option, overlay_option
from dsbuild.cli.summary import format_bytes
from dsbuild.outputs.report.page import report


@click.command("report")
@click.argument(
    "paths", metavar="DIR...", nargs=-1, required=True, shell_complete=completion.folders
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    shell_complete=completion.files,
    help="An .html file. Default: NAME-report.html.",
)
@overlay_option
@allow_import_option
def command(paths: tuple[str, ...], output: str | None, **options: tuple[str, ...]) -> None:
    """Describe a dataset in one HTML page, with playable clips, that works offline.

    \b
    dsbuild report data/mine -o report.html

    Several datasets are described as their mixture.
    """
    target = report(paths, output, **options)
    click.echo(f"{target}: {format_bytes(target.stat().st_size)}")
