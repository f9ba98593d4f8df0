"""One dataset's split: where its episodes and records lie, and who provides each column."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dsbuild.format import records
from dsbuild.format.chunks import Chunk, chunk_of, num_rows, spans
from dsbuild.format.columns import Arrays, frame_columns_of
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.layout import RECEIPTS
from dsbuild.locations.members import Member
from dsbuild.reading.sources.cache import Cache
from dsbuild.reading.sources.derived import ColumnVersions, DerivedColumns
from dsbuild.reading.sources.foreign import ForeignRecords, ImpliedReceipts
from dsbuild.reading.sources.index import Index
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, Provider
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.reading.sources.records import Records
from dsbuild.reading.sources.steps import Steps
from dsbuild.spec.environment import Fact
from dsbuild.spec.episode import OUTCOMES, Split
from dsbuild.system.errors import UsageError

if TYPE_CHECKING:
    from dsbuild.reading.sources.replay import Replay

_LACKS: dict[Fact, str] = {
    "actions": "has no actions",
    "action space": "doesn't say which actions there are",
    "rewards": "has no rewards",
    "levels": "doesn't say which levels were played",
    "endings": "doesn't say where or how the game ended",
}


class Source:
    """One split's episodes, chunks and columns. All is checked, or else it raises `DataError`.

    It holds no open file, so it can be pickled, forked, and shared by threads. `frozen` says what
    was stored. `spec`, `info` and `manifest` say what it gives, which replay may draw otherwise.
    """

    def __init__(self, member: Member, split: Split) -> None:
        self.member, self.folder, self.split = member, member.folder, split
        self.manifest, self.frozen = manifest, frozen = member.manifest, member.published_spec
        self.spec, self.info, self.summary = frozen.spec, frozen.environment, manifest.splits[split]
        self.indexing = INDEXINGS[manifest.indexing]
        """The indexing in which it is stored."""
        self.identity = f"{split} of {manifest.root_sha256[:16]}"
        """The same wherever the dataset lies. Saved states of batches hold it."""
        self.content_sha256 = manifest.content_sha256
        self.receipts = (ImpliedReceipts if manifest.lacks_receipts else Receipts)(member, split)
        self.policies, self.steps = self.receipts.policies, Steps(self.receipts)
        kind, limit = Records, records.size_limit(self.spec.chunk_size, self.info)
        if manifest.adopted:
            kind, limit = ForeignRecords, records.MAX_FOREIGN_RECORD_BYTES
        self._records = kind(self.receipts, self.steps, limit)
        self._replay: Replay | None = None
        self.allowed_imports: tuple[str, ...] = ()
        """The modules that the user has allowed its environment to import."""
        self.cache: Cache | None = None
        """The decoder's columns, decoded once."""
        self.derived: DerivedColumns | None = None
        """The columns that users have added."""
        self._num_chunks = sum(file.num_chunks for file in self.summary.files)

    def __len__(self) -> int:
        return self._num_chunks

    def __str__(self) -> str:
        return str(self.receipts)

    # What it has.

    def lacking(self, fact: Fact) -> str | None:
        """The words for what it lacks, such as "has no actions", or None if it has that."""
        return None if self.info.has(fact) else _LACKS[fact]

    def require(self, fact: Fact, purpose: str) -> None:
        if lack := self.lacking(fact):
            raise UsageError(f"{purpose} needs the {fact}, and {self.folder} {lack}")

    @property
    def class_names(self) -> tuple[str, ...]:
        """What the numbers in a mask stand for."""
        return truth.classes if (truth := self.info.ground_truth) else ()

    # Its episodes.

    @property
    def index(self) -> Index:
        return self.receipts.index

    @property
    def labels(self) -> NDArray[np.void]:
        """Each episode's level, return and ending. An older index lacks these labels."""
        return self.receipts.table("labels")

    def entries(self) -> Iterator[EpisodeEntry]:
        return self.receipts.entries()

    def matching(
        self, outcomes: Collection[str] | None, policies: Collection[str] | None
    ) -> NDArray[np.bool_]:
        """Whether each episode has one of these outcomes and policies. None allows any."""
        table = self.index.episodes
        by_outcome = np.array([outcomes is None or name in outcomes for name in OUTCOMES])
        by_policy = np.array([policies is None or name in policies for name in self.policies])
        return np.asarray(by_outcome[table["outcome"]] & by_policy[table["policy"]])

    # Its providers.

    @property
    def decoder(self) -> Provider:
        """The provider of the frames and of all that describes them: the records, or replay."""
        return self._replay or self._records

    @property
    def is_drawn(self) -> bool:
        """Whether its frames come from replay, and not from shards."""
        return self._replay is not None

    def redrawn(self, drawing: Mapping[str, Any], allow_import: Iterable[str] = ()) -> Self:
        """The same episodes and derived columns by replay, with these changes to their drawing."""
        from dsbuild.reading.sources.replay import Replay  # It loads an engine.

        new = copy.copy(self)
        new.allowed_imports = self.imports_with(allow_import)
        new._replay = Replay(self.receipts, self.spec, drawing, new.allowed_imports)
        new.spec, new.info, new.cache = new._replay.drawn.spec, new._replay.drawn.environment, None
        drawn = {"frame_shape": new.info.frame_shape, "ground_truth": new.info.ground_truth}
        new.manifest = self.manifest.model_copy(update=drawn | {"spec": new.spec})
        return new

    def imports_with(self, more: Iterable[str]) -> tuple[str, ...]:
        """The modules that are allowed already, and these."""
        return (*self.allowed_imports, *([more] if isinstance(more, str) else more))

    def warm_up(self) -> None:
        """Load now whatever processes that are forked afterwards can share."""
        if self._replay:
            self._replay.warm_up()

    def add_columns_and_cache(self, columns: ColumnVersions, cache: Path | None) -> None:
        """No row of either is read until it is used."""
        self.derived = DerivedColumns(columns, self.split, self.decoder.columns, cache)
        if cache is not None:
            self.cache = Cache(cache, self.member, self.receipts, self.decoder, self._replay)
            self.receipts.keep_copies_in(cache / RECEIPTS)

    def provider(self, key: str) -> Provider:
        """Whatever serves a column most cheaply. Actions and rewards come from `steps` instead."""
        if self.derived and key not in self.decoder.columns:
            return self.derived
        return self.cache or self.decoder

    def prepare(self, keys: Collection[str], episodes: EpisodeNumbers | None) -> None:
        """Do now what reading these episodes, or all, needs once, so that workers needn't."""
        if self.derived:
            self.derived.open([key for key in keys if key not in self.decoder.columns])
        if self.cache and any(key in self.cache.columns for key in keys):
            self.cache.fill(episodes)

    # Its rows.

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        """`Provider.gather`, for columns of any providers. Each of those is asked once."""
        by_provider: dict[Provider, Arrays] = {}
        for key, values in out.items():
            by_provider.setdefault(self.provider(key), {})[key] = values
        for provider, own in by_provider.items():
            provider.gather(frames, own)

    def read(self, start: int, stop: int, keys: Iterable[str]) -> Arrays:
        """These columns of frames `start` to `stop - 1`, which are of one episode."""
        columns = {key: self.provider(key).columns[key] for key in keys}
        out = {key: np.empty((1, stop - start, *c.shape), c.dtype) for key, c in columns.items()}
        self.gather(np.arange(start, stop)[None], out)
        return {key: values[0] for key, values in out.items()}

    def frame_columns(self, episode: int, start: int, stop: int) -> Arrays:
        """An episode's frames `start` to `stop - 1`, and all that is stored about them."""
        origin = self.index.origins.item(episode)
        return self.read(origin + start, origin + stop, frame_columns_of(self.info))

    def chunk(self, number: int) -> Chunk:
        if self.provider("frames") is self._records:
            return self._records.chunk(number)
        episode = int(self.index.episodes_of_chunks(np.array(number)))
        played = self.receipts.trajectory(episode).with_frames(_EpisodeFrames(self, episode))
        position = number - self.index.first_chunks.item(episode)
        span = spans(played.length, self.spec)[position]
        return chunk_of(played, self.spec, self.info, position, span, num_rows(span, self.spec))


class _EpisodeFrames(NamedTuple):
    """A `FrameSource` over one of a source's episodes."""

    source: Source
    episode: int

    def read(self, start: int, stop: int) -> Arrays:
        return self.source.frame_columns(self.episode, start, stop)
