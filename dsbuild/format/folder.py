"""A dataset's folder. Every command loads and publishes its JSON files through this one class."""

import bisect
import contextlib
import fnmatch
import itertools
import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from dsbuild.format.document import POINTER_START, Document, parse_json, refuse_pointer, sha256_hex
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import (
    MANIFEST,
    METADATA_GLOB,
    RECEIPTS,
    SHARD_SUFFIX,
    SINGLE_METADATA,
    SPEC,
    metadata_name,
    receipt_name,
)
from dsbuild.format.manifest import Manifest
from dsbuild.format.receipt import Receipt, ShardFile
from dsbuild.format.tally import ReceiptFile
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import FileError, MissingFileError, counted
from dsbuild.system.remote.urls import storage_at
from dsbuild.system.storage import Storage

_Document = TypeVar("_Document", bound=Document)
_SMALL_BYTES = 1 << 20
"""A smaller file is read with one request, without asking for its size."""


class WrongSizeError(FileError):
    """A shard has another size than its receipt or the manifest gives."""


class HashedReceipt(NamedTuple):
    receipt: Receipt
    sha256: str
    """The hash of its file."""


@dataclass(frozen=True)
class Folder:
    """A dataset's files. It remembers nothing, since other processes may be writing there too."""

    storage: Storage

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        """The folder that a user named, by its path or URL. It need not exist."""
        return cls(storage_at(location))

    def __str__(self) -> str:
        return self.storage.location()

    def __truediv__(self, name: str) -> Self:
        return self.at(self.where(name))

    def absolute(self) -> Self:
        return type(self)(self.storage.absolute())

    def where(self, name: str) -> str:
        """A file's location, for a message."""
        return self.storage.location(name)

    @property
    def quoted(self) -> str:
        """The folder's location, for a command that the user can paste."""
        quoted = shlex.quote(f"./{self}" if str(self).startswith("-") else str(self))
        return re.sub("[\udc80-\udcff]", lambda byte: f"'$'\\x{ord(byte[0]) & 0xFF:x}''", quoted)

    @property
    def path(self) -> Path:
        """The real path on this machine, from which policy files and Slurm's logs are found.

        For a URL it is a stand-in under the working folder, with the same last name.
        """
        return self.storage.local_path().resolve()

    @property
    def local(self) -> Self:
        """Where programs on this machine leave their logs: the folder, or a URL's stand-in."""
        return self.at(self.storage.local_path())

    def resolved(self) -> Self:
        """The same folder, as another machine should name it."""
        return self if self.storage.is_remote else self.at(self.path)

    def load(self, kind: type[_Document], name: str) -> _Document:
        """Raises `FileError` if the file is missing, or is not this kind of document."""
        return kind.parse(self.read(name, kind.max_bytes), self.where(name))

    def read(self, name: str, max_bytes: int) -> bytes:
        """A whole file, or a `FileError` if it is larger."""
        start = self.storage.read(name, 0, _SMALL_BYTES)
        if len(start) < min(_SMALL_BYTES, max_bytes):
            return start
        if self.storage.size(name) > max_bytes:
            raise FileError(self.where(name), f"is over its limit of {max_bytes:,} bytes")
        return self.storage.read(name)

    def publish(self, document: Document, name: str) -> bool:
        """Returns False, and changes nothing, if the file is there already."""
        return self.storage.publish_bytes(document.to_bytes(), name)

    def replace(self, document: Document, name: str) -> None:
        self.storage.replace_bytes(document.to_bytes(), name)

    def frozen_spec(self) -> FrozenSpec:
        return self.load(FrozenSpec, SPEC)

    def manifest(self) -> Manifest:
        return self.load(Manifest, MANIFEST)

    def receipt(self, frozen: FrozenSpec, name: str) -> HashedReceipt:
        """Raises `FileError` unless the receipt agrees with itself, its name and the spec."""
        data = self.read(name, Receipt.max_bytes)
        receipt = Receipt.parse(data, self.where(name))
        if problem := receipt.contradiction(frozen):
            raise FileError(self.where(name), problem)
        if receipt.name != name:
            raise FileError(self.where(name), f"holds what belongs in {receipt.name}")
        return HashedReceipt(receipt, sha256_hex(data))

    def receipts(
        self, frozen: FrozenSpec, split: Split, worker_id: int, after: Receipt | None = None
    ) -> Iterator[HashedReceipt]:
        """A worker's receipts in order, up to the first that is not there."""
        share = frozen.share(split, worker_id)
        if (after.cursor.episode_index if after else share.start) == share.stop:
            return
        numbers = self.receipt_numbers(split, worker_id, after.number + 1 if after else 0)
        names = (receipt_name(split, worker_id, number) for number in numbers)
        with contextlib.suppress(MissingFileError):
            for found in self.storage.map(partial(self.receipt, frozen), names):
                if not found.receipt.follows(after, share):
                    problem = "does not continue where the receipt before it stops"
                    raise FileError(self.where(found.receipt.name), problem)
                yield found
                if (after := found.receipt).cursor.episode_index == share.stop:
                    return

    def receipt_numbers(self, split: Split, worker_id: int, first: int = 0) -> range:
        """The numbers of a worker's receipts, from `first` on.

        Receipts have no gaps, so a search finds the last one without listing a huge folder.
        """

        def is_missing(offset: int) -> bool:
            return not self.storage.exists(receipt_name(split, worker_id, first + offset))

        beyond = next(2**power - 1 for power in itertools.count() if is_missing(2**power - 1))
        return range(first, first + bisect.bisect_left(range(beyond), True, key=is_missing))

    def checked_receipt(
        self, frozen: FrozenSpec, file: ReceiptFile, shards: Sequence[ShardFile] = ()
    ) -> Receipt:
        """A receipt of the manifest. Raises `FileError` unless it has the hash given there.

        Given the manifest's `shards`, it may also be one whose shard a repair is packing anew.
        """
        receipt, sha256 = self.receipt(frozen, file.path)
        own = (shard for shard in shards if receipt.shard and shard.path == receipt.shard.path)
        if sha256 != file.sha256 and file.sha256 not in map(receipt.sha256_with, own):
            raise FileError(self.where(file.path), "is not the receipt that the manifest lists")
        return receipt

    def checked_receipts(
        self, frozen: FrozenSpec, files: Sequence[ReceiptFile], shards: Sequence[ShardFile] = ()
    ) -> Iterator[Receipt]:
        """Receipts of the manifest, in order. Remote ones are fetched many at a time."""
        return self.storage.map(partial(self.checked_receipt, frozen, shards=shards), files)

    def check_size(self, shard: ShardFile) -> None:
        """The quick check of a shard. Raises `FileError` unless it is there, with its size."""
        if (size := self.storage.size(shard.path)) != shard.size_bytes:
            start = self.storage.read(shard.path, 0, len(POINTER_START))
            refuse_pointer(start, self.where(shard.path))
            problem = f"has {counted(size, 'byte')}, not {shard.size_bytes:,}"
            raise WrongSizeError(self.where(shard.path), problem)

    def unfinished_workers(self, frozen: FrozenSpec) -> list[int]:
        """The workers that have no metadata yet. No worker of ours wrote an adopted dataset."""
        if frozen.provenance.adopted:
            return []
        workers = {metadata_name(worker_id): worker_id for worker_id in frozen.worker_ids}
        return [workers[name] for name in self.absent(list(workers))]

    def absent(self, names: Sequence[str]) -> list[str]:
        """The names that are not there. It lists their folders where it can, which is quicker."""
        storage = self.storage
        if not storage.can_list:
            found = storage.map(storage.exists, names)
            return [name for name, exists in zip(names, found, strict=True) if not exists]
        parents = set(map(posixpath.dirname, names))
        present = {posixpath.join(p, name) for p in parents for name in storage.names_in(p)}
        return [name for name in names if name not in present]

    def metadata_names(self) -> list[str]:
        """The workers' metadata files, or else another tool's single one."""
        names = self.storage.names_in()
        return fnmatch.filter(names, METADATA_GLOB) or fnmatch.filter(names, SINGLE_METADATA)

    def receipt_names(self) -> list[str]:
        folders = [f"{RECEIPTS}/{split}" for split in SPLITS]
        return [f"{parent}/{name}" for parent in folders for name in self.storage.names_in(parent)]

    def shard_names(self) -> list[str]:
        return [
            f"{split}/{name}"
            for split in SPLITS
            for name in self.storage.names_in(split)
            if name.endswith(SHARD_SUFFIX) and not name.startswith(".")
        ]

    def fields(self, name: str) -> dict[str, object]:
        """A JSON file of a kind that is not known yet."""
        fields = parse_json(self.read(name, Document.max_bytes), self.where(name))
        if not isinstance(fields, dict):
            raise FileError(self.where(name), "is not a JSON object")
        return fields
