"""The Ray executor: it joins a cluster, checks its nodes, and runs a task for each worker."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from dsbuild.building.executors.polling import ProgressPoller
from dsbuild.building.executors.ray import node
from dsbuild.building.executors.ray.user_files import UserFiles
from dsbuild.building.logs import record_run
from dsbuild.building.plan import Task, Workload
from dsbuild.format.folder import Folder
from dsbuild.spec import Spec
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import RunError, UsageError, import_extra
from dsbuild.system.forks import cached_property
from dsbuild.system.progress import OnProgress
from dsbuild.system.storage import SCRATCH
from dsbuild.system.user_code import stdout_to_stderr
from dsbuild.system.version import __version__

_MAX_RETRIES = 5
_POLL_SECONDS = 1
_INSPECTION_SECONDS = 300
_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` makes Ray upload the working folder
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class RayExecutor:
    address: str | None = None
    jobs: int | None = None
    """Workers that run at once in the whole cluster. By default, one for each CPU."""

    def default_workers(self, spec: Spec) -> int:
        if cpus := int(self._ray.cluster_resources().get("CPU", 0)):
            return cpus
        raise UsageError("the Ray cluster has no CPUs yet, so give --num-workers")

    def check(self, workload: Workload, worker_ids: Sequence[int]) -> None:
        ray, folder = self._ray, workload.folder.resolved()
        pin = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        inspect = ray.remote(num_cpus=0, max_retries=0)(node.inspect)
        with _test_file(folder) as token:
            answers = [
                (host, inspect.options(scheduling_strategy=pin(host["NodeID"], soft=False)))
                for host in ray.nodes()
                if host["Alive"] and host["Resources"].get("CPU")
            ]
            answers = [(host, task.remote(folder, token, __version__)) for host, task in answers]
            problems = [
                f"  node {host['NodeID'][:8]} ({host['NodeManagerHostname']}) {problem}\n"
                for host, answer in answers
                if (problem := self._problem(answer))
            ]
        if problems:
            raise UsageError(
                f"not every Ray node can build in {folder}\n{''.join(problems)}"
                f"Each needs this dsbuild, and the folder on a shared file system at that path, "
                f"or in a bucket for which the node has credentials."
            )

    def run(self, workload: Workload, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        ray, poller = self._ray, ProgressPoller(workload, worker_ids, on_progress)
        remote = ray.remote(num_cpus=1, max_retries=_MAX_RETRIES, scheduling_strategy="SPREAD")
        work = remote(node.work)
        shipped = {
            plan.spec.env: (
                ray.put(replace(plan, folder=plan.folder.resolved())),
                ray.put(UserFiles.pack(plan)),
            )
            for plan in workload.plans
        }
        waiting = deque(workload.tasks(worker_ids))
        at_once = self.jobs or len(waiting)
        running: dict[Any, Task] = {}
        try:
            while waiting or running:
                while waiting and len(running) < at_once:
                    plan, worker_id = next_task = waiting.popleft()
                    running[work.remote(*shipped[plan.spec.env], worker_id)] = next_task
                done, _ = ray.wait(list(running), num_returns=len(running), timeout=_POLL_SECONDS)
                poller.poll()
                for task in done:
                    self._require_success(running.pop(task), task)
        finally:
            for task in running:
                ray.cancel(task)

    @cached_property
    def _ray(self) -> Any:
        return _connect(self.address)

    def _problem(self, answer: Any) -> str | None:
        errors = self._ray.exceptions
        try:
            problem: str | None = self._ray.get(answer, timeout=_INSPECTION_SECONDS)
        except errors.GetTimeoutError:
            return "does not answer"
        except errors.RayTaskError as error:
            return f"can't run dsbuild: {str(error).strip().splitlines()[-1]}"
        except errors.RayError:
            return None  # The node is gone, and so will get no work.
        return problem

    def _require_success(self, worker: Task, task: Any) -> None:
        errors = self._ray.exceptions
        try:
            failure = self._ray.get(task)
        except errors.RayTaskError as error:
            raise RunError(f"{worker} failed unexpectedly:\n{error}") from None
        except errors.RayError as error:
            cause = f"was lost, and so were its {_MAX_RETRIES} retries: {error}"
            record_run(worker.plan.folder, worker.worker_id, cause)
            raise RunError(f"{worker} {cause}") from None
        if failure:
            raise failure


@contextlib.contextmanager
def _test_file(folder: Folder) -> Iterator[str]:
    """A new file in the folder. Afterwards it is gone, with any folders that were made for it."""
    scratch = folder.path / SCRATCH
    made = [path for path in (scratch, *scratch.parents) if not path.exists()]
    token = f"{SCRATCH}/probe-{secrets.token_hex(8)}"
    try:
        try:
            folder.storage.publish_bytes(b"", token)
        except OSError as error:
            raise UsageError(f"can't write to {folder}: {error.strerror or error}") from None
        yield token
    finally:
        with contextlib.suppress(OSError):
            folder.storage.remove(token)
        for path in made:
            with contextlib.suppress(OSError):
                path.rmdir()


def _connect(address: str | None) -> Any:
    """The module `ray`, connected until this process ends."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    ray = import_extra("ray", extra="ray", purpose="--executor ray")
    if ray.is_initialized():
        return ray
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address not in ("auto", "local"):
        _require_listener(address)
    own = {"num_cpus": usable_cpus(), "include_dashboard": False} if address == "local" else {}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with stdout_to_stderr():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise RunError(f"can't use Ray at {address}: {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts its own handler in.
    return ray


def _require_listener(address: str) -> None:
    """Raise unless something answers there. Ray would retry a wrong address for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or (10001 if parts.scheme == "ray" else None)
        if not (parts.hostname and port and parts.scheme in ("", "ray")):
            raise ValueError
    except ValueError:
        raise UsageError(
            f"a Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}"
        ) from None
    try:
        socket.create_connection((parts.hostname, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise RunError(f"no Ray cluster answers at {address}: {error}") from None
