"""A worker: it plays its share of the episodes, and writes them. Every executor ends here."""

from dsbuild.building.logs import forget_run, record_run
from dsbuild.building.plan import Plan, Task
from dsbuild.building.resuming import require_same_policy_files
from dsbuild.locations.publishing import cancelled, is_cancelled
from dsbuild.play.player import PolicyMixture
from dsbuild.play.policy_checks import require_same_agent
from dsbuild.play.recorder import Recorder
from dsbuild.system.errors import DataError, RunError
from dsbuild.system.failures import as_dsbuild_error
from dsbuild.system.progress import OnProgress, ignore
from dsbuild.writing.shares import ShareWriter


def run_worker(plan: Plan, worker_id: int, on_progress: OnProgress = ignore) -> None:
    """Build or resume one share. It is safe to kill, to repeat, and to run twice at once."""
    record_run(plan.folder, worker_id)
    try:
        require_same_policy_files(plan)  # Hours may have passed since the plan was made.
        with Recorder(plan.frozen.spec) as recorder:
            mixture = PolicyMixture(recorder, plan.policies)
            for label, policy in mixture.policies.items():
                require_same_agent(plan.frozen, label, policy)
            ShareWriter(plan.folder, plan.frozen, worker_id, on_progress).write(mixture.episodes)
    except Exception as error:
        if is_cancelled(plan.folder, plan.frozen.of_worker(worker_id)):
            forget_run(plan.folder, worker_id)
            raise cancelled(plan.folder) from None
        ours = as_dsbuild_error(error)
        record_run(plan.folder, worker_id, str(ours) if ours else repr(error))
        if not ours:
            raise
        if ours is error:
            # The kinds of DataError take other arguments than a message.
            kind = DataError if isinstance(error, DataError) else type(ours)
            raise kind(f"{Task(plan, worker_id)}: {error}") from error
        raise RunError(
            f"{Task(plan, worker_id)}: {ours}\n"
            f"Finished shards are kept. Once that is fixed, resume with `{plan.resume_command}`."
        ) from error
    forget_run(plan.folder, worker_id)
