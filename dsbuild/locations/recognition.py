"""What a folder holds: a dataset of ours or of another tool, a part of one, or something else."""

import contextlib
import fnmatch
import posixpath
from collections.abc import Iterable

from dsbuild.format import records, riegeli
from dsbuild.format.columns import Arrays
from dsbuild.format.folder import Folder
from dsbuild.format.foreign import environment_of
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import LOGS, MANIFEST, RECEIPTS, SHARD_SUFFIX, SPEC, STARTING
from dsbuild.format.manifest import Manifest
from dsbuild.format.unpickle import RecordError
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import DataError, FileError, UsageError
from dsbuild.system.storage import Storage

INCOMPLETE_COPY = (
    f"dsbuild built these shards, and they are only a part of a dataset, which also has {SPEC}, "
    f"{RECEIPTS}/, the workers' metadata and {MANIFEST}. Copy that dataset's whole folder."
)


def is_from_another_tool(folder: Folder) -> bool:
    """Whether dsbuild didn't build it. Raises `DataError` if it holds no dataset at all."""
    storage = folder.storage
    if not storage.exists(SPEC):
        require_folder(folder)
    if storage.exists(SPEC) or storage.is_folder(RECEIPTS):
        return _is_adopted(folder)
    if names := [*filter(storage.exists, [MANIFEST]), *folder.metadata_names()[:1]]:
        return not any(_is_our_json(folder, name) for name in names)
    if shards := folder.shard_names():
        return not any(_is_our_shard(storage, name) for name in shards)
    if storage.exists(STARTING):
        raise DataError(f"the build of {folder} was stopped at its start; run that command again")
    loose = fnmatch.filter(storage.names_in(), f"*{SHARD_SUFFIX}")
    if any(_is_our_shard(storage, name) for name in loose):
        raise DataError(f"{folder} is not a dataset. {INCOMPLETE_COPY}")
    raise DataError(
        f"{folder} is not a dataset: it has no {MANIFEST}, no {SPEC}, no metadata, and no shards "
        f"in train/, val/ or test/"
    )


def require_folder(folder: Folder) -> None:
    """Raises `DataError` for what is no folder, or is one of a dataset's own folders."""
    location = _enclosing_folder(str(folder.absolute()))
    if location and not is_dataset(folder) and is_dataset(whole := Folder.at(location)):
        raise DataError(f"{folder} is a part of a dataset. Name the dataset: {whole.quoted}")
    if not folder.storage.is_folder():
        raise DataError(f"{folder} is not a folder")


def is_dataset(folder: Folder) -> bool:
    return folder.storage.exists(SPEC) or folder.storage.exists(MANIFEST)


def implied_spec(folder: Folder, manifest: Manifest) -> FrozenSpec:
    """The spec.json that a folder lacks if it was adopted in formats 1 to 3.

    Its manifest doesn't say whether it has actions or rewards, so one record is read.
    """
    columns = _any_record(folder, manifest)
    info = environment_of(manifest.frame_shape, columns, manifest.indexing, manifest.num_actions)
    return FrozenSpec(
        spec=manifest.spec, environment=info, provenance=manifest.provenance, policy_paths={}
    )


def _is_adopted(folder: Folder) -> bool:
    """What spec.json says, or the manifest if that is lost or damaged."""
    for load in (folder.frozen_spec, folder.manifest):
        with contextlib.suppress(FileError):
            return load().provenance.adopted
    return False


def _is_our_json(folder: Folder, name: str) -> bool:
    try:
        fields = folder.fields(name)
    except FileError:
        return False
    return fields.get("adopted") is False or "spec_sha256" in fields


def _enclosing_folder(location: str) -> str | None:
    """Where the dataset would be, if this is named like one of a dataset's files or folders."""
    parent, name = posixpath.split(location.rstrip("/"))
    if name in SPLITS and posixpath.basename(parent) == RECEIPTS:
        return _enclosing_folder(parent)
    if name.endswith(SHARD_SUFFIX):
        return _enclosing_folder(parent)
    return parent if name in (*SPLITS, RECEIPTS, LOGS, SPEC, MANIFEST) else None


def _is_our_shard(storage: Storage, name: str) -> bool:
    """Whether its first record has every field that dsbuild writes."""
    try:
        records.decode(riegeli.first_record(storage, name, records.MAX_FOREIGN_RECORD_BYTES))
    except (FileError, RecordError, ValueError):
        return False
    return True


def _any_record(folder: Folder, manifest: Manifest) -> Arrays:
    for file in manifest.shard_files:
        with contextlib.suppress(FileError, RecordError, IndexError):
            data = _first_record(folder.storage, file.path)
            return records.decode_foreign(data, manifest.frame_shape)
    advice = f"`dsbuild validate {folder.quoted}` says how to fix it."
    raise DataError(f"no shard of {folder} can be read.\n{advice}")


def _first_record(storage: Storage, name: str) -> bytes | memoryview:
    with contextlib.suppress(ValueError):  # It is in a layout that only the library knows.
        return riegeli.first_record(storage, name, records.MAX_FOREIGN_RECORD_BYTES)
    from dsbuild.format.shards import ShardReader  # Late, so that a fork seldom inherits it.

    with ShardReader(storage, name, records.MAX_FOREIGN_RECORD_BYTES) as reader:
        return reader[0]


def require_empty(folder: Folder, names: Iterable[str], also_allowed: Iterable[str] = ()) -> None:
    """Raises unless a new dataset can be started in a folder with these names in it."""
    if folder.storage.exists("") and not folder.storage.is_folder():
        raise UsageError(f"{folder} is a file, not a folder")
    allowed = {LOGS, "lost+found", *also_allowed}
    if others := [name for name in names if name not in allowed and name[0] != "."]:
        raise UsageError(
            f"{folder} is not a dsbuild dataset, and holds other files: "
            f"{', '.join(others if len(others) <= 3 else [*others[:3], '...'])}\n"
            "Choose a new or empty folder."
        )
