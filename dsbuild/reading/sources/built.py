"""The source of a dataset that dsbuild built: receipts say what it holds, and shards hold it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.chunks import Chunk, chunk_of, num_rows, spans
from dsbuild.format.columns import STEP_COLUMNS, Arrays, Column, columns_of, frame_columns_of
from dsbuild.format.episodes import EpisodeEntry, Trajectory
from dsbuild.format.indexings import Alignment, Indexing
from dsbuild.format.layout import INDEX
from dsbuild.format.manifest import Manifest
from dsbuild.locations.members import Member
from dsbuild.reading.sources.index import Index
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, Provider, StepNumbers
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.reading.sources.records import Records
from dsbuild.reading.sources.rows import PLACE_KEYS, REQUESTED_KEYS, Rows, chunk_rows
from dsbuild.reading.sources.source import Extents, Numbers, Source
from dsbuild.reading.sources.split_shards import damaged
from dsbuild.reading.sources.steps import Steps
from dsbuild.spec.episode import OUTCOMES, Split
from dsbuild.system.errors import DataError
from dsbuild.system.forks import cached_property


class BuiltSource(Source):
    """Each receipt is checked against the manifest, and each chunk against its receipt.

    Only the `decoder` touches a shard. A source that gets its frames elsewhere replaces that.
    """

    knows_episodes = True

    def __init__(self, member: Member, manifest: Manifest, split: Split) -> None:
        super().__init__(member, manifest, split)
        frozen = member.published_spec
        self.spec, self.info = frozen.spec, frozen.environment
        self.frozen, self.content_sha256 = frozen, manifest.content_sha256
        self.policies = list(self.spec.policies)
        self.class_names = truth.classes if (truth := manifest.ground_truth) else ()
        self.summary = manifest.splits[split]
        self.receipts = Receipts(member.folder, frozen, split, self.summary)
        self.steps, self.decoder = Steps(self), Records(self)
        self._num_chunks = sum(file.num_chunks for file in self.summary.files)
        self._last_trajectory: Trajectory | None = None

    def __len__(self) -> int:
        return self._num_chunks

    @property
    def traits(self) -> dict[str, str]:
        info, traits = self.info, super().traits
        if info.continuous:
            traits["actions"] = f"continuous, from {info.action_low} to {info.action_high}"
        if info.action_names:
            traits["action names"] = ", ".join(info.action_names)
        return traits

    def use_cache(self, cache: Provider, folder: Path) -> None:
        super().use_cache(cache, folder)
        self.receipts.keep_copies_in(folder / "receipts")

    def provider(self, key: str) -> Provider:
        return self.steps if key in STEP_COLUMNS else super().provider(key)

    def keys(self) -> Mapping[str, Column | None]:
        return {**columns_of(self.info), **dict.fromkeys((*PLACE_KEYS, *REQUESTED_KEYS))}

    def warm_up(self) -> None:
        """Load now whatever processes that are forked afterwards can share."""

    def chunk(self, number: int) -> Chunk:
        if isinstance(provider := self.provider("frames"), Records):
            return provider.chunk(number)
        episode = int(self.index.episodes_of_chunks(np.array(number)))
        played = self.trajectory(episode).with_frames(EpisodeFrames(self, episode))
        position = number - self.index.first_chunks.item(episode)
        span = spans(played.length, self.spec)[position]
        return chunk_of(played, self.spec, self.info, position, span, num_rows(span, self.spec))

    def frame_columns(self, episode: int, start: int, stop: int) -> Arrays:
        """An episode's frames `start` to `stop - 1`, and all that is stored about them."""
        origin = self.index.origins.item(episode)
        return self.read(origin + start, origin + stop, frame_columns_of(self.info))

    def stored_rows(self, number: int) -> Rows:
        return chunk_rows(self.chunk(number))

    def gather_steps(
        self,
        key: str,
        alignment: Alignment,
        episodes: EpisodeNumbers,
        steps: StepNumbers,
        out: NDArray[Any],
    ) -> None:
        frames = self.index.origins.take(episodes)[:, None] + steps
        out[...] = self.steps.load(episodes)[key].take(frames, axis=0, mode="clip")
        is_outside = (steps < 0) | (steps >= self.index.lengths.take(episodes)[:, None])
        if np.count_nonzero(is_outside):
            out[is_outside] = alignment.filler(self.info)

    def extents(self, indexing: Indexing, margin: int = 0, chunks: range | None = None) -> Extents:
        chunks = range(len(self)) if chunks is None else chunks
        return self.index.chunk_extents(np.arange(chunks.start, chunks.stop))

    def episode_extents(self) -> Extents:
        return self.index.episode_extents()

    def chunk_counts(self) -> Numbers:
        return self.index.num_chunks

    def matching(
        self, outcomes: Collection[str] | None, policies: Collection[str] | None
    ) -> NDArray[np.bool_]:
        table = self.index.episodes
        by_outcome = np.array([outcomes is None or name in outcomes for name in OUTCOMES])
        by_policy = np.array([policies is None or name in policies for name in self.policies])
        return np.asarray(by_outcome[table["outcome"]] & by_policy[table["policy"]])

    def rewarded_frames(self, indexing: Indexing) -> FrameNumbers:
        rewarded: FrameNumbers = self.receipts.table("rewarded")
        return rewarded + indexing.alignments["rewards"].shift

    def last_frames(self) -> FrameNumbers:
        return self.index.origins[1:] - 1

    def entry(self, index: int) -> EpisodeEntry:
        """What the receipts say of an episode."""
        receipt, length, *_ = self.index.episodes.item(index)
        if (entry := self.receipts.entry(receipt, index)) is None or entry.length != length:
            raise self.wrong_index()
        return entry

    def trajectory(self, index: int) -> Trajectory:
        """An episode's steps. The last one is kept, since a read asks for it several times."""
        if (last := self._last_trajectory) is None or last.index != index:
            self._last_trajectory = last = self.entry(index).trajectory(self.info)
        return last

    def entries(self) -> Iterator[EpisodeEntry]:
        return (entry for receipt in self.receipts for entry in receipt.new_episodes)

    @cached_property
    def index(self) -> Index:
        """The split's index. Unless the dataset has it stored, making it reads every receipt."""
        index = Index(table := self.receipts.table("episodes"), self.spec)
        if (len(table), index.first_chunks[-1]) != (self.summary.num_episodes, len(self)):
            raise damaged(self.folder, f"the receipts of {self} disagree with the manifest")
        if (
            (table["length"] < 1).any()
            or (table["outcome"] >= len(OUTCOMES)).any()
            or (table["policy"] >= len(self.policies)).any()
        ):
            raise self.wrong_index()
        return index

    @property
    def labels(self) -> NDArray[np.void]:
        """The index's other row for each episode, which datasets of older releases don't store."""
        return self.receipts.table("labels")

    def wrong_index(self) -> DataError:
        return DataError(
            f"{self.folder.where(INDEX)} disagrees with the receipts of {self}.\n"
            f"Write it again with `dsbuild repair {self.folder.quoted}`."
        )


@dataclass(frozen=True)
class EpisodeFrames:
    """A `FrameSource` over one of a source's episodes."""

    source: BuiltSource
    episode: int

    def read(self, start: int, stop: int) -> Arrays:
        return self.source.frame_columns(self.episode, start, stop)
