"""The spec.json that a folder lacks if it was adopted in formats 1 to 3."""

import contextlib

from dsbuild.format import records, riegeli
from dsbuild.format.columns import Arrays
from dsbuild.format.folder import Folder
from dsbuild.format.foreign import environment_of
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.manifest import Manifest
from dsbuild.format.unpickle import RecordError
from dsbuild.system.errors import DataError, FileError


def implied_spec(folder: Folder, manifest: Manifest) -> FrozenSpec:
    """Its manifest doesn't say whether it has actions or rewards, so one record is read."""
    columns = _any_record(folder, manifest)
    info = environment_of(manifest.frame_shape, columns, manifest.indexing, manifest.num_actions)
    return FrozenSpec(
        spec=manifest.spec, environment=info, provenance=manifest.provenance, policy_paths={}
    )


def _any_record(folder: Folder, manifest: Manifest) -> Arrays:
    for file in (file for split in manifest.splits.values() for file in split.files):
        with contextlib.suppress(FileError, RecordError, IndexError):
            return records.decode_foreign(_first_record(folder, file.path), manifest.frame_shape)
    advice = f"`dsbuild validate {folder.quoted}` says how to fix it."
    raise DataError(f"no shard of {folder} can be read.\n{advice}")


def _first_record(folder: Folder, name: str) -> bytes | memoryview:
    with contextlib.suppress(ValueError):  # It is in a layout that only the library knows.
        return riegeli.first_record(folder.storage, name, records.MAX_FOREIGN_RECORD_BYTES)
    from dsbuild.format.shards import ShardReader  # Late, so that a fork seldom inherits it.

    with ShardReader(folder.storage, name, records.MAX_FOREIGN_RECORD_BYTES) as reader:
        return reader[0]
