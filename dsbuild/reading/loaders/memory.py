"""How much memory this process may have, and how much of it a loader's pool."""

import contextlib
import itertools
import os
import resource

from dsbuild.system.cpus import control_groups

POOL_BYTES = 1 << 30

_MEMORY_TO_POOLS = 4
"""The pools of a node take at most a quarter of its memory."""
_RANKS_ON_A_NODE = 8
_LIMIT_FILES = "memory.max", "memory.limit_in_bytes"  # in versions 2 and 1 of control groups


def memory_limit() -> int:
    """The machine's bytes, or fewer if a container, a scheduler or `ulimit -v` allows fewer."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(addresses)
    for group, name in itertools.product(control_groups("memory"), _LIMIT_FILES):
        with contextlib.suppress(OSError, ValueError):  # A group without a limit says "max".
            limits.append(int((group / name).read_text()))
    return min(limits)


def memory_for_pool(ranks: int, wanted: int = POOL_BYTES) -> int:
    """The bytes that are wanted, or fewer if the pools of a node's ranks would leave too little.

    Fewer are a power of two, so that machines whose memory differs slightly agree.
    """
    most = memory_limit() // _MEMORY_TO_POOLS // min(ranks, _RANKS_ON_A_NODE)
    return wanted if wanted <= most else 1 << most.bit_length() >> 1
