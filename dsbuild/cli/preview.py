"""`dsbuild preview`."""

from typing import Any

import click

from dsbuild.cli import completion
from dsbuild.cli.episode_flags import episode_filters, number_option
from dsbuild.cli.flags import Choice, allow_import_option, combined, folder_argument, overlay_option
from dsbuild.outputs.preview.writing import NUMBERS, choose_preview
from dsbuild.spec.episode import SPLITS
from dsbuild.system.bar import show_progress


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
def command(
    path: str, output: str, frames: int | None, scale: int | None, fps: float | None, **choices: Any
) -> None:
    """Draw episodes as a contact sheet (.png) or an animation (.gif, .mp4).

    \b
    dsbuild preview data/mine -o episodes.png
    dsbuild preview data/mine -o failures.gif --outcome failure

    Under each frame are its step, the action that led to it, and the reward on arrival.
    """
    with show_progress():
        preview = choose_preview(path, **choices)
        target = preview.write(output, frames, scale, fps)
    click.echo(f"{target}: {', '.join(scene.title for scene in preview.scenes)}")
