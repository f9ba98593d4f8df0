"""How many CPUs this process may really use."""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath


def usable_cpus() -> int:
    """The least that CPU affinity, control groups and Slurm allow."""
    has_affinity = hasattr(os, "sched_getaffinity")
    affinity = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(filter(None, [affinity, cgroup_cpus(Path("/")), slurm_cpus(os.environ)]))


def slurm_cpus(environ: Mapping[str, str]) -> int | None:
    """This task's part of its job. Not every cluster enforces it."""
    with contextlib.suppress(KeyError, ValueError):
        return max(1, int(environ["SLURM_CPUS_PER_TASK"]))
    with contextlib.suppress(KeyError, ValueError, IndexError, ZeroDivisionError):
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
        tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
        tasks_here = tasks[int(environ["SLURM_NODEID"])] if tasks else 1
        return max(1, int(environ["SLURM_CPUS_ON_NODE"]) // tasks_here)
    return None


def cgroup_cpus(root: Path) -> int | None:
    """The tightest quota on this process's control group or one above it, rounded up."""
    quotas = [quota for group in control_groups("cpu", root) if (quota := _quota(group))]
    return math.ceil(min(quotas)) if quotas else None


def control_groups(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, for "cpu" or "memory".

    A container may see its own group as the top one, under a name that doesn't exist there.
    """
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                for mount in {controllers, controller} if controllers else {""}:
                    yield from (root / "sys/fs/cgroup" / mount / g for g in (group, *group.parents))


def _quota(group: Path) -> float | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # version 2, version 1
        with contextlib.suppress(OSError, ValueError):
            quota, period = " ".join((group / name).read_text() for name in names).split()
            return int(quota) / int(period) if quota.isdigit() else None
    return None
