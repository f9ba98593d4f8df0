"""Checking an incoming episode by playing its actions in its level."""

import contextlib
from dataclasses import replace

import numpy as np

from dsbuild.engines.backends import open_renderer
from dsbuild.engines.interface import Engine
from dsbuild.format.columns import rows_per_piece
from dsbuild.play.playback import DivergenceError
from dsbuild.reading.sources.action_ranges import checked_actions
from dsbuild.spec import Spec
from dsbuild.spec.episode import CUT, NO_LEVEL, Ending
from dsbuild.system.errors import UsageError
from dsbuild.writing.appending.incoming import IncomingEpisode


class ReplayCheck:
    """The game that a dataset's episodes are said to be of."""

    def __init__(self, spec: Spec, knows_mode: bool) -> None:
        if not spec.capabilities.can("play"):  # Later episodes still get their last frame.
            spec = spec.model_copy(update={"engine": None})
        self.spec = spec
        """Unless it `knows_mode`, the first episode settles that."""
        self._knows_mode, self._engine = knows_mode, open_renderer(spec)

    def completed(self, episode: IncomingEpisode) -> IncomingEpisode:
        """The episode with the game's last frame, rewards and ending, or a `DivergenceError`."""
        modes = () if self._knows_mode else self.spec.capabilities.games[self.spec.env]
        self._knows_mode = True
        try:
            return _replay(self._engine, episode)
        except DivergenceError:
            for mode in modes:
                with contextlib.suppress(DivergenceError, UsageError):
                    spec = Spec.parse(self.spec.model_dump() | {"distribution_mode": mode})
                    found = _replay(engine := open_renderer(spec), episode)
                    self.spec, self._engine = spec, engine
                    return found
            raise


def _replay(engine: Engine, episode: IncomingEpisode) -> IncomingEpisode:
    """Where the game ends, neither the last frame nor the kind of ending is compared.

    Many collectors store the next level's first frame there, and take a timeout for an ending.
    """
    frames = episode.frames
    if episode.level_seed == NO_LEVEL or "actions" not in episode.steps or not frames.length:
        raise DivergenceError("it has no level or no actions")
    actions, rewards = checked_actions(episode.steps["actions"], engine.info), []
    engine.start(episode.level_seed)
    for start in range(0, frames.length, piece := rows_per_piece(engine.info)):
        rollout = engine.record(actions[start : start + piece].tolist())
        stop, drawn = start + len(rollout.rewards), rollout.columns["frames"]
        is_known = stop < frames.length or (frames.has_last and not rollout.ending)
        for number, frame in enumerate(frames.read(start, stop + is_known)["frames"]):
            if not np.array_equal(frame, drawn[number]):
                raise DivergenceError(f"the game shows another frame {start + number}")
        if rollout.ending and stop < frames.length:
            raise DivergenceError(f"the game ends after {stop} of its {frames.length} steps")
        rewards.append(rollout.rewards)
    true = np.concatenate(rewards)
    if len(wrong := np.flatnonzero(episode.steps.get("rewards", true) != true)):
        raise DivergenceError(f"the game gives another reward at step {wrong[0]}")
    if episode.ending.terminated and not rollout.ending:
        raise DivergenceError("the game is not over after its last step")
    ending = rollout.ending or CUT
    if ending.terminated and episode.ending.outcome in ("success", "failure"):
        ending = Ending(episode.ending.outcome, terminated=True)  # That label is the user's.
    return replace(
        episode,
        frames=replace(frames, true_last=drawn[-1].copy(), has_last=True),
        steps={"actions": actions, "rewards": true},
        ending=ending,
    )
