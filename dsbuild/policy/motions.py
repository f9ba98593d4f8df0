"""Watches entities move inside a running Procgen game.

Saving the state to read a position would cost many times as much as a step of physics.
"""

import ctypes

from dsbuild.engines.procgen import ProcgenEngine

_ENTITIES_OFFSET = 0x6830  # of `BasicAbstractGame::entities` in the pinned binary
_SHARED_POINTER_BYTES = 16


def live_motion(engine: ProcgenEngine, entity: int = 0) -> "memoryview[float]":
    """A view of x, y, vx and vy. Entity 0 is the agent; `read_world` lists the others.

    It dangles, and must not be read, once the engine is reset, restored or closed.
    """
    game = ctypes.addressof(engine._hooks._table_pointer)
    entities = ctypes.c_size_t.from_address(game + _ENTITIES_OFFSET).value
    address = ctypes.c_size_t.from_address(entities + entity * _SHARED_POINTER_BYTES).value
    return memoryview((ctypes.c_char * 16).from_address(address)).cast("B").cast("f")
