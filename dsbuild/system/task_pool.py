"""Sharing a long task among processes or threads, and showing how far it is."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from dsbuild.system.arguments import whole_number
from dsbuild.system.bar import open_bar, show_progress
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.processes import Emit, run_tasks
from dsbuild.system.startup import reuse_freed_memory

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCHES_PER_JOB = 8
_SECONDS_WORTH_PROCESSES = 3


@dataclass(frozen=True)
class TaskPool:
    """A pool of `jobs` threads or processes, which maps a function and shows a progress bar."""

    jobs: int | None = None
    """How many run at once. None is one for each usable CPU, or one if there is little to do."""

    def __post_init__(self) -> None:
        if self.jobs is not None:
            whole_number("jobs", self.jobs, 1)

    def in_threads(
        self, label: str, unit: str, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """A result for each item, in order, from threads. The work should release the GIL."""
        pool, results = ThreadPoolExecutor(self.jobs or usable_cpus()), []
        try:
            with open_bar(label, len(items), unit) as bar:
                for result in pool.map(function, items):
                    results.append(result)
                    bar.advance()
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def quietly(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results of `in_threads` without a bar, for a step too short to deserve one."""
        with show_progress(False):
            return self.in_threads("", "", function, items)

    def in_processes(
        self,
        label: str,
        unit: str,
        function: Callable[[Sequence[Item]], Iterable[Result]],
        items: Sequence[Item],
        *,
        seconds: float,
        warm_up: Callable[[], None] | None = None,
    ) -> list[Result]:
        """A result for each item, in order. `function` gets runs of neighbours.

        `seconds` is a rough guess at the time that one core would need.
        """
        jobs = self.jobs or (usable_cpus() if seconds > _SECONDS_WORTH_PROCESSES else 1)
        size = max(1, len(items) // (jobs * _BATCHES_PER_JOB) if jobs > 1 else len(items))
        batches = list(enumerate(items[at : at + size] for at in range(0, len(items), size)))
        with open_bar(label, len(items), unit) as bar:
            finished = run_tasks(
                functools.partial(_run_batch, function),
                batches,
                jobs=jobs,
                on_event=bar.advance,
                warm_up=functools.partial(_prepare_host, warm_up),
                name=lambda _: f"a process that was {label} {unit}",
            )
            with contextlib.closing(finished):
                results = {number: found for (number, _), found in finished}
        return [result for number in sorted(results) for result in results[number]]


def _prepare_host(warm_up: Callable[[], None] | None) -> None:
    reuse_freed_memory()
    if warm_up:
        warm_up()


def _run_batch(
    function: Callable[[Sequence[Item]], Iterable[Result]],
    batch: tuple[int, Sequence[Item]],
    emit: Emit,
) -> list[Result]:
    results = []
    for result in function(batch[1]):
        results.append(result)
        emit(1)
    return results
