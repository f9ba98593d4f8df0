"""What a dataset can tell about one of its moments: all of it if we built it, else its rows."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.format.manifest import Manifest
from dsbuild.measuring.cases.case import Description
from dsbuild.measuring.cases.sampling import Settings, distinct_futures
from dsbuild.measuring.cases.scrolling import view_of
from dsbuild.reading.episodes import Branch, Episode
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions, EnvInfo, Frames
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.model import describe_env
from dsbuild.system.errors import DsbuildError

_PLAIN = {"render_size": None, "antialias": False, "ground_truth": (), "resize": None}
_VISIBLE_SHARE = 1 / 2500  # of the pixels, which is two. The agent of a hard Maze may have no more.
_NEEDS_PROCGEN = "only OpenAI's Procgen engine knows that"


class Recordings(Protocol):
    """A split's episodes. They note in the description what they are, and what they can't give."""

    random_actions: Callable[[np.random.Generator, int], Actions] | None

    def steps(self, episode: int) -> Arrays:
        """An episode's `actions`, `rewards` and `terminated`, as far as they are known."""

    def identity(self, episode: int, step: int) -> bytes:
        """What decides the game's state at a frame."""

    def pictures(self, episode: int, start: int, stop: int) -> Arrays:
        """These `frames`; and if they are known, `mask` and `unseen` for those after a context."""

    def branches(
        self, episode: int, step: int, rng: np.random.Generator
    ) -> tuple[Actions, Iterator[Frames]] | None:
        """The actions of futures that differ, if there are any, and each one's frames in turn."""


class BuiltRecordings:
    def __init__(self, source: BuiltSource, settings: Settings, description: Description) -> None:
        self._source, self._settings, self._absent = source, settings, description.absent
        spec, self._view = source.spec, view_of(source.spec)
        self.random_actions: Any = source.info.random_actions
        # Branches are chosen on plain frames, so that every drawing has the same cases.
        self._plain = self._annotated = source
        reason = _NEEDS_PROCGEN
        if source.frozen.provenance.engine == "procgen":
            try:
                self._plain, self._annotated = _replays(
                    source, "mask,state" if self._view else "mask"
                )
            except DsbuildError as error:
                reason = str(error)

        truth = self._annotated.info.ground_truth
        self._has_mask = bool(truth and "mask" in truth.kinds)
        if truth and self._has_mask:
            description.classes = truth.classes
        else:
            self._absent["class_mse"] = reason
        if spec.is_procgen and not self._view:
            self._absent["unseen_mse"] = "the camera does not move"
        elif not (truth and "state" in truth.kinds):
            self._absent["unseen_mse"], self._view = reason, None
        description.env = describe_env(spec)
        description.action_names = source.info.action_names
        look = {"render_size": spec.render_size, "antialias": spec.antialias or None}
        for name, value in (look | spec.env_options).items():
            if value is not None:
                description.drawing += f", {name}={value}"

    def steps(self, episode: int) -> Arrays:
        played = Episode(self._source, episode)
        terminated = np.zeros(played.length, np.bool_)
        terminated[-1] = played.terminated
        return {"actions": played.actions, "rewards": played.rewards, "terminated": terminated}

    def identity(self, episode: int, step: int) -> bytes:
        spec, played = self._source.frozen.spec, Episode(self._source, episode)
        level = [spec.env, spec.distribution_mode, spec.env_options, played.level_seed]
        return json.dumps(level, sort_keys=True).encode() + as_bytes(played.actions[:step])

    def pictures(self, episode: int, start: int, stop: int) -> Arrays:
        columns = self._annotated.frame_columns(episode, start, stop)
        frames, context = columns["frames"], self._settings.context
        found = {"frames": frames}
        if self._has_mask:
            found["mask"] = columns["mask"][context:]
        if self._view:
            found["unseen"] = self._view.unseen(columns["agent"], context, frames.shape[1:3])
        return found

    def branches(
        self, episode: int, step: int, rng: np.random.Generator
    ) -> tuple[Actions, Iterator[Frames]] | None:
        if "branch_accuracy" in self._absent:
            return None
        settings, plain = self._settings, Episode(self._plain, episode)
        futures: list[Branch] = []
        try:
            if not distinct_futures(
                plain, step, self._source.info, settings, rng, _VISIBLE_SHARE, futures.append
            ):
                return None
        except DsbuildError as error:  # The engine is missing, not allowed, or not deterministic.
            self._absent["branch_accuracy"] = str(error)
            return None
        actions = np.stack([future.actions for future in futures])
        if self._plain is self._source:
            return actions, (future.frames[1:] for future in futures)
        drawn = Episode(self._source, episode)
        return actions, (drawn.branch(step, each).frames[1:] for each in actions)


class AdoptedRecordings:
    """Another tool's records, each of which counts as an episode."""

    def __init__(self, source: Source, description: Description) -> None:
        self._source, self._horizon = source, description.horizon
        unknown = "another tool wrote this dataset, so its episodes can't be played again"
        absent = description.absent
        absent |= dict.fromkeys(("branch_accuracy", "class_mse", "unseen_mse"), unknown)
        endless = "another tool wrote this dataset, and it doesn't say where its episodes end"
        absent |= dict.fromkeys(("reward_recall", "ending_recall"), endless)
        self.random_actions: Any = None
        if "actions" not in source.stored_rows(0):
            absent["delta_psnr"] = "the records have no actions"
        elif source.num_actions is None:
            absent["delta_psnr"] = "the dataset doesn't say which actions there are"
        else:
            info = EnvInfo(frame_shape=(1, 1, 3), num_actions=source.num_actions)
            self.random_actions = info.random_actions

    def steps(self, episode: int) -> Arrays:
        if (actions := self._source.stored_rows(episode).get("actions")) is None:
            return {}
        actions = actions.astype(np.float32 if actions.dtype.kind == "f" else np.int64)
        return {"actions": self._source.indexing.alignments["actions"].between(actions)}

    def identity(self, episode: int, step: int) -> bytes:
        return self.pictures(episode, 0, step + 1 + self._horizon)["frames"].tobytes()

    def pictures(self, episode: int, start: int, stop: int) -> Arrays:
        return {"frames": self._source.stored_rows(episode)["frames"][start:stop].copy()}

    def branches(self, episode: int, step: int, rng: np.random.Generator) -> None:
        return None


def as_bytes(array: NDArray[Any]) -> bytes:
    """The same bytes on any machine."""
    return array.astype(array.dtype.newbyteorder("<")).tobytes()


def _replays(source: BuiltSource, ground_truth: str) -> tuple[BuiltSource, BuiltSource]:
    """The split on plain frames with the look that it was built with, and with ground truth."""
    from dsbuild.reading.sources.replay import redrawn, replay_sources  # It loads an engine.

    plain = replay_sources(source.member, cast(Manifest, source.member.manifest), _PLAIN)
    return plain[SPLITS.index(source.split)], redrawn(source, {"ground_truth": ground_truth})
