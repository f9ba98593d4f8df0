"""The progress of workers on other machines, read from the receipts that they publish."""

import contextlib
from collections.abc import Sequence

from dsbuild.building.plan import Plan, Workload
from dsbuild.format.receipt import Receipt
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError
from dsbuild.system.progress import OnProgress, Progress


class ProgressPoller:
    """Make it before the workers start: its first reports are what earlier runs did."""

    def __init__(
        self, workload: Workload, worker_ids: Sequence[int], on_progress: OnProgress
    ) -> None:
        self._datasets = [_DatasetPoller(plan, worker_ids, on_progress) for plan in workload.plans]
        self.poll()

    def poll(self) -> None:
        for dataset in self._datasets:
            dataset.poll()


class _DatasetPoller:
    def __init__(self, plan: Plan, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        self._plan, self._on_progress = plan, on_progress
        unfinished = set(plan.unfinished_workers).intersection(worker_ids)
        self._watched = {w: Progress(w, env=plan.spec.env) for w in sorted(unfinished)}
        self._last_read: dict[tuple[Split, int], Receipt] = {}

    def poll(self) -> None:
        unfinished = set(self._plan.unfinished_workers)
        for worker_id in list(self._watched):
            for split in SPLITS:
                self._read_new_receipts(split, worker_id)
            self._on_progress(self._watched[worker_id])
            if worker_id not in unfinished:
                del self._watched[worker_id]

    def _read_new_receipts(self, split: Split, worker_id: int) -> None:
        folder, last = self._plan.folder, self._last_read.get((split, worker_id))
        with contextlib.suppress(DataError):  # Its worker will say what is damaged.
            for receipt, _ in folder.receipts(self._plan.frozen, split, worker_id, after=last):
                for entry in receipt.new_episodes:
                    before = self._watched[worker_id]
                    self._watched[worker_id] = before.after(entry.outcome, entry.length)
                self._last_read[split, worker_id] = receipt
