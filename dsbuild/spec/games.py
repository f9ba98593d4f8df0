"""Facts about Procgen's games, known without loading an engine.

Procgen ends the whole process on a bad option, so specs are checked against these tables first.
"""

from collections.abc import Mapping
from typing import NamedTuple

from dsbuild.spec.environment import EnvInfo

_COMMON = ("easy", "hard")
MODES = {
    "bigfish": _COMMON,
    "bossfight": _COMMON,
    "caveflyer": (*_COMMON, "memory"),
    "chaser": (*_COMMON, "extreme"),
    "climber": _COMMON,
    "coinrun": _COMMON,
    "dodgeball": (*_COMMON, "extreme", "memory"),
    "fruitbot": _COMMON,
    "heist": (*_COMMON, "memory"),
    "jumper": (*_COMMON, "memory"),
    "leaper": (*_COMMON, "extreme"),
    "maze": (*_COMMON, "memory"),
    "miner": (*_COMMON, "memory"),
    "ninja": _COMMON,
    "plunder": _COMMON,
    "starpilot": (*_COMMON, "extreme"),
}
MODE_CODES = {"easy": 0, "hard": 1, "extreme": 2, "memory": 10}

RETURN_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "bigfish": {"easy": (1, 40), "hard": (0, 40)},
    "bossfight": {"easy": (0.5, 13), "hard": (0.5, 13)},
    "caveflyer": {"easy": (3.5, 12), "hard": (2, 13.4)},
    "chaser": {"easy": (0.5, 13), "hard": (0.5, 14.2)},
    "climber": {"easy": (2, 12.6), "hard": (1, 12.6)},
    "coinrun": {"easy": (5, 10), "hard": (5, 10)},
    "dodgeball": {"easy": (1.5, 19), "hard": (1.5, 19)},
    "fruitbot": {"easy": (-1.5, 32.4), "hard": (-0.5, 27.2)},
    "heist": {"easy": (3.5, 10), "hard": (2, 10)},
    "jumper": {"easy": (1, 10), "hard": (1, 10)},
    "leaper": {"easy": (1.5, 10), "hard": (1.5, 10)},
    "maze": {"easy": (5, 10), "hard": (4, 10)},
    "miner": {"easy": (1.5, 13), "hard": (1.5, 20)},
    "ninja": {"easy": (3.5, 10), "hard": (2, 10)},
    "plunder": {"easy": (4.5, 30), "hard": (3, 30)},
    "starpilot": {"easy": (2.5, 64), "hard": (1.5, 35)},
}
"""The returns that normalise to 0 and 1, from the Procgen paper (Cobbe et al., 2020)."""

VISUAL_OPTIONS = {
    "center_agent": True,
    "paint_vel_info": False,
    "restrict_themes": False,
    "use_backgrounds": True,
    "use_monochrome_assets": False,
}
"""Each option's default in OpenAI's Python package. The C library has other defaults."""
BACKGROUND_SEED = "background_seed"
ENV_OPTIONS = (*VISUAL_OPTIONS, BACKGROUND_SEED)

LAYOUT_GAMES = ("climber", "coinrun", "heist", "maze", "ninja")
"""The games with a fixed geometry that comes up again under other level seeds."""
THEMES_SET_HIT_BOXES = ("bigfish", "bossfight", "fruitbot")
"""The games in which `restrict_themes` changes the play. No other option does, in any game."""

LEFT_DOWN, LEFT, LEFT_UP, DOWN, NOOP, UP, RIGHT_DOWN, RIGHT, RIGHT_UP, FIRE = range(10)
OBSERVATION_SIZE, MAX_RENDER_SIZE = 64, 1024
PROCGEN_INFO = EnvInfo(
    frame_shape=(OBSERVATION_SIZE, OBSERVATION_SIZE, 3),
    num_actions=15,
    action_names=(
        *("left+down", "left", "left+up", "down", "noop", "up", "right+down", "right", "right+up"),
        *("d", "a", "w", "s", "q", "e"),
    ),
    noop_action=NOOP,
)

_TIME_LIMITS = {"bigfish": 6000, "bossfight": 4000, "leaper": 500, "maze": 500, "plunder": 4000}


def is_list(env: object) -> bool:
    """Whether a value of `env` asks for a collection. A Gymnasium id may have a comma."""
    if isinstance(env, str):
        return ":" not in env.partition(",")[0] and ("," in env or env.strip().lower() == "all")
    return isinstance(env, list | tuple)


def changed_options(options: Mapping[str, object]) -> dict[str, object]:
    """Those of a game's `ENV_OPTIONS` that are not at their default. Raises `ValueError`."""
    for name, value in options.items():
        if name in VISUAL_OPTIONS and not isinstance(value, bool):
            raise ValueError(f"{name} should be true or false, not {value!r}")
    seed = options.get(BACKGROUND_SEED)
    if seed is not None and (type(seed) is not int or not 0 <= seed < 2**63):
        raise ValueError(f"{BACKGROUND_SEED} should be a whole number from 0 on, not {seed!r}")
    return {name: value for name, value in options.items() if value != VISUAL_OPTIONS.get(name)}


def time_limit(game: str, mode: str) -> int:
    """The number of steps after which the game itself ends an episode."""
    return 2000 if (game, mode) == ("jumper", "memory") else _TIME_LIMITS.get(game, 1000)


class GameFacts(NamedTuple):
    """What is known of a game in one mode, without playing it."""

    time_limit: int
    return_range: tuple[float, float] | None
    repeats_layouts: bool


GAMES = {
    name: {
        mode: GameFacts(time_limit(name, mode), RETURN_RANGES[name].get(mode), name in LAYOUT_GAMES)
        for mode in modes
    }
    for name, modes in MODES.items()
}
