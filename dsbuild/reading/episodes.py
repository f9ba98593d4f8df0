"""Episodes: chosen from the receipts, and put together from their records."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsbuild.format.chunks import spans, stored_frames
from dsbuild.format.columns import Arrays, frame_columns_of, rows_per_piece
from dsbuild.reading import notebook
from dsbuild.reading.sources.action_ranges import checked_actions
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.sequence import LazySequence
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions, Frames
from dsbuild.spec.episode import CUT, Outcome
from dsbuild.system.arguments import whole_number
from dsbuild.system.errors import DataError, UsageError, suggest
from dsbuild.system.failures import public

if TYPE_CHECKING:
    from dsbuild.engines.interface import Rollout


class MissingColumnError(UsageError, AttributeError):
    """A column that the dataset lacks. As an `AttributeError`, it lets `hasattr` work."""


class _Columns(Mapping[str, NDArray[Any]]):
    """Arrays with a row for each frame. Each is read when it is asked for."""

    def __init__(self, owner: "_WithFrames") -> None:
        self._owner = owner

    def __getitem__(self, key: str) -> NDArray[Any]:
        if key not in self:
            raise KeyError(f"there is no column {key!r}; {suggest(str(key), self)}")
        return self._owner._column(key)

    def __contains__(self, key: object) -> bool:
        return key in self._owner._keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner._keys())

    def __len__(self) -> int:
        return len(self._owner._keys())

    def __repr__(self) -> str:
        return f"<columns {', '.join(self)}>"


class _WithFrames(ABC):
    """Frames, and whatever ground truth the dataset has for each."""

    _source: Source

    @abstractmethod
    def _column(self, key: str) -> NDArray[Any]: ...

    def _keys(self) -> Collection[str]:
        return frame_columns_of(self._source.info)

    @property
    def game(self) -> str:
        """The `env` of its dataset."""
        return self._source.spec.env

    @property
    def columns(self) -> Mapping[str, NDArray[Any]]:
        """All that it has for each frame, by name. An episode's include the derived columns."""
        return _Columns(self)

    @property
    def frames(self) -> Frames:
        return self._stored("frames")

    @property
    def mask(self) -> NDArray[np.uint8]:
        return self._stored("mask")

    @property
    def agent(self) -> NDArray[np.float32]:
        return self._stored("agent")

    @property
    def entities(self) -> NDArray[np.float32]:
        return self._stored("entities")

    @property
    def num_entities(self) -> NDArray[np.int32]:
        return self._stored("num_entities")

    @property
    def entity_ids(self) -> NDArray[np.int32]:
        return self._stored("entity_ids")

    @property
    def entity_variants(self) -> NDArray[np.uint8]:
        return self._stored("entity_variants")

    @property
    def instance_mask(self) -> NDArray[np.uint8]:
        return self._stored("instance_mask")

    def _stored(self, key: str) -> NDArray[Any]:
        if key not in (columns := frame_columns_of(self._source.info)):
            raise MissingColumnError(
                f"{self._source} has no {key!r}, only {', '.join(columns)}.\nFor Procgen's ground "
                'truth, open it with `replay=True, ground_truth="mask,instances"`.'
            )
        return self._column(key)


class Branch(_WithFrames):
    """`length` actions and rewards, and one more frame: the first is the one that it starts from.

    `outcome` is `cut` if the actions ran out before the game ended.
    """

    def __init__(self, source: Source, actions: Actions, rollout: "Rollout") -> None:
        self._source = source
        self._columns = {key: values.copy() for key, values in rollout.columns.items()}
        self.length: int = len(rollout.rewards)
        self.actions: Actions = actions[: self.length]
        self.rewards: NDArray[np.float32] = rollout.rewards
        self.outcome, self.terminated = rollout.ending or CUT

    def __repr__(self) -> str:
        return f"<Branch: {self.outcome} after {self.length} steps>"

    def _repr_html_(self) -> str:
        return notebook.as_html(repr(self), self.frames[notebook.steps_to_show(self.length)])

    def _column(self, key: str) -> NDArray[Any]:
        return self._columns[key]


