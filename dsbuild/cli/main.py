"""The `dsbuild` group of commands, and what turns an error into an exit status."""

import importlib
import io
import keyword
import signal
import sys
import warnings
from typing import Any

import click

from dsbuild.system.failures import as_dsbuild_error
from dsbuild.system.signals import interruptible
from dsbuild.system.user_code import owning_the_process
from dsbuild.system.version import __version__

COMMANDS = {
    "build": "Build a dataset, or resume one.",
    "extend": "Grow a dataset to larger totals, playing only the new episodes.",
    "merge": "Write the manifest of finished workers, or adopt another tool's shards.",
    "info": "Show what a folder holds, and which workers are unfinished.",
    "validate": "Prove that a dataset is sound.",
    "repair": "Rebuild missing or damaged shards from the receipts.",
    "preview": "Draw episodes as a picture or an animation.",
    "report": "Describe a dataset in one HTML page.",
    "import": "Make a dataset of other programs' files, or of videos.",
    "export": "Convert a dataset to another format, or to other chunks.",
    "score": "Score a world model's predictions for exported cases.",
    "push": "Copy a dataset to a bucket or the Hugging Face Hub.",
    "pull": "Copy a dataset from a bucket, the Hub or a web server.",
    "policy": "List, evaluate and import policies.",
}
_EPILOG = """`dsbuild COMMAND --help` says more.

\b
To complete games, policies and flags with Tab, add this to ~/.bashrc:
  eval "$(_DSBUILD_COMPLETE=bash_source dsbuild)"
In ~/.zshrc, write zsh_source instead. In fish:
  _DSBUILD_COMPLETE=fish_source dsbuild | source
"""


def _show_warning(message: object, *_: object, **__: object) -> None:
    from dsbuild.system.bar import Terminal  # `--help` should stay quick.

    with Terminal.external_write_mode(sys.stderr):  # It goes above a progress bar, not into it.
        click.echo(f"warning: {message}", err=True)


class _Main(click.Group):
    """The top group, which turns errors and signals into one message and an exit status.

    It lists stand-ins for its commands, and imports only the one that is run.
    """

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name in COMMANDS:
            module = f"{name}_" if keyword.iskeyword(name) else name
            command = importlib.import_module(f"dsbuild.cli.{module}").command
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale lacks
        ctx.with_resource(owning_the_process())
        ctx.with_resource(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        received: list[signal.Signals] = []
        try:
            with interruptible() as received:
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly when the reader of our output has had enough.
        except (Exception, KeyboardInterrupt) as error:
            if received or not isinstance(error, Exception):
                stopped_by = received[0] if received else signal.SIGINT
                lines = [f"stopped by {stopped_by.name}", *getattr(error, "__notes__", [])]
                click.echo("\n".join(lines), err=True)
                sys.exit(128 + stopped_by)
            if not (ours := as_dsbuild_error(error)):
                raise
            click.echo(f"error: {ours}", err=True)
            sys.exit(ours.exit_status)


@click.group(
    cls=_Main,
    commands=[click.Command(name, short_help=summary) for name, summary in COMMANDS.items()],
    epilog=_EPILOG,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": lambda token: token.replace("_", "-"),
    },
)
@click.version_option(__version__, prog_name="dsbuild")
def main() -> None:
    """Build reproducible episode datasets for world models and offline RL.

    \b
    dsbuild build -o data/mine --policy ppo --total-episodes-train 100
    dsbuild report data/mine -o report.html
    """
