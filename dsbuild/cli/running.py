"""Running the workers of `build` or `extend`, and saying what came of it."""

from collections.abc import Mapping
from typing import Any

import click

from dsbuild.building.executors.slurm.executor import SlurmExecutor
from dsbuild.building.running import Build
from dsbuild.cli.progress import EpisodeBar
from dsbuild.cli.summary import print_finished
from dsbuild.locations.members import members_of
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.worker_ids import name_workers


def run_build(build: Build, flags: Mapping[str, Any]) -> None:
    if isinstance(build.executor, SlurmExecutor) and flags["dry_run"]:
        click.echo(build.executor.dry_run(build.workload, build.todo), nl=False)
        return
    build, show_bar = build.start(), flags["executor"] != "slurm" or flags["wait"]
    episodes = sum(len(plan.frozen.share(split, w)) for split in SPLITS for plan, w in build.tasks)
    with EpisodeBar("building", episodes if show_bar else 0) as bar:
        built = build.run(bar)
    folder = build.workload.folder
    if built:
        print_finished(folder)
    else:
        click.echo(f"{folder}: {_what_is_left(build)}")


def _what_is_left(build: Build) -> str:
    waiting = build.workload.unfinished_workers
    ours = set(build.selected).difference(waiting)
    finished = f"{name_workers(ours, 'has', 'have')} finished; " if ours else ""
    if waiting:
        return f"{finished}the manifest waits for {name_workers(waiting)}"
    if others := [m.label for m in members_of(build.workload.folder) if m.unfinished_workers]:
        return f"{finished}the collection waits for {', '.join(others)}"
    return f"{finished}so have the others"
