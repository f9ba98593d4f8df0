"""The function in which every executor ends."""

from dsbuild.errors import DsbuildError, RunError
from dsbuild.job import Job, require_same_policy_files
from dsbuild.manifest.logbook import forget_run, note_run
from dsbuild.progress import OnProgress, ignore
from dsbuild.rollout import Arena, Mixture
from dsbuild.writer import ShareWriter


def run_worker(job: Job, worker_id: int, on_progress: OnProgress = ignore) -> None:
    """Build or resume one share. It is safe to kill, to repeat, and to run twice at once."""
    note_run(job.folder, worker_id)
    try:
        require_same_policy_files(job)  # Hours may have passed since the job was planned.
        with Arena(job.spec) as arena:
            writer = ShareWriter(job.folder, job.frozen, worker_id, on_progress)
            writer.write(Mixture(arena).episodes)
    except Exception as error:
        is_bug = not isinstance(error, DsbuildError | OSError)
        note_run(job.folder, worker_id, repr(error) if is_bug else str(error))
        if is_bug:
            raise
        if isinstance(error, DsbuildError):
            raise type(error)(f"worker {worker_id}: {error}") from error
        raise RunError(
            f"worker {worker_id}: {error}\n"
            f"Finished shards are kept. Once that is mended, resume with `{job.resume_command}`."
        ) from error
    forget_run(job.folder, worker_id)
