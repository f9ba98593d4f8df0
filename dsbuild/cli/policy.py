"""`dsbuild policy list`, `eval` and `import`."""

import json
import shlex
from typing import Any

import click

from dsbuild.cli import completion
from dsbuild.cli.flags import Choice, jobs_option, json_option
from dsbuild.cli.progress import EpisodeBar
from dsbuild.cli.spec_flags import given_flags, spec_flags
from dsbuild.measuring.evaluating.playing import (
    EPISODES,
    SETTINGS,
    plan_trials,
    play_trials,
    splits_to_play,
)
from dsbuild.play.policies.checkpoints import import_checkpoint, import_wandb_run
from dsbuild.play.policies.loading import BUILTINS
from dsbuild.spec.episode import SPLITS
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import UsageError
from dsbuild.system.files import local_path
from dsbuild.system.user_code import stdout_to_stderr

_OWN = {
    "MODEL.onnx": "your own network",
    "FILE.py:FACTORY": "your own code, in a file",
    "MODULE:FACTORY": "your own code, in a module that Python can import",
}


@click.group("policy")
def command() -> None:
    """List, evaluate and import policies."""


@command.command("list")
def list_policies() -> None:
    """Show what --policy takes."""
    for name, builtin in BUILTINS.items():
        only = "procgen engine" if builtin.plans else builtin.env
        click.echo(f"{name:<17}{builtin.summary}" + (f" (only {only})" if only else ""))
    for name, summary in _OWN.items():
        click.echo(f"{name:<17}{summary}")


@command.command("eval")
@click.argument("name", shell_complete=completion.policies)
@click.option(
    "--like",
    metavar="DIR|RECIPE.toml",
    shell_complete=completion.files,
    help="Take the games, their settings and the levels from here. Flags override them.",
)
@click.option(
    "--split",
    type=Choice(SPLITS),
    multiple=True,
    help="Whose levels to play. Repeat it to get the gap. Default: test.",
)
@click.option(
    "--levels",
    metavar="LEVELS",
    multiple=True,
    help="Play these levels instead, like 0-199, 250- or 3,17,40-49. Repeatable, as --split is.",
)
@click.option(
    "--episodes",
    type=click.IntRange(min=1),
    default=EPISODES,
    metavar="N",
    help=f"In each game and split. Default: {EPISODES}.",
)
@spec_flags(*SETTINGS)
@jobs_option("Processes that play at once")
@json_option
def eval_policy(
    name: str,
    like: str | None,
    split: tuple[str, ...],
    levels: tuple[str, ...],
    episodes: int,
    jobs: int | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure a policy's success rate and return. Stores nothing.

    \b
    dsbuild policy eval ppo --episodes 100
    dsbuild policy eval model.onnx --like data/mine --split train --split test
    """
    settings = given_flags(flags) | {"policy": name}
    trials = plan_trials(like, settings, splits_to_play(split, levels), episodes)
    with EpisodeBar("playing", episodes * len(trials)) as bar, stdout_to_stderr():
        result = play_trials(name, trials, min(jobs or usable_cpus(), episodes), bar)
    click.echo(json.dumps(result.as_dict(), indent=2) if as_json else str(result))


@command.command("import", short_help="Convert a PPO checkpoint to ONNX.")
@click.argument("checkpoint", required=False, shell_complete=completion.files)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="MODEL.onnx",
    shell_complete=completion.files,
    help="The file to write.",
)
@click.option(
    "--wandb-run-path",
    metavar="ENTITY/PROJECT/RUN",
    help="Instead of CHECKPOINT: fetch an rl-algo-impls run's model from Weights & Biases.",
)
@click.option("--best", is_flag=True, help="Fetch that run's best model, not its last.")
def import_policy(
    checkpoint: str | None, output: str, wandb_run_path: str | None, best: bool
) -> None:
    """Convert an IMPALA-CNN PPO checkpoint of rl-algo-impls or CleanRL to ONNX.

    \b
    dsbuild policy import model.pth -o agent.onnx

    CHECKPOINT is a saved state dict, or a folder or zip archive that holds model.pth. Only its
    weights are loaded, and the network's activation is taken to be ReLU.
    """
    path = local_path(output)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise UsageError(f"{path} must be a file name that ends in .onnx, for --policy to know it")
    if checkpoint is None and wandb_run_path is not None:
        network = import_wandb_run(wandb_run_path, path, best=best)
    elif checkpoint is None or wandb_run_path is not None:
        raise UsageError("give either CHECKPOINT or --wandb-run-path")
    elif best:
        raise UsageError("--best goes with --wandb-run-path; CHECKPOINT is already one model")
    else:
        network = import_checkpoint(local_path(checkpoint), path, metadata={})
    click.echo(f"{path}: {network}")
    click.echo(f"Try it with `dsbuild policy eval {shlex.quote(str(path))}`.")
