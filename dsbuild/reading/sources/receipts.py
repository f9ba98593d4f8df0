"""A split's receipts, each read when it is first needed: for digests, episodes and the index."""

import contextlib
import os
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.document import sha256_hex
from dsbuild.format.episodes import EpisodeEntry, Trajectory
from dsbuild.format.index import IndexFiles, Table, Tables, tabulate
from dsbuild.format.layout import INDEX, parse_name, shard_name
from dsbuild.format.receipt import Receipt, ShardFile
from dsbuild.format.tally import ReceiptFile
from dsbuild.locations.members import Member
from dsbuild.reading.sources.index import Index
from dsbuild.reading.sources.split_shards import damaged
from dsbuild.spec.episode import OUTCOMES, Split
from dsbuild.system.errors import DataError, FileError
from dsbuild.system.forks import cached_property
from dsbuild.system.local_storage import LocalStorage

_DIGEST_BYTES = 16
_RECEIPTS_WORTH_CACHING = 200
"""An index that takes fewer is made again each time."""


def users_cache(name: str) -> LocalStorage:
    """A folder for what readers work out, since they never write to a dataset."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return LocalStorage(home / "dsbuild" / name)


def copy_name(file: ReceiptFile) -> str:
    """What a remote receipt is called in the cache."""
    return f"{file.sha256}.json"


class _RecentEpisodes:
    """The episodes of the receipts that were read last, as JSON, which is their smallest form."""

    def __init__(self, max_bytes: int) -> None:
        self._free = max_bytes
        self.by_receipt: OrderedDict[object, dict[int, str]] = OrderedDict()

    def add(self, key: object, receipt: Receipt) -> dict[int, str]:
        episodes = {entry.index: entry.model_dump_json() for entry in receipt.episodes}
        with contextlib.suppress(KeyError):  # It is larger than all that we may keep.
            while self._free < self._size(episodes):
                self._free += self._size(self.by_receipt.popitem(last=False)[1])
        if self.by_receipt.setdefault(key, episodes) is episodes:
            self._free -= self._size(episodes)
        return episodes

    @staticmethod
    def _size(episodes: dict[int, str]) -> int:
        return sum(map(len, episodes.values())) + 128 * len(episodes)


_recent = _RecentEpisodes(48 << 20)  # one for all open datasets


class Receipts:
    """What a split holds, apart from its frames.

    Each receipt is checked against the manifest, and damage raises `DataError`.
    """

    def __init__(self, member: Member, split: Split) -> None:
        self.folder, self.frozen, self.split = member.folder, member.published_spec, split
        self.summary = member.manifest.splits[split]
        self.policies = list(self.frozen.spec.policies)
        """The policies' labels, in the order of the index's numbers."""
        self._digests: dict[str, bytes] = {}
        self._tables: Tables = {}
        self._token = object()
        self._copies: LocalStorage | None = None
        self._last_trajectory: Trajectory | None = None

    def __str__(self) -> str:
        return f"the {self.split} split of {self.folder}"

    def __len__(self) -> int:
        return len(self.summary.receipts)

    def keep_copies_in(self, folder: Path) -> None:
        """Fetch a remote receipt only once, for all processes that name this folder."""
        self._copies = LocalStorage(folder) if self.folder.storage.is_remote else None

    def __iter__(self) -> Iterator[Receipt]:
        with self._reporting_damage():
            yield from self.folder.checked_receipts(
                self.frozen, self.summary.receipts, self.summary.files
            )

    def digests(self, shard: ShardFile, first: int, count: int) -> list[bytes]:
        """The digests of a shard's records, from position `first` on."""
        if shard.path not in self._digests and shard.path in self._numbers:
            self.load(self._numbers[shard.path])
        if len(digests := self._digests.get(shard.path, b"")) != _DIGEST_BYTES * shard.num_chunks:
            raise damaged(self.folder, f"no receipt describes {self.folder.where(shard.path)}")
        starts = range(first * _DIGEST_BYTES, (first + count) * _DIGEST_BYTES, _DIGEST_BYTES)
        return [digests[at : at + _DIGEST_BYTES] for at in starts]

    def entry(self, index: int) -> EpisodeEntry:
        """What the receipts say of an episode."""
        number, length, *_ = self.index.episodes.item(index)
        if number < len(self):
            key = self._token, number
            texts = _recent.by_receipt.get(key) or _recent.add(key, self.load(number))
            entry = EpisodeEntry.model_validate_json(texts[index]) if index in texts else None
            if entry and entry.length == length:
                return entry
        raise self.wrong_index()

    def entries(self) -> Iterator[EpisodeEntry]:
        return (entry for receipt in self for entry in receipt.new_episodes)

    def trajectory(self, index: int) -> Trajectory:
        """An episode's steps. The last one is kept, since a read asks for it several times."""
        if (last := self._last_trajectory) is None or last.index != index:
            self._last_trajectory = last = self.entry(index).trajectory(self.frozen.environment)
        return last

    @cached_property
    def index(self) -> Index:
        """The split's index. Unless the dataset has it stored, making it reads every receipt."""
        index, summary = Index(table := self.table("episodes"), self.frozen.spec), self.summary
        num_chunks = sum(file.num_chunks for file in summary.files)
        if (len(table), index.first_chunks[-1]) != (summary.num_episodes, num_chunks):
            raise damaged(self.folder, f"the receipts of {self} disagree with the manifest")
        if (
            (table["length"] < self.frozen.shortest_episode).any()
            or (table["outcome"] >= len(OUTCOMES)).any()
            or (table["policy"] >= len(self.policies)).any()
        ):
            raise self.wrong_index()
        return index

    def wrong_index(self) -> DataError:
        return DataError(
            f"{self.folder.where(INDEX)} disagrees with the receipts of {self}.\n"
            f"Write it again with `dsbuild merge {self.folder.quoted}`."
        )

    def table(self, name: Table) -> NDArray[Any]:
        """A part of the index: the dataset's own, or the user's cached one, or else a new one.

        Reading never writes to the dataset.
        """
        if name in self._tables:
            return self._tables[name]
        if (table := self._stored(name)) is not None:
            self._tables[name] = table
        else:
            self._tables = tabulate(self, self.frozen.spec)
            if self._is_large:
                IndexFiles(self.split, self.summary).save(self._users_cache(), self._tables)
        return self._tables[name]

    def labels_at_hand(self) -> NDArray[np.void]:
        """The index's labels; or if making them would take long, those of the first episodes."""
        if (labels := self._stored("labels")) is None:
            first = range(min(len(self), _RECEIPTS_WORTH_CACHING))
            receipts = self.folder.storage.map(self.load, first)
            labels = tabulate(receipts, self.frozen.spec)["labels"]
        return labels

    def load(self, number: int) -> Receipt:
        """A receipt, by its place in the manifest. Its digests are kept."""
        with self._reporting_damage():
            receipt = self._read(number)
        if receipt.shard:
            self._digests[receipt.shard.path] = receipt.digest_bytes
        return receipt

    def _read(self, number: int) -> Receipt:
        file = self.summary.receipts[number]
        if (receipt := self._copy_of(file)) is None:
            receipt = self.folder.checked_receipt(self.frozen, file, self.summary.files)
            if self._copies:
                with contextlib.suppress(OSError):
                    self._copies.replace_bytes(receipt.to_bytes(), copy_name(file))
        return receipt

    def _copy_of(self, file: ReceiptFile) -> Receipt | None:
        if self._copies:
            with contextlib.suppress(FileError):
                if sha256_hex(data := self._copies.read(copy_name(file))) == file.sha256:
                    with contextlib.suppress(OSError):  # The cache keeps what was used last.
                        os.utime(self._copies.local_path(copy_name(file)))
                    return Receipt.parse(data, file.path)
        return None

    def _stored(self, name: Table) -> NDArray[Any] | None:
        if not self.summary.receipts:  # An index is known by its receipts' hashes.
            return None
        files = IndexFiles(self.split, self.summary)
        if (table := files.load(self.folder.storage, name)) is None and self._is_large:
            return files.load(self._users_cache(), name)
        return table

    @property
    def _is_large(self) -> bool:
        return len(self.summary.receipts) >= _RECEIPTS_WORTH_CACHING

    def _users_cache(self) -> LocalStorage:
        # Named after the place, so that an extension's index replaces the one before it.
        place = sha256_hex(os.fsencode(str(self.folder.resolved())))[:32]
        return users_cache(place)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """The number of each shard's receipt, by the shard's path."""
        shards = [file.path for file in self.summary.files if file.num_chunks]
        if len(shards) == len(self):
            return {path: number for number, path in enumerate(shards)}
        keys = (parse_name(file.path) for file in self.summary.receipts)  # Some have no shard.
        return {shard_name(*key): number for number, key in enumerate(keys) if key}

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            raise damaged(self.folder, error) from None
