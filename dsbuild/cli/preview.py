"""`dsbuild preview`, and the flags that it shares with `export`."""

from typing import Any

import click

from dsbuild.cli import completion
from dsbuild.cli.flags import (
    Choice,
    Decorator,
    allow_import_option,
    combined,
    folder_argument,
    overlay_option,
)
from dsbuild.cli.summary import format_bytes
from dsbuild.outputs.preview.writing import NUMBERS, preview
from dsbuild.spec.episode import OUTCOMES, SPLITS
from dsbuild.spec.values import flag_name
from dsbuild.system.arguments import Number
from dsbuild.system.bar import show_progress

episode_filters = combined(
    [
        click.option(
            "--outcome",
            type=Choice(OUTCOMES),
            multiple=True,
            help="Only episodes that end this way. Repeatable.",
        ),
        click.option(
            "--policy",
            multiple=True,
            metavar="LABEL",
            help="Only episodes of this policy. Repeatable.",
        ),
    ]
)


def number_option(name: str, number: Number) -> Decorator:
    kind: Any = click.IntRange if number.is_whole else click.FloatRange
    return click.option(
        flag_name(name), type=kind(number.lowest, number.highest), metavar="N", help=number.help
    )


@click.command("preview")
@folder_argument
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    shell_complete=completion.files,
    help="A .png, .gif or .mp4.",
)
@click.option("--split", type=Choice(SPLITS), help="Default: the first with frames.")
@click.option(
    "--episode",
    type=click.IntRange(min=0),
    multiple=True,
    metavar="INDEX",
    help="Show this one. Repeatable.",
)
@episode_filters
@combined([number_option(name, number) for name, number in NUMBERS.items()])
@overlay_option
@allow_import_option
def command(path: str, output: str, **options: Any) -> None:
    """Draw episodes as a contact sheet (.png) or an animation (.gif, .mp4).

    \b
    dsbuild preview data/mine -o episodes.png
    dsbuild preview data/mine -o failures.gif --outcome failure

    Under each frame are its step, the action that led to it, and the reward on arrival.
    """
    with show_progress():
        target = preview(path, output, **options)
    click.echo(f"{target}: {format_bytes(target.stat().st_size)}")
