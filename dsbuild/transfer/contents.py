"""The files that make up a dataset, a collection or a Parquet export, with their hashes."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from pathlib import Path
from typing import Self

from dsbuild.format.document import Document, sha256_hex
from dsbuild.format.folder import Folder
from dsbuild.format.index import IndexFiles, tabulate
from dsbuild.format.layout import (
    CARD,
    COLLECTION,
    MANIFEST,
    RECEIPTS,
    SHARD_SUFFIX,
    SPEC,
    metadata_name,
)
from dsbuild.format.manifest import Manifest
from dsbuild.format.receipt import Receipt
from dsbuild.format.worker_metadata import WorkerMetadata
from dsbuild.locations.members import Member, Members, collection_of
from dsbuild.locations.publishing import published_spec_bytes
from dsbuild.locations.recognition import is_dataset
from dsbuild.system.errors import DataError, FileError, UsageError
from dsbuild.system.task_pool import TaskPool


class Kind(IntEnum):
    """A file's place in the order of a build, so that a copy which is cut short looks like one."""

    KEPT = auto()
    """The destination's own spec, manifest or edited card, saved before it is replaced."""
    SPEC = auto()
    SHARD = auto()
    RECEIPT = auto()
    COLUMN = auto()
    METADATA = auto()
    CARD = auto()
    CARD_RECORD = auto()
    """The hashes of the card that was sent, which must not be there before the card is."""
    MANIFEST = auto()
    COLLECTION = auto()


@dataclass(frozen=True)
class File:
    name: str
    kind: Kind
    sha256: str
    max_bytes: int
    data: bytes | None = None
    """The bytes of a file that only describes the others, and whose hash no manifest has."""
    member: str = ""
    """The game that it belongs to. Its name then starts with that."""

    @property
    def split(self) -> str:
        """The split of a shard or a receipt."""
        return posixpath.basename(posixpath.dirname(self.name))

    def of(self, member: Member) -> Self:
        """A member's own file, as it is seen from the location."""
        return replace(self, name=member.prefix + self.name, member=member.name)

    @classmethod
    def holding(cls, data: bytes, name: str, kind: Kind) -> Self:
        return cls(name, kind, sha256_hex(data), len(data), data)


@dataclass(frozen=True)
class CopyContents:
    folder: Folder
    members: list[Member]
    """The published ones. Empty for an export."""
    files: list[File]


def read_contents(members: Members, pool: TaskPool) -> CopyContents:
    """The files of the last finished state of a dataset or a collection. It looks at no shard."""
    published = members.published()
    files = [file.of(member) for member in published for file in _files_of(member, pool)]
    manifests = {member.name: member.manifest for member in published}
    return CopyContents(members.folder, published, [*files, *collection_file(manifests)])


def collection_file(manifests: Mapping[str, Manifest]) -> list[File]:
    """The collection.json of these members, unless they are one dataset that stands alone."""
    collection = collection_of(manifests)
    return [File.holding(collection.to_bytes(), COLLECTION, Kind.COLLECTION)] if collection else []


def read_export(members: Members, pool: TaskPool) -> CopyContents | None:
    """The Parquet files in a local folder, if it has some and a card, and is no dataset."""
    folder, storage, root = members.folder, members.folder.storage, members.folder.path
    if storage.is_remote or not storage.exists(CARD) or members.is_collection or is_dataset(folder):
        return None
    names = sorted(path.relative_to(root).as_posix() for path in _parquet_files(root))
    for name in filter(storage.links_outside, names):
        raise UsageError(f"{folder.where(name)} is a link that leads out of the folder")

    def describe(name: str) -> File:
        return File(name, Kind.SHARD, storage.sha256(name), storage.size(name))

    files = pool.in_threads("hashing", "files", describe, names)
    return CopyContents(folder, [], files) if files else None


def files_named_by(manifest: Manifest) -> Iterator[File]:
    """The shards and the receipts. A stranger's manifest may name nothing else."""
    for split, summary in manifest.splits.items():
        for shard in summary.files:
            name = _checked_name(shard.path, split, SHARD_SUFFIX)
            yield File(name, Kind.SHARD, shard.sha256, shard.size_bytes)
        for receipt in summary.receipts:
            name = _checked_name(receipt.path, f"{RECEIPTS}/{split}", ".json")
            yield File(name, Kind.RECEIPT, receipt.sha256, Receipt.max_bytes)


def _checked_name(name: str, parent: str, suffix: str) -> str:
    if not re.fullmatch(rf"{parent}/[^/]+{re.escape(suffix)}", name):
        raise DataError(f"the manifest names {name!r}, which is no {suffix} file in {parent}/")
    return name


def _files_of(member: Member, pool: TaskPool) -> Iterator[File]:
    folder, manifest = member.folder, member.manifest

    def worker_metadata(worker_id: int) -> File:
        file = _read(folder, name := metadata_name(worker_id), Kind.METADATA)
        WorkerMetadata.parse(file.data or b"", folder.where(name))
        return file

    yield from files_named_by(manifest)
    if manifest.adopted:  # The other tool's metadata has names and keys of its own.
        yield from pool.quietly(lambda n: _read(folder, n, Kind.METADATA), folder.metadata_names())
    else:
        yield from pool.quietly(worker_metadata, member.published_spec.worker_ids)
    if not manifest.lacks_receipts:
        yield File.holding(published_spec_bytes(member), SPEC, Kind.SPEC)
        yield from _index_of(member)
    yield replace(_read(folder, member.manifest_name, Kind.MANIFEST), name=MANIFEST)


def _index_of(member: Member) -> Iterator[File]:
    """The index. A local dataset that lacks it sends one all the same, for remote readers."""
    folder, manifest = member.folder, member.manifest
    for split, summary in manifest.splits.items():
        index = IndexFiles(split, summary)
        tables = index.load_all(folder.storage) if summary.receipts else None
        if not tables and summary.receipts and not folder.storage.is_remote:
            with contextlib.suppress(FileError):  # It is reported when that receipt is copied.
                receipts = folder.checked_receipts(member.published_spec, summary.receipts)
                tables = tabulate(receipts, manifest.spec)
        for name, data in index.encode(tables or {}).items():
            yield File.holding(data, name, Kind.METADATA)


def _read(folder: Folder, name: str, kind: Kind) -> File:
    return File.holding(folder.read(name, Document.max_bytes), name, kind)


def _parquet_files(root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if re.fullmatch(r"[^.].*\.parquet", name))
