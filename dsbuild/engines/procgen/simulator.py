"""OpenAI's Procgen engine for planning: it never draws, and it saves and restores in microseconds.

The library spends nearly all of a save on writing three random generators as text. So the
simulator's game saves and restores through a second copy of the library's code, in which the two
functions for that return at once, and the one generator that affects a level is copied as bytes.
That copy is loaded from memory, creates no game and loads no pictures. Steps still run in the
original, and no other game in the process is affected.
"""

import ctypes
import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dsbuild.engines.procgen import offsets
from dsbuild.engines.procgen.engine import library_options
from dsbuild.engines.procgen.hooks import Hooks
from dsbuild.engines.procgen.libenv import (
    LIBRARY,
    MAX_STATE_BYTES,
    Libenv,
    library_address,
    memory_file,
)
from dsbuild.engines.procgen.memory import Game
from dsbuild.engines.procgen.state import World

_RETURN = 0xC3  # the x86 instruction
_RESTORE_EFFORT = 10


class SavedGame(NamedTuple):
    game: bytes
    generator: bytes


class Simulator:
    """One game that never draws, to try actions out in."""

    def __init__(self, game: str, mode: str, visual: Mapping[str, object]) -> None:
        # The visual options matter, since some objects take their shape from their picture.
        self._env = env = Libenv(library_options(game, mode, visual))
        self._hooks, self.game = Hooks(env), Game(env.game)
        self._shift = library_address(0, _library_without_generators()) - library_address(0)
        self._fields = self.game.fields
        self._generator = memoryview(self._fields.generator).cast("B")
        self._buffer = ctypes.create_string_buffer(MAX_STATE_BYTES)
        self._saved = memoryview(self._buffer).cast("B")
        self.effort = 0
        """The steps simulated so far, with each restore counted as ten."""

    def start(self, level_seed: int) -> SavedGame:
        self._hooks.start_level(level_seed)
        self._hooks.never_draw(self._shift)
        self._fields.done = self._fields.level_complete = False
        return self.save()

    def run(self, actions: Iterable[int]) -> tuple[float, int]:
        """Take the actions until the episode ends. Returns the reward and the number of steps."""
        fields, step = self._fields, self.game.step
        reward, steps = 0.0, 0
        for fields.action in actions:
            step()
            reward += fields.reward
            steps += 1
            if fields.done:
                break
        self.effort += steps
        return reward, steps

    @property
    def is_over(self) -> bool:
        return bool(self._fields.done)

    @property
    def is_won(self) -> bool:
        return bool(self._fields.level_complete)

    def world(self) -> World:
        return World(self._save_game())

    def save(self) -> SavedGame:
        return SavedGame(self._save_game(), self._generator.tobytes())

    def restore(self, state: SavedGame) -> None:
        self._env.set_state(state.game)
        self._generator[:] = state.generator
        self.effort += _RESTORE_EFFORT

    def _save_game(self) -> bytes:
        size = self._env.library.get_state(self._env.handle, 0, self._buffer, MAX_STATE_BYTES)
        return self._saved[:size].tobytes()


@functools.cache
def _library_without_generators() -> ctypes.CDLL:
    code = bytearray(LIBRARY.read_bytes())
    code[offsets.SAVE_GENERATOR] = code[offsets.LOAD_GENERATOR] = _RETURN
    # It stays open, or the loader would take the next file with that number for this library.
    descriptor = memory_file("libenv", code)
    return ctypes.CDLL(f"/proc/self/fd/{descriptor}")
