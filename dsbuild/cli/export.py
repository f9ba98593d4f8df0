"""`dsbuild export`."""

from typing import Any

import click

from dsbuild.cli import completion
from dsbuild.cli.flags import (
    Choice,
    Decorator,
    SectionedCommand,
    allow_import_option,
    combined,
    jobs_option,
)
from dsbuild.cli.preview import episode_filters, number_option
from dsbuild.cli.spec_flags import given_flags, spec_flags
from dsbuild.cli.summary import print_finished
from dsbuild.exporting.converting import (
    FILTERS,
    FORMAT_OPTIONS,
    FORMATS,
    formats_taking,
    write_export,
)
from dsbuild.format.folder import Folder
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.model import REDRAWN_FIELDS
from dsbuild.system.bar import show_progress
from dsbuild.system.files import local_path

_HELP = """Convert, filter or merge datasets, or give them other chunks or frames.

\b
dsbuild export data/mine --format parquet -o data/mine-parquet
dsbuild export data/mine --format array_record --chunk-size 32 -o data/mine-32
dsbuild export data/a data/b --format array_record --outcome success -o data/wins

Several datasets are merged. OUT appears only once it is complete. The formats are:

\b
""" + "\n".join(f"{name:14}{declared.description}" for name, declared in FORMATS.items())
_OWN_OPTIONS = {name: formats_taking(name) for name in FORMAT_OPTIONS if name != "allow_import"}


def _sections() -> dict[str, list[str]]:
    sections = {
        "Common options": ["format_name", "output_dir"],
        "Choosing episodes": list(FILTERS),
        "Drawing the frames again": ["replay", *REDRAWN_FIELDS, "allow_import"],
    }
    for option, formats in _OWN_OPTIONS.items():
        sections.setdefault(f"With --format {' or '.join(formats)}", []).append(option)
    return sections


def _format_flag(option: str, format_name: str) -> Decorator:
    """The flag of an option that this format declares."""
    if number := FORMATS[format_name].numbers.get(option):
        return number_option(option, number)
    if option == "jobs":
        return jobs_option("Processes that write at once")
    return spec_flags(option, text="Default: as in DIR.")


@click.command("export", cls=SectionedCommand, sections=_sections(), help=_HELP)
@click.argument(
    "paths", metavar="DIR...", nargs=-1, required=True, shell_complete=completion.folders
)
@click.option("--format", "format_name", required=True, type=Choice(FORMATS))
@click.option(
    "-o",
    "--output-dir",
    required=True,
    metavar="OUT",
    shell_complete=completion.folders,
    help="A new or empty folder.",
)
@click.option("--split", type=Choice(SPLITS), multiple=True, help="Only this split. Repeatable.")
@click.option(
    "--min-length",
    type=click.IntRange(min=1),
    metavar="N",
    help="Only episodes of at least N actions.",
)
@episode_filters
@click.option(
    "--episodes",
    metavar="FILE",
    shell_complete=completion.files,
    help="Only the episodes in this CSV file: rows of `dsbuild info --episodes`, with its header.",
)
@click.option(
    "--replay",
    is_flag=True,
    help="Play the stored actions instead of reading shards. The next five flags imply it.",
)
@spec_flags(*REDRAWN_FIELDS, text="As for build. Default: as in DIR.")
@allow_import_option
@combined([_format_flag(option, formats[0]) for option, formats in _OWN_OPTIONS.items()])
def command(paths: tuple[str, ...], format_name: str, output_dir: str, **flags: Any) -> None:
    with show_progress():
        games = write_export(paths, output_dir, format_name, given_flags(flags))
    target, declared = local_path(output_dir), FORMATS[format_name]
    if declared.is_dataset:
        print_finished(Folder.at(target))
        return
    what = format_name if declared.unit == format_name else f"{declared.unit} as {format_name}"
    for game, splits in games.items():
        counts = ", ".join(f"{count:,} in {split}" for split, count in splits.items())
        click.echo(f"{target / game}: {what}, {counts}")
