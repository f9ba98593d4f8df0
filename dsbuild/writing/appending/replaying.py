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


def engine_of(spec: Spec) -> Engine:
    """The game's engine, also once the dataset is external: later episodes get their last frame."""
    can_play = spec.capabilities.can("play")
    return open_renderer(spec if can_play else spec.model_copy(update={"engine": None}))


def with_mode_of(episode: IncomingEpisode, spec: Spec) -> Spec:
    """The spec with the one `distribution_mode` in which a first episode replays."""
    if not _has_level_and_actions(episode):
        return spec
    found = []
    for mode in spec.capabilities.games[spec.env]:
        with contextlib.suppress(DivergenceError):
            candidate = spec.model_copy(update={"distribution_mode": mode})
            replayed(episode, engine_of(candidate))
            found.append(candidate)
    if len(found) != 1:
        problem = f"this episode replays in {'several' if found else 'none'} of {spec.env}'s modes"
        raise UsageError(f"{problem}, so give the `distribution_mode` in which it was played")
    return found[0]


def _has_level_and_actions(episode: IncomingEpisode) -> bool:
    return episode.level_seed != NO_LEVEL and len(episode.steps.get("actions", ())) > 0


def replayed(episode: IncomingEpisode, engine: Engine) -> IncomingEpisode:
    """The episode with the game's last frame, rewards and ending, or a `DivergenceError`.

    Where the game ends, neither the last frame nor the kind of ending is compared: many collectors
    store the next level's first frame there, and take a timeout for an ending.
    """
    frames = episode.frames
    if not _has_level_and_actions(episode):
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
