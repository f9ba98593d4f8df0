"""One dataset's split: where its episodes and records lie, and who provides each column."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays, Column
from dsbuild.format.indexings import INDEXINGS, Alignment, Indexing
from dsbuild.format.manifest import AdoptedManifest, Manifest
from dsbuild.locations.members import Member
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, Provider, StepNumbers
from dsbuild.reading.sources.rows import Rows
from dsbuild.spec.episode import Split

Numbers: TypeAlias = NDArray[np.int64]


def running_total(counts: Numbers) -> Numbers:
    """What comes before each count, and then their sum."""
    totals = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=totals[1:])
    return totals


class Extents(NamedTuple):
    """Which frames each chunk or episode holds. Frames are numbered through the whole split."""

    origins: FrameNumbers
    """The number of its first frame."""
    lengths: Numbers
    """The number of its rows, without padding."""


class Source(ABC):
    """One split's episodes, chunks and columns. All is checked, or else it raises `DataError`.

    It holds no open file, so it can be pickled, forked, and shared by threads. What it can't know,
    such as the outcomes in another tool's records, raises `UsageError`.
    """

    policies: Sequence[str] = ()
    """The policies' labels, in the order of `policy_index`."""
    class_names: Sequence[str] = ()
    """What the numbers in a mask stand for."""
    knows_episodes: bool = False
    """Whether it can tell which record continues which. If not, a record counts as an episode."""
    decoder: Provider
    """The columns that only records or replay hold."""

    def __init__(self, member: Member, manifest: Manifest | AdoptedManifest, split: Split) -> None:
        self.member, self.folder, self.manifest, self.split = member, member.folder, manifest, split
        self.indexing = INDEXINGS[manifest.indexing]
        """The indexing in which it is stored."""
        self.frame_shape: tuple[int, int, int] = manifest.frame_shape
        self.num_actions = manifest.num_actions
        self.identity = f"{split} of {manifest.root_sha256[:16]}"
        """The same wherever the dataset lies. Saved states of batches hold it."""
        self.cache: Provider | None = None
        """The decoder's columns, decoded once."""
        self.derived: Provider | None = None
        """The columns that users have added."""

    def __str__(self) -> str:
        return f"the {self.split} split of {self.folder}"

    @property
    def traits(self) -> dict[str, str]:
        """What datasets must have in common to be mixed, as far as it is known."""
        height, width, _ = self.frame_shape
        actions = {"actions": f"{self.num_actions} discrete"} if self.num_actions else {}
        return {"frames": f"{height}x{width}"} | actions

    def use_cache(self, cache: Provider, folder: Path) -> None:
        self.cache = cache

    def provider(self, key: str) -> Provider:
        """Whatever serves a column most cheaply."""
        if self.derived is not None and key not in self.decoder.columns:
            return self.derived
        return self.decoder if self.cache is None else self.cache

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        """`Provider.gather`, for columns of any providers. Each of those is asked once."""
        for provider, keys in self.providers(out):
            provider.gather(frames, {key: out[key] for key in keys})

    def providers(self, keys: Iterable[str]) -> list[tuple[Provider, list[str]]]:
        """The providers of these columns, each with its own."""
        found: dict[int, tuple[Provider, list[str]]] = {}
        for key in keys:
            provider = self.provider(key)
            found.setdefault(id(provider), (provider, []))[1].append(key)
        return list(found.values())

    def read(self, start: int, stop: int, keys: Iterable[str]) -> Arrays:
        """These columns of frames `start` to `stop - 1`, which are of one episode."""
        columns = {key: self.provider(key).columns[key] for key in keys}
        out = {key: np.empty((1, stop - start, *c.shape), c.dtype) for key, c in columns.items()}
        self.gather(np.arange(start, stop)[None], out)
        return {key: values[0] for key, values in out.items()}

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def keys(self) -> Mapping[str, Column | None]:
        """The keys of windows, other than derived columns. A column has its type and shape."""

    @abstractmethod
    def stored_rows(self, number: int) -> Rows:
        """A chunk as it is stored, with its special rows and its padding."""

    @abstractmethod
    def gather_steps(
        self,
        key: str,
        alignment: Alignment,
        episodes: EpisodeNumbers,
        steps: StepNumbers,
        out: NDArray[Any],
    ) -> None:
        """Fill `out[i, j]` with step `steps[i, j]` of `episodes[i]`, or else with the filler."""

    @abstractmethod
    def extents(self, indexing: Indexing, margin: int = 0, chunks: range | None = None) -> Extents:
        """The frames of each chunk, or of these, that a window in this indexing can have.

        A window with a `margin` has that many steps besides those of its frames.
        """

    @abstractmethod
    def episode_extents(self) -> Extents:
        """Each episode's stored frames. Where episodes are not known, a chunk counts as one."""

    @abstractmethod
    def chunk_counts(self) -> Numbers:
        """The number of chunks in each of those episodes."""

    @abstractmethod
    def matching(
        self, outcomes: Collection[str] | None, policies: Collection[str] | None
    ) -> NDArray[np.bool_]:
        """Whether each episode has one of these outcomes and policies. None allows any."""

    @abstractmethod
    def rewarded_frames(self, indexing: Indexing) -> FrameNumbers:
        """The frames that share their row with a reward."""

    @abstractmethod
    def last_frames(self) -> FrameNumbers:
        """The frames that end an episode, by episode."""
