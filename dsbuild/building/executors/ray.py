"""The Ray executor: it joins a cluster, checks its nodes, and runs a task for each worker.

Ray itself is imported only when there is work for it.
"""

import contextlib
import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from dsbuild.building.logs import ProgressPoller, record_run
from dsbuild.building.plan import Plan, Task, Workload
from dsbuild.building.worker import run_worker
from dsbuild.engines.backends import backend
from dsbuild.format.folder import Folder
from dsbuild.format.layout import SPEC
from dsbuild.play.policies.loading import load_policy
from dsbuild.spec import Spec
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import DsbuildError, RunError, UsageError, import_extra
from dsbuild.system.forks import cached_property
from dsbuild.system.progress import OnProgress
from dsbuild.system.storage import SCRATCH
from dsbuild.system.user_code import add_import_path, stdout_to_stderr
from dsbuild.system.version import __version__

_UserFiles: TypeAlias = dict[Path, dict[str, bytes]]
"""Files for nodes that may lack them: by the folder where Python finds them, and by name."""

_MAX_RETRIES = 5
_POLL_SECONDS = 1
_CONNECT_SECONDS = 10
_INSPECTION_SECONDS = 300
_FILE_SYSTEM_LAG_SECONDS = 10
_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` makes Ray upload the working folder
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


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
        inspect = ray.remote(num_cpus=0, max_retries=0)(_inspect_node)
        with _test_file(folder) as token:
            asked = []
            for node in ray.nodes():
                if node["Alive"] and node["Resources"].get("CPU"):
                    pinned = inspect.options(scheduling_strategy=pin(node["NodeID"], soft=False))
                    asked.append((node, pinned.remote(folder, token, __version__)))
            problems = [
                f"  node {node['NodeID'][:8]} ({node['NodeManagerHostname']}) {problem}\n"
                for node, answer in asked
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
        work = remote(_work_on_node)
        waiting = deque(workload.tasks(worker_ids))
        # Packing runs a plan's code, which the user has named only if it has workers to run.
        plans = {plan.spec.env: plan for plan, _ in waiting}
        shipped = {
            env: (ray.put(replace(plan, folder=plan.folder.resolved())), ray.put(_user_files(plan)))
            for env, plan in plans.items()
        }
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


def _inspect_node(folder: Folder, token: str, version: str) -> str | None:
    """What keeps this node from joining a build whose driver wrote `token`, if anything."""
    if version != __version__:
        return f"has dsbuild {__version__}, not {version}"
    try:
        if not _soon(lambda: folder.storage.exists(token)):
            return "does not see the same folder"
        folder.storage.replace_bytes(b"", token)
    except DsbuildError as error:
        return f"can't use the folder: {str(error).splitlines()[0]}"
    except OSError:
        return "may not write to the folder"
    return None


def _work_on_node(plan: Plan, files: _UserFiles, worker_id: int) -> DsbuildError | None:
    """Run a worker, and return its error, if any: Ray would wrap a raised one in a traceback."""
    try:
        # A node that joined late was never inspected, and must not build on a disk of its own.
        folder = plan.folder
        if not _soon(lambda: folder.storage.exists(SPEC)) or folder.frozen_spec() != plan.frozen:
            raise RunError(f"worker {worker_id} ran on a node that does not see {plan.folder}")
        with _unpacked(files, plan) as here:
            run_worker(here, worker_id)
    except DsbuildError as error:
        return error
    return None


def _soon(is_there: Callable[[], bool]) -> bool:
    """Whether a file shows up in time. A network file system may be slow to show another's."""
    deadline = time.monotonic() + _FILE_SYSTEM_LAG_SECONDS
    while not is_there():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def _user_files(plan: Plan) -> _UserFiles:
    """Policy files, and the modules that loading the user's code imports from beside it."""
    spec = plan.spec
    info = backend(spec).describe(spec)
    files: defaultdict[Path, set[Path]] = defaultdict(set)
    for policy in plan.policies:
        if policy.is_code:
            load_policy(policy, spec, info)
        if path := policy.path:
            neighbours = _imported_from(path.parent) if policy.is_code else ()
            files[path.parent].update([path, *neighbours])
    if spec.env_module or any(policy.kind == "module" for policy in plan.policies):
        files[Path.cwd()].update(_imported_from(Path.cwd()))
    return {
        folder: {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        for folder, paths in files.items()
    }


@contextlib.contextmanager
def _unpacked(user_files: _UserFiles, plan: Plan) -> Iterator[Plan]:
    """The plan as this node can run it.

    A folder that the node sees too is used in place, along with any data that lies in it.
    """
    with tempfile.TemporaryDirectory(prefix="dsbuild-") as scratch:
        places = {}
        for number, (folder, files) in enumerate(user_files.items()):
            is_here = all(_holds(folder / name, data) for name, data in files.items())
            places[folder] = folder if is_here else _write(files, Path(scratch, str(number)))
            add_import_path(places[folder])
        policies = tuple(p.moved(lambda f: places[f.parent] / f.name) for p in plan.policies)
        yield replace(plan, policies=policies)


def _imported_from(folder: Path) -> Iterator[Path]:
    """The loaded modules whose paths follow from their names, unlike a virtual environment's."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and name.partition(".")[0] not in ("dsbuild", "__main__"):
            stem = folder.joinpath(*name.split("."))
            if Path(file) in (stem.with_suffix(".py"), stem / "__init__.py"):
                yield Path(file)


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.read_bytes() == data
    except OSError:
        return False


def _write(files: dict[str, bytes], folder: Path) -> Path:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
