"""`dsbuild policy import`."""

import shlex

import click

from dsbuild.cli import completion
from dsbuild.play.policies.checkpoints import import_checkpoint, import_wandb_run
from dsbuild.system.errors import UsageError
from dsbuild.system.files import local_path


@click.command("import")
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
def command(checkpoint: str | None, output: str, wandb_run_path: str | None, best: bool) -> None:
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
