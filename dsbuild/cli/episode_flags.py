"""The flags that `export` and `preview` share."""

from typing import Any

import click

from dsbuild.cli.flags import Choice, Decorator, combined
from dsbuild.spec.episode import OUTCOMES
from dsbuild.spec.flags import flag_name
from dsbuild.system.arguments import Number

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
