"""OpenAI's Procgen engine, which plays levels and draws their observations."""

import hashlib
import itertools
import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from dsbuild.engines.interface import Engine, Rollout, Step, Steps, procgen_ending
from dsbuild.engines.procgen import offsets
from dsbuild.engines.procgen.hooks import Hooks
from dsbuild.engines.procgen.libenv import LIBRARY, Libenv, library_address, load_library
from dsbuild.engines.procgen.memory import Game
from dsbuild.engines.procgen.state import layout_hash, read_world
from dsbuild.spec import Spec, games
from dsbuild.spec.environment import Action, EnvInfo, Frames
from dsbuild.spec.episode import Ending
from dsbuild.system.errors import UsageError

Snapshot = tuple[bytes, int]  # the library's saved state, and the steps taken in the episode

_TRAIL_STEPS = 9
"""How long the trail of an enemy in CoinRun lasts."""

SLOTS = 16
"""The frames that a canvas holds. They fit the cache, and OpenCV starts no threads for them."""


class Canvas:
    """Room to draw a game's observations in.

    The library draws BGRA and converts it to RGB byte by byte. OpenCV converts one frame in a third
    of that time, and a row of frames in a sixth.
    """

    def __init__(self, game: Game) -> None:
        import cv2  # Late, because a process that only plans a build has no use for it.

        self._convert, self._to_rgb = cv2.cvtColor, cv2.COLOR_BGRA2RGB
        size = games.OBSERVATION_SIZE
        self._pixels = np.empty((SLOTS, size * size, 4), np.uint8)
        self._draw_slot = [game.drawing(slot.ctypes.data, size, False) for slot in self._pixels]

    def draw(self, frame: Frames) -> None:
        """Draw the game as it is now into `frame`."""
        self._draw_slot[0]()
        self._convert(self._pixels[:1], self._to_rgb, frame.reshape(1, -1, 3))

    def drawing_after(self, actions: Iterator[int]) -> Iterator[int]:
        """The next `SLOTS` actions. Once each has been taken, the game is drawn into a slot."""
        upcoming = list(itertools.islice(actions, SLOTS))  # Drawing evicts Python from the cache.
        for draw, action in zip(self._draw_slot, upcoming, strict=False):
            yield action
            draw()

    def copy_to(self, frames: Frames) -> None:
        """Fill these frames from the first slots."""
        if count := len(frames):
            self._convert(self._pixels[:count], self._to_rgb, frames.reshape(count, -1, 3))


def library_options(
    game: str, mode: str, visual: Mapping[str, object], level_seed: int = 0
) -> dict[str, bool | int | bytes]:
    """Options under which the library plays only `level_seed`."""
    if mode not in games.MODES.get(game, ()) or visual.keys() - games.ENV_OPTIONS:
        raise ValueError(f"Procgen has no game {game!r} with mode {mode!r} and options {visual}")
    return {
        "env_name": game.encode(),
        "distribution_mode": games.MODE_CODES[mode],
        "num_actions": len(games.PROCGEN_INFO.action_names),
        "start_level": level_seed,
        "num_levels": 1,  # without it, start_level is ignored
        "rand_seed": 0,
        **{name: bool(visual.get(name, value)) for name, value in games.VISUAL_OPTIONS.items()},
    }


