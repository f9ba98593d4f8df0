"""What every executor provides, and which of a build's workers it is given."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from dsbuild.building.plan import Workload
from dsbuild.spec import Spec
from dsbuild.spec.worker_ids import parse_worker_ids
from dsbuild.system.errors import UsageError
from dsbuild.system.progress import OnProgress

_MAX_WORKER_IDS = 100_000  # as many as num_workers allows


class Executor(Protocol):
    @property
    def jobs(self) -> int | None:
        """The user's limit on processes that run at once."""

    def default_workers(self, spec: Spec) -> int:
        """The `num_workers` of a new dataset whose user named none."""

    def check(self, workload: Workload, worker_ids: Sequence[int]) -> None:
        """Raise if `run` is bound to fail. The folder is not claimed yet: leave nothing in it."""

    def run(self, workload: Workload, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        """Run or queue these workers, once the folder is claimed. Raise if one of them fails."""


@dataclass(frozen=True)
class WorkerChoice:
    """Every `num_nodes`th worker, of all or of those in `worker_ids`.

    It never depends on what is finished, so ranks agree on it whenever they start.
    """

    worker_ids: str | None = None
    node_rank: int = 0
    num_nodes: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.node_rank < self.num_nodes:
            raise UsageError(
                f"--node-rank {self.node_rank} is out of range: "
                f"with --num-nodes {self.num_nodes}, ranks are 0 to {self.num_nodes - 1}"
            )

    @classmethod
    def of(cls, worker_ids: Iterable[int] | str | None) -> Self:
        if worker_ids is None or isinstance(worker_ids, str):
            return cls(worker_ids)
        ids = list(itertools.islice(worker_ids, _MAX_WORKER_IDS + 1))
        if len(ids) > _MAX_WORKER_IDS:
            raise UsageError(f"worker_ids should hold at most {_MAX_WORKER_IDS:,} ids")
        return cls(",".join(map(str, ids)))

    @classmethod
    def from_srun(cls, environ: Mapping[str, str]) -> Self | None:
        """Those of one task of an srun step. `sbatch -n3` is one process, with SLURM_NTASKS=3."""
        if "SLURM_PTY_PORT" in environ and environ.get("SLURM_TASK_PID") != str(os.getpid()):
            return None  # Typed into the shell of `srun --pty`, which no other task listens to.
        with contextlib.suppress(KeyError, ValueError):
            if (tasks := int(environ["SLURM_STEP_NUM_TASKS"])) > 1:
                return cls(None, int(environ["SLURM_PROCID"]), tasks)
        return None

    def default_workers(self, executor: Executor, spec: Spec) -> int:
        """The workers of a new dataset or extension whose user named no number."""
        if self.worker_ids is not None:
            raise UsageError("for new episodes, --worker-id needs --num-workers to know its share")
        return executor.default_workers(spec) * self.num_nodes

    def among(self, num_workers: int) -> list[int]:
        text = self.worker_ids
        named = range(num_workers) if text is None else parse_worker_ids(text, num_workers)
        return list(named[self.node_rank :: self.num_nodes])
