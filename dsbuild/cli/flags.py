"""The arguments and options that several commands share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import click

from dsbuild.cli import completion
from dsbuild.spec.values import respell

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

folder_argument = click.argument("path", metavar="DIR", shell_complete=completion.folders)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
allow_import_option = click.option(
    "--allow-import",
    multiple=True,
    metavar="MODULE",
    help="Import this module if the dataset's environment names it. That runs its code.",
)
overlay_option = click.option(
    "--overlay",
    multiple=True,
    metavar="mask,boxes,ids",
    shell_complete=completion.list_of(["mask", "boxes", "ids"]),
    help="Lay Procgen's ground truth over the frames, whether or not it is stored.",
)


class Choice(click.Choice[str]):
    """A choice in any case, and with `-` or `_`. Help and errors show the spelling of the docs."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return respell(str(choice), self.choices)


def jobs_option(what: str = "Shards that are worked on at once", default: int = 0) -> Decorator:
    text = f"{what}. Default: {default or 'the usable CPUs'}."
    return click.option("--jobs", type=click.IntRange(min=1), metavar="N", help=text)


def depth_option(depths: Sequence[str], text: str) -> Decorator:
    return click.option(
        "--depth", type=Choice(depths), default="hashes", show_default=True, help=text
    )


def combined(options: Sequence[Decorator]) -> Decorator:
    """One decorator that adds all these options, in this order."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


class SectionedCommand(click.Command):
    """A command whose help has headings. `sections` names each heading's parameters, in order."""

    def __init__(self, *args: Any, sections: Mapping[str, Sequence[str]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = {
            option.name: record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        for heading, names in {**self._sections, "Other options": list(left)}.items():
            if records := [left.pop(name) for name in names if name in left]:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=26)