@public
class Episode(_WithFrames):
    """`length` actions and rewards, and one more frame. Action i is taken from frame i.

    Only the frames and their ground truth come from shards, and they are read each time that they
    are asked for. Where they are too much memory, use `stream`.
    """

    def __init__(self, source: Source, index: int, dataset_index: int = 0) -> None:
        entry = source.receipts.entry(index)
        self._source = source
        self.index: int = entry.index
        self.dataset_index: int = dataset_index
        self.level_seed: int = entry.level_seed
        self.policy: str = entry.policy
        self.text: str = entry.text
        """Its instruction or caption. Empty if it has none."""
        self.outcome: Outcome = entry.outcome
        self.terminated: bool = entry.terminated
        self.length: int = entry.length
        self.total_reward: float = entry.total_reward if source.info.has("rewards") else math.nan
        steps = entry.trajectory(source.info).steps
        self.steps: Arrays = {key: steps[key] for key in source.steps.columns}
        """Its `actions` and `rewards`, as far as the dataset has them."""

    @property
    def actions(self) -> Actions:
        return self._steps("actions")

    @property
    def rewards(self) -> NDArray[np.float32]:
        return self._steps("rewards")

    def _steps(self, key: Literal["actions", "rewards"]) -> NDArray[Any]:
        if lack := self._source.lacking(key):
            raise MissingColumnError(f"{self._source.folder} {lack}")
        return self.steps[key]

    def __repr__(self) -> str:
        has, played = self._source.info.has, f"{self.length} steps"
        if has("endings"):
            played = f"{self.outcome} after {played}"
        if has("levels"):
            played = f"{self.policy} on level {self.level_seed}, {played}"
        if has("rewards"):
            played += f", return {self.total_reward:.4g}"
        return f"<Episode {self.index}: {played}>"

    def _repr_html_(self) -> str:
        steps = notebook.steps_to_show(self.length)
        return notebook.as_html(repr(self), (next(self.stream(at, at + 1))[0] for at in steps))

    def stream(self, start: int = 0, stop: int | None = None) -> Iterator[Frames]:
        """`frames[start:stop]` in consecutive read-only pieces, of at most one record each."""
        return (piece["frames"] for piece in self._stream(start, stop, ["frames"]))

    def stream_columns(self, start: int = 0, stop: int | None = None) -> Iterator[Arrays]:
        """The pieces of `stream`, each with the `frames` and all other columns."""
        derived = self._source.derived.complete() if self._source.derived else []
        return self._stream(start, stop, [*super()._keys(), *derived])

    def _stream(self, start: int, stop: int | None, keys: Collection[str]) -> Iterator[Arrays]:
        start, stop, _ = slice(start, stop).indices(self.length + 1)
        origin = self._source.index.origins.item(self.index)
        for span in spans(self.length, self._source.spec):
            if start < (end := min(stop, span.stop)):
                piece = self._source.read(origin + start, origin + end, keys)
                for values in piece.values():
                    values.flags.writeable = False
                yield piece
                start = end

    def branch(self, step: int, actions: ArrayLike, *, allow_import: Iterable[str] = ()) -> Branch:
        """What would have followed from frame `step` with these actions, until the game ends.

        `allow_import` names the module of an environment `gymnasium:MODULE:ID`, if you trust it.
        """
        from dsbuild.reading.sources.replay import play_branch  # It loads an engine.

        if (step := whole_number("step", step, 0)) > self.length:
            raise UsageError(f"episode {self.index} has frames 0 to {self.length}, and no {step}")
        source, spec = self._source, self._source.spec
        spec.capabilities.require("play", "a branch")
        checked, allowed = checked_actions(actions, source.info), source.imports_with(allow_import)
        rollout = play_branch(source.receipts, spec, self.index, step, checked, allowed)
        if spec.capabilities.frames_can_differ:
            stored = source.frame_columns(self.index, step, step + 1)["frames"]
            if not np.array_equal(rollout.columns["frames"][:1], stored):
                raise DataError(
                    f"episode {self.index} of {source} can't branch: played again, it has another "
                    f"frame {step}, so {spec.env} is not deterministic, or has changed"
                )
        return Branch(source, checked, rollout)

    def _column(self, key: str) -> NDArray[Any]:
        origin = self._source.index.origins.item(self.index)
        stop = origin + stored_frames(self.length, self._source.spec)
        return self._source.read(origin, stop, [key])[key]

    def _keys(self) -> Collection[str]:
        derived = self._source.derived
        return [*super()._keys(), *(() if derived is None else derived.columns)]


class Episodes(LazySequence[Episode]):
    """The episodes of a selection. `whole` is the identity of the split that they are from."""

    def __init__(self, selection: Mixture, whole: str) -> None:
        self._selection, self._whole = selection, whole

    def __len__(self) -> int:
        return self._selection.num_episodes

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes in {self._whole}>"

    def _read(self, position: int) -> Episode:
        dataset, index = self._selection.find(position)
        return Episode(self._selection.sources[dataset], index, dataset)


def pieces(episode: Episode, start: int = 0, stop: int | None = None) -> Iterator[Arrays]:
    """`episode.stream_columns`, in smaller pieces if a record's worth of frames is much memory."""
    source, stop = episode._source, episode.length + 1 if stop is None else stop
    rows = rows_per_piece(source.info)
    if rows >= source.spec.chunk_size:
        rows = episode.length + 1
    for first in range(start, stop, rows):
        yield from episode.stream_columns(first, min(stop, first + rows))


def require_whole_episodes(source: Source, purpose: str) -> None:
    """Raises `UsageError` if it can't give every frame of every episode."""
    if source.spec.tail == "drop":
        raise UsageError(
            f"{purpose} needs whole episodes, and {source.folder} doesn't have them: it was built "
            "with `--tail drop`, which loses their ends; other tails keep them.\n"
            "It can be read by chunk and by window."
        )
