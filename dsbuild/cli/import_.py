"""`dsbuild import`."""

from typing import Any

import click

from dsbuild.cli import completion
from dsbuild.cli.flags import Choice
from dsbuild.cli.spec_flags import given_flags, spec_flags
from dsbuild.cli.summary import print_finished
from dsbuild.format.folder import Folder
from dsbuild.importing.importer import FORMATS, import_files
from dsbuild.spec.model import STORAGE_FIELDS
from dsbuild.system.bar import show_progress
from dsbuild.system.files import local_path


@click.command("import")
@click.argument("source", shell_complete=completion.files)
@click.option("--format", "format_name", required=True, type=Choice(FORMATS))
@click.option(
    "-o",
    "--output-dir",
    required=True,
    metavar="DIR",
    shell_complete=completion.folders,
    help="A new folder, or that of an import to resume.",
)
@spec_flags("env", text="Check by replay in this Procgen game, or in all that folders name.")
@spec_flags("distribution_mode", "env_options", text="As the episodes were played.")
@spec_flags("resize", text="Store frames at this size.")
@spec_flags(*STORAGE_FIELDS)
def command(source: str, format_name: str, output_dir: str, **flags: Any) -> None:
    """Make a dataset of other programs' files, or of a folder of videos.

    \b
    dsbuild import clips --format video --resize 90x160 -o data/clips
    dsbuild import expert/maze --format gen_dgrl --env maze --distribution-mode easy -o data/maze

    Splits are taken from names like train/ or test-00000.parquet. Without any, the episodes are
    divided by level, or else by file. Run the same command again to resume, or to add new files.
    """
    target = local_path(output_dir)
    with show_progress():
        import_files(local_path(source), target, format_name, given_flags(flags))
    print_finished(Folder.at(target))
