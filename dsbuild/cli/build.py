"""`dsbuild build`."""

import math
import tempfile
from typing import Any

import click

from dsbuild.building.builder import plan_build
from dsbuild.building.estimate import estimate
from dsbuild.building.requests import read_request
from dsbuild.building.running import Build
from dsbuild.cli import completion
from dsbuild.cli.flags import SectionedCommand
from dsbuild.cli.running import (
    EXECUTOR_SECTIONS,
    choose_executor,
    choose_workers,
    executor_flags,
    run_build,
)
from dsbuild.cli.spec_flags import given_flags, spec_flags
from dsbuild.cli.summary import format_bytes
from dsbuild.format.folder import Folder
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS
from dsbuild.system.bar import show_progress
from dsbuild.system.cpus import usable_cpus

_SECTIONS = {
    "Common options": [
        *("output_dir", "env", "policy", *(f"total_episodes_{split}" for split in SPLITS)),
        *("seed", "jobs", "only_estimate"),
    ],
    "Sizes in frames": [*(f"total_frames_{split}" for split in SPLITS), "weight_by"],
    "The game and its levels": [
        "distribution_mode",
        "env_options",
        "engine",
        *(f"levels_{split}" for split in SPLITS),
        "num_levels_train",
        "split_by",
    ],
    "Playing, and which episodes to keep": [
        "epsilon",
        "min_episode_length",
        "max_episode_length",
        "keep_outcome",
        "n_envs",
    ],
    "Frames": ["render_size", "antialias", "resize", "ground_truth", "observations"],
    "Records and shards": ["indexing", "chunk_size", "tail", "chunks_per_file", "compression"],
    **EXECUTOR_SECTIONS,
}


@click.command("build", cls=SectionedCommand, sections=_SECTIONS)
@click.argument(
    "recipe_path",
    metavar="[RECIPE.toml | OLD/spec.json]",
    required=False,
    shell_complete=completion.files,
)
@click.option(
    "-o",
    "--output-dir",
    metavar="DIR",
    shell_complete=completion.folders,
    help="The dataset's folder.",
)
@spec_flags()
@click.option(
    "--estimate",
    "only_estimate",
    is_flag=True,
    help="Only estimate time and disk, from a short sample. Needs no -o.",
)
@executor_flags
def command(
    recipe_path: str | None, output_dir: str | None, only_estimate: bool, **flags: Any
) -> None:
    """Build a dataset or a collection of games, or resume one.

    \b
    dsbuild build -o data/mine --policy ppo=0.8 --policy random=0.2
    dsbuild build -o data/games --env maze,heist --total-frames-train 1M
    dsbuild build -o data/mine   # resumes

    Flags override the recipe. In a folder that was started before, whatever neither of them gives
    comes from its spec.json. `dsbuild policy list` shows the policies.
    """
    if output_dir is None and not only_estimate:
        raise click.UsageError("Missing option '-o' / '--output-dir'.")
    given = given_flags({name: flags[name] for name in Spec.model_fields})
    recipe = read_request(recipe_path, given)
    executor, choice = choose_executor(flags, recipe.slurm), choose_workers(flags)
    if output_dir is None:
        output_dir = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    with show_progress():
        will_start = not (only_estimate or flags["dry_run"])
        build = plan_build(recipe.fields, Folder.at(output_dir), executor, choice, will_start)
    if recipe.fields and (inherited := build.inherited):
        click.echo(inherited, err=True)
    if only_estimate:
        _print_estimate(build, flags["jobs"] or usable_cpus())
    else:
        run_build(build, flags)


def _print_estimate(build: Build, jobs: int) -> None:
    click.echo("building a short sample", err=True)
    result = estimate(build)
    workers = sum(len(plan.frozen.worker_ids) for plan in build.workload.plans)
    margin = f" (within about {result.margin:.0%})" if result.margin > 0 else ""
    each = result.cpu_seconds / workers
    times = [
        f"{_duration(each * math.ceil(workers / at_once))} with {at_once:,} of "
        f"{workers:,} workers at once"
        for at_once in sorted({min(jobs, workers), workers})
    ]
    click.echo(
        f"estimated from {result.sampled_episodes:,} of {result.episodes:,} episodes, "
        f"for idle cores like this machine's\n"
        f"frames    {result.frames:,}{margin}\n"
        f"disk      {format_bytes(result.size_bytes)}\n"
        f"cache     {format_bytes(result.cache_bytes)}, if all splits are read through one\n"
        f"files     {result.files:,}, of which {result.shards:,} are shards\n"
        f"CPU time  {_duration(result.cpu_seconds)}\n"
        f"time      {'; '.join(times)}"
    )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
