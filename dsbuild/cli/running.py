"""What `build` and `extend` share: the flags that say where workers run, and running them."""

import os
from collections.abc import Mapping
from typing import Any

import click

from dsbuild.building.executors.interface import Executor, WorkerChoice
from dsbuild.building.executors.local import LocalExecutor
from dsbuild.building.executors.ray import RayExecutor
from dsbuild.building.executors.slurm.executor import SlurmExecutor
from dsbuild.building.executors.slurm.settings import SlurmSettings
from dsbuild.building.running import Build
from dsbuild.cli.flags import Choice, combined, jobs_option
from dsbuild.cli.progress import EpisodeBar
from dsbuild.cli.summary import print_finished
from dsbuild.locations.members import members_of
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.values import flag_name
from dsbuild.spec.worker_ids import name_workers
from dsbuild.system.bar import Terminal
from dsbuild.system.errors import UsageError

_POSITIVE = click.IntRange(min=1)
_METAVARS = {"partition": "NAME", "account": "NAME", "time": "TIME", "mem": "SIZE", "setup": "LINE"}
_ONLY_FOR = {
    **dict.fromkeys(["node_rank", "num_nodes"], "local"),
    **dict.fromkeys([*SlurmSettings.model_fields, "sbatch_option", "dry_run", "wait"], "slurm"),
    "ray_address": "ray",
}
_OPTIONS = [
    click.option("--worker-id", metavar="IDS", help="Run only these workers: 12, 8-15 or 3,7."),
    jobs_option("Workers that run at once on a machine (Ray: in all)"),
    click.option(
        "--node-rank", type=int, metavar="R", help="Run every Nth worker, from the Rth on."
    ),
    click.option(
        "--num-nodes",
        type=_POSITIVE,
        metavar="N",
        help="The N of --node-rank. Under srun, both come from Slurm.",
    ),
    click.option(
        "--executor",
        type=Choice(["local", "slurm", "ray"]),
        default="local",
        help="Where workers run. Default: local.",
    ),
    *(
        click.option(
            flag_name(name),
            metavar=_METAVARS.get(name, "N"),
            multiple=name == "setup",
            help=f"{field.description} {f'Default: {field.default}.' if field.default else ''}",
        )
        for name, field in SlurmSettings.model_fields.items()
    ),
    click.option(
        "--sbatch-option",
        metavar="KEY[=VALUE]",
        multiple=True,
        help="Any other option of sbatch, like qos=high. Repeatable.",
    ),
    click.option("--dry-run", is_flag=True, help="Print the scripts, and write nothing."),
    click.option("--wait", is_flag=True, help="Follow the jobs, and fail if they do."),
    click.option(
        "--ray-address",
        metavar="ADDRESS",
        help="HOST:PORT, ray://HOST:PORT or auto. Default: RAY_ADDRESS, or a new local Ray.",
    ),
]
executor_flags = combined(_OPTIONS)
EXECUTOR_SECTIONS = {
    "Sharing out the work": ["num_workers", "executor", "worker_id", "node_rank", "num_nodes"],
    **{
        f"With --executor {executor}": [name for name in _ONLY_FOR if _ONLY_FOR[name] == executor]
        for executor in ("slurm", "ray")
    },
}


def choose_executor(flags: Mapping[str, Any], recipe_slurm: Mapping[str, Any]) -> Executor:
    given = {k: v for k, v in flags.items() if v is not None and v is not False and v != ()}
    for name, executor in _ONLY_FOR.items():
        if name in given and executor != flags["executor"]:
            raise UsageError(f"{flag_name(name)} is only for --executor {executor}")
    if flags["executor"] == "ray":
        return RayExecutor(flags["ray_address"], flags["jobs"])
    if flags["executor"] == "slurm":
        pairs = (text.partition("=") for text in flags["sbatch_option"])
        options = {key: value if equals else True for key, equals, value in pairs}
        named = {name: given[name] for name in SlurmSettings.model_fields if name in given}
        settings = SlurmSettings.parse(recipe_slurm, options, named)
        return SlurmExecutor(settings, flags["jobs"], flags["wait"], say=Terminal.write)
    return LocalExecutor(flags["jobs"])


def choose_workers(flags: Mapping[str, Any]) -> WorkerChoice:
    """srun's ranks count only if the user has not shared out the work in some other way."""
    worker_ids, rank, num_nodes = flags["worker_id"], flags["node_rank"], flags["num_nodes"]
    if (rank is None) != (num_nodes is None):
        raise UsageError("--node-rank and --num-nodes go together; give both")
    is_open = flags["executor"] == "local" and worker_ids is None and rank is None
    if is_open and (ranks := WorkerChoice.from_srun(os.environ)):
        click.echo(
            f"taking --node-rank {ranks.node_rank} --num-nodes {ranks.num_nodes} from Slurm",
            err=True,
        )
        return ranks
    return WorkerChoice(worker_ids, rank or 0, num_nodes or 1)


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
        waiting = {worker for member in members_of(folder) for worker in member.unfinished_workers}
        left = name_workers(waiting) if waiting else "the last worker to merge"
        click.echo(f"{folder}: the manifest waits for {left}")
