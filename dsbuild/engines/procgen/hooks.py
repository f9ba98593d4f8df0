"""Hooks into Procgen's step, to get an episode's real last frame and to skip drawing.

The library's step is, in outline:

    game_step();
    if (done) game_reset();   // the next level replaces the one that just ended
    observe();                // draw, and report reward and done

so nobody ever sees an episode's last frame. All three calls are C++ virtual methods. Pointing one
game object at an edited copy of its method table turns the step into

    game_step();
    if (done) observe();      // the real last frame, in every game

and leaves it to the caller to draw the other frames, or to skip them when searching. The
library's code and every other game in the process are untouched.

Between `game_step` and `game_reset` the library only picks the next level's seed and reseeds its
random numbers. No game reads either while drawing, so the last frame is not affected.
"""

import ctypes
import functools
from ctypes import c_void_p

from dsbuild.engines.procgen import offsets
from dsbuild.engines.procgen.libenv import Libenv, library_address
from dsbuild.engines.procgen.offsets import WORD, word_at
from dsbuild.engines.procgen.state import with_next_level, without_generators

_HEADER = 2  # words of type information before a method table
_METHODS = 64  # more than any game has


class Hooks:
    """The switch for what one game does at an episode's end. Other steps draw only by `draw`."""

    def __init__(self, env: Libenv) -> None:
        game = env.game
        original = word_at(game)
        do_nothing = library_address(offsets.LIBENV_VERSION, env.library)  # only returns a constant
        self._env, self._initial_state = env, without_generators(env.get_state())
        self._original, self._do_nothing = original, do_nothing
        self._table_pointer = c_void_p.from_address(game)
        self._advancing, self._stopping, observe = _edited_tables(original, do_nothing)
        self.draw = functools.partial(ctypes.CFUNCTYPE(None, c_void_p)(observe), game)
        """Draw the current frame, and report the last step's reward and `done`."""

    def start_level(self, level_seed: int) -> None:
        """Start a level from the initial state, as some games carry state from level to level."""
        self._use(self._advancing)  # Action -1 starts the next level, and nothing else happens.
        self._env.set_state(with_next_level(self._initial_state, level_seed))
        self._env.act(-1)

    def stop_at_end(self) -> None:
        """Make the step that ends an episode draw its last frame."""
        self._use(self._stopping)

    def replace_step(self, function: int) -> None:
        """Do as `stop_at_end` does, with another function as `game_step`."""
        self._use(_table_with_step(ctypes.addressof(self._stopping) + _HEADER * WORD, function))

    def never_draw(self, shift: int) -> None:
        """Make no step draw, and have states saved and restored by other code.

        That code lies `shift` bytes after the game's own.
        """
        self._use(_searching_table(self._original, self._do_nothing, shift))

    def _use(self, table: ctypes.Array[c_void_p]) -> None:
        self._table_pointer.value = ctypes.addressof(table) + _HEADER * WORD


@functools.cache  # Also keeps the tables alive: a game's destructor is called through them.
def _edited_tables(
    original: int, do_nothing: int
) -> tuple[ctypes.Array[c_void_p], ctypes.Array[c_void_p], int]:
    advancing = _copy_table(original)
    observe = word_at(original + offsets.OBSERVE * WORD)
    advancing[_HEADER + offsets.OBSERVE] = do_nothing
    stopping = type(advancing).from_buffer_copy(advancing)
    stopping[_HEADER + offsets.GAME_RESET] = observe
    # A step in the abandoned level could affect the next: Miner keeps its count of diamonds.
    advancing[_HEADER + offsets.GAME_STEP] = do_nothing
    return advancing, stopping, observe


@functools.cache
def _searching_table(original: int, do_nothing: int, shift: int) -> ctypes.Array[c_void_p]:
    table = _copy_table(original)
    table[_HEADER + offsets.OBSERVE] = table[_HEADER + offsets.GAME_RESET] = do_nothing
    for method in (offsets.SERIALIZE, offsets.DESERIALIZE):
        table[_HEADER + method] = word_at(original + method * WORD) + shift
    return table


@functools.cache
def _table_with_step(original: int, function: int) -> ctypes.Array[c_void_p]:
    table = _copy_table(original)
    table[_HEADER + offsets.GAME_STEP] = function
    return table


def _copy_table(original: int) -> ctypes.Array[c_void_p]:
    table = c_void_p * (_HEADER + _METHODS)
    return table.from_buffer_copy(table.from_address(original - _HEADER * WORD))
