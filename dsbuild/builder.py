"""Building a dataset, from the user's wishes to the manifest."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dsbuild.cpus import usable_cpus
from dsbuild.errors import UsageError
from dsbuild.executors import Executor
from dsbuild.executors.local import LocalExecutor
from dsbuild.job import Job, plan_job, start_job
from dsbuild.manifest.folder import SPEC
from dsbuild.manifest.manifest import Manifest
from dsbuild.manifest.merge import merge_workers, unfinished_workers
from dsbuild.progress import OnProgress, ignore
from dsbuild.ranges import parse_worker_ids
from dsbuild.spec import Spec
from dsbuild.spec.recipe import given_fields


def build(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None,
    output_dir: str | os.PathLike[str],
    *,
    worker_ids: Iterable[int] | None = None,
    jobs: int | None = None,
) -> Manifest | None:
    """Build or resume a dataset on this machine.

    `spec` is a `Spec`, a mapping of its fields, or the path of a recipe. In a folder that was
    started before, whatever it leaves out comes from there, so `None` resumes. `jobs` workers run
    at once; by default, one for each usable CPU.

    Returns the manifest, or None if `worker_ids` leaves other workers unfinished.
    """
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs should be at least 1, not {jobs}")
    given = given_fields(spec)
    selection = None if worker_ids is None else ",".join(map(str, worker_ids))
    job = plan_job(given, output_dir)
    selected = select_workers(job, given, selection)
    job = start_job(job, given)
    return run_job(job, selected or job.frozen.worker_ids, LocalExecutor(jobs or usable_cpus()))


def select_workers(job: Job, given: Mapping[str, Any], text: str | None) -> list[int] | None:
    """The workers that `--worker-id` names, checked before anything is written."""
    if text is None:
        return None
    if "num_workers" not in given and not (job.folder / SPEC).exists():
        raise UsageError("on a new folder, --worker-id needs --num-workers to know its share")
    return parse_worker_ids(text, len(job.frozen.worker_ids))


def run_job(
    job: Job, worker_ids: Sequence[int], executor: Executor, on_progress: OnProgress = ignore
) -> Manifest | None:
    """Run those of the workers that are unfinished. Whoever finishes last writes the manifest."""
    unfinished = set(unfinished_workers(job.folder, job.frozen))
    if todo := [worker_id for worker_id in worker_ids if worker_id in unfinished]:
        executor.run(job, todo, on_progress)
    return None if unfinished_workers(job.folder, job.frozen) else merge_workers(job.folder)
