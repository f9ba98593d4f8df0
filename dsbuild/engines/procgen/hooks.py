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
from dsbuild.engines.procgen.offsets import GAME_RESET, GAME_STEP, OBSERVE, WORD, word_at
from dsbuild.engines.procgen.state import with_next_level, without_generators

_HEADER = 2  # words of type information before a method table
_METHODS = 64  # more than any game has


class Hooks:
    """The switch for what one game does at an episode's end. Other steps draw only by `draw`."""

    def __init__(self, env: Libenv) -> None:
        self._env, self._initial_state = env, without_generators(env.get_state())
        self._original = word_at(env.game)
        self._table_pointer = c_void_p.from_address(env.game)
        self._nothing = library_address(offsets.LIBENV_VERSION, env.library)  # returns a constant
        self._observe = self._own(OBSERVE)
        self.draw = functools.partial(ctypes.CFUNCTYPE(None, c_void_p)(self._observe), env.game)
        """Draw the current frame, and report the last step's reward and `done`."""

    def start_level(self, level_seed: int) -> None:
        """Start a level from the initial state, as some games carry state from level to level."""
        # A step in the abandoned level could affect the next: Miner keeps its count of diamonds.
        self._replace({GAME_STEP: self._nothing})
        self._env.set_state(with_next_level(self._initial_state, level_seed))
        self._env.act(-1)  # This starts the next level, and nothing else happens.

    def stop_at_end(self, game_step: int | None = None) -> None:
        """Make the step that ends an episode draw its last frame. `game_step` replaces its own."""
        self._replace({GAME_RESET: self._observe, GAME_STEP: game_step or self._own(GAME_STEP)})

    def never_draw(self, shift: int) -> None:
        """Make no step draw, and have states saved and restored by other code.

        That code lies `shift` bytes after the game's own.
        """
        saving = offsets.SERIALIZE, offsets.DESERIALIZE
        shifted = {method: self._own(method) + shift for method in saving}
        self._replace({GAME_RESET: self._nothing, **shifted})

    def _own(self, method: int) -> int:
        return word_at(self._original + method * WORD)

    def _replace(self, methods: dict[int, int]) -> None:
        """Give the game these functions for its methods. `observe` always does nothing."""
        table = _edited_table(self._original, (OBSERVE, self._nothing), *methods.items())
        self._table_pointer.value = ctypes.addressof(table) + _HEADER * WORD


@functools.cache  # Also keeps the tables alive: a game's destructor is called through them.
def _edited_table(original: int, *replacements: tuple[int, int]) -> ctypes.Array[c_void_p]:
    kind = c_void_p * (_HEADER + _METHODS)
    table = kind.from_buffer_copy(kind.from_address(original - _HEADER * WORD))
    for method, function in replacements:
        table[_HEADER + method] = function
    return table
