"""How much memory this process may have, and how much of it a loader's pool."""

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path

POOL_BYTES = 1 << 30

_SHARE_FOR_POOLS = 4
_RANKS_ON_A_NODE = 8
_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")


def memory_limit() -> int:
    """The machine's bytes, or fewer if a container, a scheduler or `ulimit -v` allows fewer."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(addresses)
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # A group without a limit says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def memory_for_pool(ranks: int, wanted: int = POOL_BYTES) -> int:
    """The bytes that are wanted, or fewer if the pools of a node's ranks would leave too little.

    Fewer are a power of two, so that machines whose memory differs slightly agree.
    """
    share = memory_limit() // _SHARE_FOR_POOLS // min(ranks, _RANKS_ON_A_NODE)
    return wanted if wanted <= share else 1 << share.bit_length() >> 1


def _limit_files() -> Iterator[Path]:
    """Those of our control group and of all above it, in either version of control groups."""
    try:
        lines = _OWN_GROUPS.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield _GROUPS / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / controllers / group / "memory.limit_in_bytes"
