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
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.index import IndexFiles, Table, Tables, tabulate
from dsbuild.format.layout import parse_name, receipt_name
from dsbuild.format.receipt import Receipt, ShardFile
from dsbuild.format.tally import ReceiptFile, SplitSummary
from dsbuild.reading.sources.split_shards import damaged
from dsbuild.spec.episode import Split
from dsbuild.system.errors import FileError
from dsbuild.system.forks import cached_property
from dsbuild.system.local_storage import LocalStorage

_DIGEST_BYTES = 16
_RECEIPTS_WORTH_CACHING = 200
"""An index that takes fewer is made again each time."""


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
    """Each is checked against the manifest. Damage raises `DataError`."""

    def __init__(
        self, folder: Folder, frozen: FrozenSpec, split: Split, summary: SplitSummary
    ) -> None:
        self._folder, self._frozen, self._split, self._summary = folder, frozen, split, summary
        self._digests: dict[str, bytes] = {}
        self._tables: Tables = {}
        self._token = object()
        self._copies: LocalStorage | None = None

    def keep_copies_in(self, folder: Path) -> None:
        """Fetch a remote receipt only once, for all processes that name this folder."""
        self._copies = LocalStorage(folder) if self._folder.storage.is_remote else None

    def __iter__(self) -> Iterator[Receipt]:
        with self._reporting_damage():
            yield from self._folder.listed_receipts(
                self._frozen, self._summary.receipts, self._summary.files
            )

    def digests(self, shard: ShardFile, first: int, count: int) -> list[bytes]:
        """The digests of a shard's records, from position `first` on."""
        if shard.path not in self._digests:
            key = parse_name(shard.path)
            if key and (number := self._numbers.get(receipt_name(*key))) is not None:
                self.load(number)
        if len(digests := self._digests.get(shard.path, b"")) != _DIGEST_BYTES * shard.num_chunks:
            raise damaged(self._folder, f"no receipt describes {self._folder.where(shard.path)}")
        starts = range(first * _DIGEST_BYTES, (first + count) * _DIGEST_BYTES, _DIGEST_BYTES)
        return [digests[at : at + _DIGEST_BYTES] for at in starts]

    def entry(self, number: int, index: int) -> EpisodeEntry | None:
        """An episode, if the receipt with this number lists it."""
        if number >= len(self._summary.receipts):
            return None
        key = self._token, number
        episodes = _recent.by_receipt.get(key) or _recent.add(key, self.load(number))
        return EpisodeEntry.model_validate_json(episodes[index]) if index in episodes else None

    def table(self, name: Table) -> NDArray[Any]:
        """A part of the index: the dataset's own, or the user's cached one, or else a new one.

        Reading never writes to the dataset.
        """
        if name in self._tables:
            return self._tables[name]
        if (table := self._stored(name)) is not None:
            self._tables[name] = table
        else:
            self._tables = tabulate(self, self._frozen.spec)
            if self._is_large:
                IndexFiles(self._split, self._summary).save(self._users_cache(), self._tables)
        return self._tables[name]

    def labels_at_hand(self) -> NDArray[np.void]:
        """The index's labels; or if making them would take long, those of the first episodes."""
        if (labels := self._stored("labels")) is None:
            first = range(min(len(self._summary.receipts), _RECEIPTS_WORTH_CACHING))
            receipts = self._folder.storage.map(self.load, first)
            labels = tabulate(receipts, self._frozen.spec)["labels"]
        return labels

    def load(self, number: int) -> Receipt:
        """A receipt, by its place in the manifest. Its digests are kept."""
        file = self._summary.receipts[number]
        if (receipt := self._copy_of(file)) is None:
            with self._reporting_damage():
                receipt = self._folder.listed_receipt(self._frozen, file, self._summary.files)
            if self._copies:
                with contextlib.suppress(OSError):
                    self._copies.replace_bytes(receipt.to_bytes(), copy_name(file))
        if receipt.shard:
            self._digests[receipt.shard.path] = receipt.digest_bytes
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
        files = IndexFiles(self._split, self._summary)
        if (table := files.load(self._folder.storage, name)) is None and self._is_large:
            return files.load(self._users_cache(), name)
        return table

    @property
    def _is_large(self) -> bool:
        return len(self._summary.receipts) >= _RECEIPTS_WORTH_CACHING

    def _users_cache(self) -> LocalStorage:
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
        # Named after the place, so that an extension's index replaces the one before it.
        place = sha256_hex(os.fsencode(str(self._folder.resolved())))[:32]
        return LocalStorage(home / "dsbuild" / place)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {file.path: number for number, file in enumerate(self._summary.receipts)}

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            raise damaged(self._folder, error) from None