class ProcgenEngine(Engine):
    """One game in the library. It draws only when asked to, and can be saved and restored."""

    info = games.PROCGEN_INFO

    def __init__(
        self, game: str = "coinrun", mode: str = "hard", visual: Mapping[str, object] | None = None
    ) -> None:
        self._env = Libenv(library_options(game, mode, visual or {}))
        self._hooks = Hooks(self._env)
        self.game = Game(self._env.game)
        self._canvas = Canvas(self.game)
        self._name = game
        self._background_seed = (visual or {}).get(games.BACKGROUND_SEED)
        self._has_trails = game == "coinrun"
        self._time_limit = games.time_limit(game, mode)
        self._steps = 0

    @property
    def level_seed(self) -> int:
        """The level being played, as the library reports it."""
        return self._env.level_seed.value

    def reset(self, level_seed: int) -> Frames:
        self.start(level_seed)
        self._hooks.draw()
        return self._env.frame

    def start(self, level_seed: int) -> None:
        self._hooks.start_level(level_seed)
        self._hooks.stop_at_end()
        if self._background_seed is not None:
            self._change_background(level_seed)
        self._load_background()
        self._steps = 0

    def _change_background(self, level_seed: int) -> None:
        """Give the level any of the game's backgrounds but its own. Only drawing reads that."""
        if (count := self.game.count_backgrounds()) > 1:
            digest = hashlib.sha256(f"{self._background_seed}/{level_seed}".encode()).digest()
            fields, shift = self.game.fields, 1 + int.from_bytes(digest) % (count - 1)
            fields.background_index = (fields.background_index + shift) % count
        else:
            warnings.warn(f"{self._name} has one background, which stays", stacklevel=1)

    def act(self, action: Action) -> Step:
        fields = self.game.fields
        fields.action = int(action)
        self.game.step()
        self._steps += 1
        return fields.reward, self._finish() if fields.done else None

    def draw(self) -> Frames:
        if not (self._steps and self.game.fields.done):  # The library draws a last frame itself.
            self._canvas.draw(self._env.frame)
        return self._env.frame

    def record(self, actions: Iterable[int]) -> Rollout:
        first, most_steps = self.draw(), operator.length_hint(actions, self._time_limit)
        frames = np.empty((min(most_steps, self._time_limit) + 1, *first.shape), np.uint8)
        frames[0], upcoming = first, iter(actions)
        rewards: list[float] = []
        ending = None
        for start in range(1, len(frames), SLOTS):
            more, ending = self._take(self._canvas.drawing_after(upcoming))
            self._canvas.copy_to(frames[start : start + len(more)])
            rewards += more
            if ending or len(more) < SLOTS:
                break
        if ending:
            frames[len(rewards)] = self.draw()
        frames.resize((len(rewards) + 1, *first.shape), refcheck=False)
        return Rollout({"frames": frames}, np.array(rewards, np.float32), ending)

    def skip(self, actions: Iterable[int]) -> Steps:
        if not self._has_trails:
            return self._take(actions)
        # Only the last few steps leave trails that the next frame shows.
        actions, ahead = itertools.tee(actions)
        all_but_last = zip(itertools.islice(ahead, _TRAIL_STEPS, None), actions, strict=False)
        early, ending = self._take_without_trails(action for _, action in all_but_last)
        late, ending = ([], ending) if ending else self._take(actions)
        return early + late, ending

    def _take(self, actions: Iterable[int]) -> Steps:
        """`act` for many actions, up to one that ends the episode."""
        fields, step, rewards = self.game.fields, self.game.step, []
        for fields.action in actions:
            step()
            rewards.append(fields.reward)
            if fields.done:
                self._steps += len(rewards)
                return rewards, self._finish()
        self._steps += len(rewards)
        return rewards, None

    def _finish(self) -> Ending:
        fields = self.game.fields
        fields.time = self._steps  # The library zeroed it, and animations follow it.
        return procgen_ending(fields.level_complete, self._steps >= self._time_limit)

    def _take_without_trails(self, actions: Iterable[int]) -> Steps:
        """A faster `_take` for CoinRun, which runs only the step that all games have in common.

        In a crowded level, nine tenths of a step go into testing trails for collisions that they
        can't have. All else that CoinRun adds is animation, and the two assignments below.
        """
        fields, agent = self.game.fields, self.game.agent_fields()

        def with_coinruns_part() -> Iterator[int]:
            for action in actions:
                yield action
                fields.last_agent_y = agent.y
                if direction := fields.action_vx:
                    agent.is_reflected = direction < 0

        self._hooks.stop_at_end(library_address(offsets.COMMON_STEP))
        try:
            return self._take(with_coinruns_part())
        finally:
            self._hooks.stop_at_end()

    def save(self) -> Snapshot:
        """The state of an episode that has not ended."""
        return self._env.get_state(), self._steps

    def restore(self, snapshot: Snapshot) -> None:
        state, self._steps = snapshot
        self._env.set_state(state)
        self._load_background()

    def _load_background(self) -> None:
        if self.game.fields.use_backgrounds:
            self._env.load_background()

    def layout(self, level_seed: int) -> bytes:
        """A hash of the level's geometry."""
        self._hooks.start_level(level_seed)
        return layout_hash(self._name, read_world(self._env.get_state()))

    def close(self) -> None:
        self._env.close()


def describe(spec: Spec) -> EnvInfo:
    if not LIBRARY.exists():
        raise UsageError(
            "OpenAI's Procgen engine runs only on x86-64 Linux, and is not part of this "
            "installation. Start a new dataset with `--engine envpool`."
        )
    load_library()
    return games.PROCGEN_INFO


def versions(spec: Spec) -> dict[str, str]:
    return {"procgen": "0.10.7"}


def warm_up(spec: Spec) -> None:
    open_engine(spec).close()  # Its pictures stay, in memory that every worker then shares.


def open_engine(spec: Spec) -> ProcgenEngine:
    return ProcgenEngine(spec.env, spec.distribution_mode, spec.env_options)
