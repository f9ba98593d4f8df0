"""`dsbuild build`."""

from typing import Any

import click

from dsbuild.builder import run_job, select_workers
from dsbuild.cli.progress import EpisodeBar
from dsbuild.cli.spec_flags import given_flags, spec_flags
from dsbuild.cli.summary import print_summary
from dsbuild.cpus import usable_cpus
from dsbuild.episode import SPLITS
from dsbuild.executors.local import LocalExecutor
from dsbuild.job import plan_job, start_job
from dsbuild.manifest.merge import unfinished_workers
from dsbuild.ranges import name_workers
from dsbuild.spec.recipe import Recipe, overlay, read_recipe


@click.command("build")
@click.argument("recipe_path", metavar="[RECIPE.toml]", required=False)
@click.option("-o", "--output-dir", required=True, metavar="DIR", help="The dataset's folder.")
@spec_flags()
@click.option("--worker-id", metavar="IDS", help="Run only these workers: 12, 8-15 or 3,7.")
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Workers that run at once. Default: the usable CPUs.",
)
def command(
    recipe_path: str | None, output_dir: str, worker_id: str | None, jobs: int | None, **flags: Any
) -> None:
    """Build a dataset, or resume one.

    Flags override the recipe. In a folder that was started before, whatever neither of them gives
    comes from its spec.json.
    """
    recipe = Recipe() if recipe_path is None else read_recipe(recipe_path)
    given = overlay(recipe.fields, given_flags(flags))
    job = plan_job(given, output_dir)
    selected = select_workers(job, given, worker_id)
    job = start_job(job, given)

    todo = sorted(
        set(unfinished_workers(job.folder, job.frozen)) & set(selected or job.frozen.worker_ids)
    )
    total = sum(len(job.spec.share(split, worker)) for split in SPLITS for worker in todo)
    try:
        with EpisodeBar("building", total) as bar:
            manifest = run_job(job, todo, LocalExecutor(jobs or usable_cpus()), bar)
    except KeyboardInterrupt as stop:
        stop.add_note(f"Finished shards are kept. Resume with `{job.resume_command}`.")
        raise
    if manifest:
        print_summary(job.folder, manifest)
    else:
        waiting = unfinished_workers(job.folder, job.frozen)
        click.echo(
            f"{job.folder}: {name_workers(selected or [], 'has', 'have')} finished; "
            f"the manifest waits for {name_workers(waiting)}"
        )
