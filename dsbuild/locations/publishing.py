"""Changing what a member publishes, so that it can be read at every instant.

Whatever changes a member, be it a build, an extension, a push or a pull, goes in one order:

1. spec.json takes the new size. It still describes the earlier ones, so readers are not disturbed.
2. Shards, receipts and worker metadata are added. None that a manifest has is changed.
3. The manifest is replaced, in one step. The old one is kept while its entry describes it.
4. collection.json is replaced, in one step.
5. The files that nothing needs any more are removed.

Cancelling an extension takes the first three steps back, in the opposite order. Its workers may
still be running, so each side looks again after it has written, and the later one tidies up.
"""

import contextlib
import posixpath
import re
from collections.abc import Iterable, Mapping

from dsbuild.format.document import Document
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.index import IndexFiles, tabulate
from dsbuild.format.layout import (
    COLLECTION,
    EXTENSIONS,
    INDEX,
    MANIFEST,
    RECEIPTS,
    SPEC,
    extension_name,
    kept_manifest_name,
    kept_spec_name,
    metadata_name,
    parse_name,
    receipt_name,
    shard_name,
)
from dsbuild.format.manifest import Collection, Hashes, Manifest
from dsbuild.locations.derived_columns import trim_columns
from dsbuild.locations.members import Member, Members, collection_of, member_at, members_of
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import DataError, FileError, RunError

_SPEC_OF_EXTENSION = re.compile(r"spec_(?:before_)?(\d+)\.json")
_KEPT_MANIFEST = re.compile(r"manifest_[0-9a-f]{16}\.json")


def spec_to_keep(folder: Folder, new: FrozenSpec) -> dict[str, bytes]:
    """The copy to make of spec.json before `new` replaces it. Empty unless that extends it."""
    data = folder.read(SPEC, FrozenSpec.max_bytes)
    old = FrozenSpec.parse(data, folder.where(SPEC))
    return {kept_spec_name(old.num_extensions + 1): data} if new.extends(old) else {}


def manifest_to_keep(folder: Folder, new: Manifest) -> dict[str, bytes]:
    """The copy to make of the manifest before `new` replaces it, if an entry describes it."""
    entry = member_at(folder).entry
    if entry and entry.content_sha256 != new.content_sha256:
        with contextlib.suppress(FileError):
            data = folder.read(MANIFEST, Manifest.max_bytes)
            if Manifest.parse(data, MANIFEST).content_sha256 == entry.content_sha256:
                return {kept_manifest_name(entry.content_sha256): data}
    return {}


def publish_spec(folder: Folder, frozen: FrozenSpec) -> None:
    """Bring spec.json up to this size, unless it is there or beyond."""
    if frozen.num_extensions and (kept := spec_to_keep(folder, frozen)):
        _write(folder, kept)
        folder.replace(frozen, SPEC)


def publish_manifest(folder: Folder, manifest: Manifest) -> None:
    _write(folder, manifest_to_keep(folder, manifest))
    folder.replace(manifest, MANIFEST)


def publish_entries(members: Members, manifests: Mapping[str, Manifest]) -> None:
    """End a change: bring collection.json up to these manifests, and tidy up after all members."""
    if (new := collection_of(manifests)) and new.members != members.entries:
        members.folder.replace(new, COLLECTION)
    folders = [members.member(name).folder for name in manifests]
    for folder in folders if members.folder.storage.can_write else ():
        with contextlib.suppress(OSError):  # A finished dataset may be read-only.
            _remove(folder, superseded_files(folder))
    for folder in {members.folder, *folders}:
        folder.storage.sweep()


def publish_entry(folder: Folder, manifest: Manifest) -> None:
    """Bring one game's entry up to this manifest, if a collection around it has one.

    Its kept manifest stays, since another game's writer may put the old entry back meanwhile.
    """
    if (member := member_at(folder)).entry:
        entries = members_of(member.location).entries | {member.name: Hashes.of(manifest)}
        member.location.replace(Collection(members=entries), COLLECTION)


def superseded_files(folder: Folder) -> list[str]:
    """The specs and manifests that were kept during extensions which are over."""
    if not (names := folder.storage.names_in(EXTENSIONS)):
        return []
    member = member_at(folder)
    try:
        manifest, done = member.manifest, member.published_spec.num_extensions
    except DataError:
        return []
    is_growing = member.is_extending or member.is_ahead_of_entry
    in_use = kept_manifest_name(manifest.content_sha256)
    over = [name for name, number in _specs_among(names) if number <= done]
    over += [name for name in _manifests_among(names) if not (is_growing and name == in_use)]
    return over


def stale_indexes(folder: Folder, manifest: Manifest) -> list[str]:
    """The files in index/ that describe other receipts than the manifest's."""
    stored = {f"{INDEX}/{name}" for name in folder.storage.names_in(INDEX)}
    indexes = [IndexFiles(*split) for split in manifest.splits.items()]
    stale = (i for i in indexes if stored & {*i.names} and not i.load_all(folder.storage))
    return [name for index in stale for name in index.names if name in stored]


