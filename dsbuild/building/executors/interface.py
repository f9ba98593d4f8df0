"""What every executor provides."""

from collections.abc import Sequence
from typing import Protocol

from dsbuild.building.plan import Workload
from dsbuild.spec import Spec
from dsbuild.system.progress import OnProgress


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
