"""Receipts: what a shard holds, exactly enough to filter it, rebuild it, or resume after it."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, NamedTuple, TypeAlias

from pydantic import Field

from dsbuild.format.chunks import count_chunks, spans
from dsbuild.format.document import Count, Document, Many, RelativePath, Sha256, Stored, sha256_hex
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import receipt_name, shard_name
from dsbuild.spec import Spec
from dsbuild.spec.episode import Split
from dsbuild.spec.versions import OMIT_DEFAULT, Sparse

_Digest = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
_FrameHash = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]

EpisodeOrigin: TypeAlias = tuple[Count, Split, Count]
"""A position in the provenance's `sources`, and an episode's split and index in that dataset."""


class Cursor(Stored):
    """A position in a split: the next chunk to be written."""

    episode_index: Count
    chunk_index: Count = 0


class ShardFile(Stored):
    path: RelativePath
    size_bytes: Count
    sha256: Sha256
    num_chunks: Count
    num_rows: Count


class ExpectedRecord(NamedTuple):
    """What one record of a shard must hold."""

    episode: EpisodeEntry
    chunk_index: int
    span: range
    """The record's frames, as positions in the episode."""


class Receipt(Document, Sparse):
    indent: ClassVar[int | None] = None

    spec_sha256: Sha256
    split: Split
    worker_id: Count
    number: Count
    shard: ShardFile | None = Field(description="Null if `tail = drop` left these no record.")
    start: Cursor
    cursor: Cursor = Field(description="Where the worker's next shard starts.")
    episodes: Many[EpisodeEntry] = Field(min_length=1)
    digests: Many[_Digest]
    frame_hashes: Annotated[Many[_FrameHash], OMIT_DEFAULT] = Field(
        default=(), description="Of each record's frames alone. Empty before format 4."
    )
    omitted_entities: Annotated[Count, OMIT_DEFAULT] = Field(
        default=0, description="Visible entities that the shard's rows have no room for."
    )
    origins: Annotated[Many[EpisodeOrigin], OMIT_DEFAULT] = Field(
        default=(), description="In an export, each episode's source, split and index there."
    )

    @property
    def name(self) -> str:
        return receipt_name(self.split, self.worker_id, self.number)

    @property
    def digest_bytes(self) -> bytes:
        return bytes.fromhex("".join(self.digests))

    @property
    def new_episodes(self) -> tuple[EpisodeEntry, ...]:
        """The episodes that an earlier receipt doesn't list too."""
        return self.episodes[1:] if self.start.chunk_index else self.episodes

    def sha256_with(self, shard: ShardFile | None) -> str:
        """The hash that its file would have, if its records were packed into that shard."""
        return sha256_hex(self.model_copy(update={"shard": shard}).to_bytes())

    def records(self, spec: Spec) -> Iterator[ExpectedRecord]:
        """The shard's records, in order."""
        for episode in self.episodes:
            chunks = list(enumerate(spans(episode.length, spec)))
            for index, span in chunks[self._chunks_of(episode)]:
                yield ExpectedRecord(episode, index, span)

    def _chunks_of(self, episode: EpisodeEntry) -> slice:
        """Which of an episode's chunks are in this shard."""
        start, stop = self.start, self.cursor
        first = start.chunk_index if episode.index == start.episode_index else 0
        return slice(first, stop.chunk_index if episode.index == stop.episode_index else None)

    def follows(self, before: "Receipt | None", share: range) -> bool:
        """Whether it goes on from the receipt before it, or else starts the worker's share."""
        if before is None:
            return self.start == Cursor(episode_index=share.start)
        same_episode = not self.start.chunk_index or self.episodes[0] == before.episodes[-1]
        return self.start == before.cursor and same_episode

    def contradiction(self, frozen: FrozenSpec) -> str | None:
        """How the receipt contradicts itself or the spec, if it does."""
        spec = frozen.spec
        if self.spec_sha256 != frozen.of_worker(self.worker_id).stamp:
            return "was written for a different spec"
        share = frozen.share(self.split, self.worker_id)
        first, stop = self.start.episode_index, self.cursor.episode_index
        indices = range(first, stop + bool(self.cursor.chunk_index))
        if (
            indices.stop - first != len(self.episodes)
            or any(entry.index != i for entry, i in zip(self.episodes, indices, strict=True))
            or not share.start <= first < indices.stop <= share.stop
        ):
            return "lists other episodes than its cursors and its worker's share allow"
        if any(entry.policy not in frozen.provenance.policies for entry in self.episodes):
            return "names a policy that the spec lacks"
        if len(self.origins) != (len(self.episodes) if frozen.provenance.sources else 0) or any(
            source >= len(frozen.provenance.sources) for source, _, _ in self.origins
        ):
            return "disagrees with the spec on where its episodes come from"
        for entry in self.episodes:
            is_possible = frozen.shortest_episode <= entry.length <= spec.length_limit
            if not is_possible or not entry.has_all_actions(frozen.environment):
                return f"gives episode {entry.index} a length that its actions or the spec rule out"
        counts = (count_chunks(e.length, spec, self._chunks_of(e)) for e in self.episodes)
        records, rows = map(sum, zip(*counts, strict=True))
        name = shard_name(self.split, self.worker_id, self.number)
        if self.shard and frozen.provenance.adopted:
            name = self.shard.path  # Another tool's shards keep their names.
        found = self.shard and (self.shard.path, self.shard.num_chunks, self.shard.num_rows)
        is_hashed = len(self.digests) == records and len(self.frame_hashes) in (0, records)
        if not is_hashed or found != ((name, records, rows) if records else None):
            return "describes a shard that doesn't match its episodes"
        return None