def published_spec_bytes(member: Member) -> bytes:
    """spec.json as it was when the member's last manifest was published."""
    folder, old = member.folder, member.published_spec
    number = old.num_extensions
    for name in (SPEC, kept_spec_name(number + 1), extension_name(number)):
        with contextlib.suppress(FileError):
            data = folder.read(name, FrozenSpec.max_bytes)
            if FrozenSpec.parse(data, name).spec == member.manifest.spec:
                return data
    if old.spec != member.manifest.spec:
        problem = f"is not the spec of its {MANIFEST}. See `dsbuild validate {folder.quoted}`."
        raise FileError(folder.where(SPEC), problem)
    # Release 2.0 kept no copy. Only a total in frames that the extension replaced is lost.
    sizes = folder.frozen_spec().size.total_episodes
    frames = {s: n for s, n in old.total_frames.items() if sizes[s] == old.size.total_episodes[s]}
    return old.updated(total_frames=frames if old.schema_version > 1 else {}).to_bytes()


def cancel_extension(member: Member) -> None:
    """Return a member to its last published manifest.

    Cut short, this leaves an extension with less of its work done, to be resumed or cancelled.
    """
    folder, manifest, old = member.folder, member.manifest, member.published_spec
    spec = published_spec_bytes(member)
    trim_columns(member)
    if member.manifest_name != MANIFEST:
        _write(folder, {MANIFEST: folder.read(member.manifest_name, Document.max_bytes)})
    _remove(folder, files_of_later_workers(folder, old))
    _restore_index(folder, old, manifest)
    if member.frozen.extends(old):
        _write(folder, {SPEC: spec})
        _remove(folder, files_of_later_workers(folder, old))  # Workers may have added more.
        if folder.manifest() != manifest:  # The last worker has merged meanwhile.
            _restore_index(folder, old, manifest)
            folder.replace(manifest, MANIFEST)
    names = folder.storage.names_in(EXTENSIONS)
    specs = sorted(_specs_among(names), key=lambda spec: spec[1], reverse=True)
    _remove(folder, [name for name, number in specs if number > old.num_extensions])
    _remove(folder, [name for name in _manifests_among(names) if not _precedes(folder, name, old)])
    for name in (EXTENSIONS, *SPLITS, *(f"{RECEIPTS}/{split}" for split in SPLITS)):
        if not folder.storage.names_in(name):
            with contextlib.suppress(OSError):
                folder.storage.remove(name)
    folder.storage.sweep()


def is_cancelled(folder: Folder, frozen: FrozenSpec) -> bool:
    """Whether `frozen` is an extension that spec.json no longer has."""
    if not frozen.num_extensions:
        return False
    now = folder.frozen_spec()
    return now.stamp != frozen.stamp and not now.extends(frozen)


def cancelled(folder: Folder) -> RunError:
    return RunError(f"the extension of {folder} has been cancelled")


def files_of_later_workers(folder: Folder, frozen: FrozenSpec) -> list[str]:
    """The files of workers that this size lacks, last written first, so the rest can be resumed."""
    first, metadata = len(frozen.worker_ids), folder.metadata_names()
    ids = (int(number) for name in metadata for number in re.findall(r"[0-9]+", name))
    names = [metadata_name(worker_id) for worker_id in ids if worker_id >= first]
    stored = {*metadata, *folder.receipt_names(), *folder.shard_names()}
    keys = {key for key in map(parse_name, stored) if key and key[1] >= first}
    for key in sorted(keys, reverse=True):
        names += [receipt_name(*key), shard_name(*key)]
    return [name for name in names if name in stored]


def _restore_index(folder: Folder, frozen: FrozenSpec, manifest: Manifest) -> None:
    stale = set(stale_indexes(folder, manifest))
    for split, summary in manifest.splits.items():
        if not stale.intersection((index := IndexFiles(split, summary)).names):
            continue
        if summary.receipts:
            receipts = folder.checked_receipts(frozen, summary.receipts)
            index.save(folder.storage, tabulate(receipts, frozen.spec))
        else:
            _remove(folder, index.names)


def _precedes(folder: Folder, name: str, frozen: FrozenSpec) -> bool:
    """Whether a kept manifest is of an earlier size, which an entry may still describe."""
    with contextlib.suppress(FileError):
        return frozen.of_manifest(folder.load(Manifest, name).spec) is not frozen
    return False


def _specs_among(names: Iterable[str]) -> list[tuple[str, int]]:
    """The specs in extensions/, each with the number of its extension."""
    matches = filter(None, map(_SPEC_OF_EXTENSION.fullmatch, names))
    return [(posixpath.join(EXTENSIONS, match[0]), int(match[1])) for match in matches]


def _manifests_among(names: Iterable[str]) -> list[str]:
    return [posixpath.join(EXTENSIONS, name) for name in filter(_KEPT_MANIFEST.fullmatch, names)]


def _write(folder: Folder, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        folder.storage.replace_bytes(data, name)


def _remove(folder: Folder, names: Iterable[str]) -> None:
    for name in names:
        folder.storage.remove(name)


def require_not_cancelled(folder: Folder, frozen: FrozenSpec, just_published: str = "") -> None:
    """Stop an extension's worker once that has been cancelled.

    Cancelling removes the files that it finds, so a worker takes back one that came too late.
    """
    if is_cancelled(folder, frozen):
        if just_published:
            folder.storage.remove(just_published)
        raise cancelled(folder)
