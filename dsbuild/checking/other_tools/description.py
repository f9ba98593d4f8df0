"""The files that describe another tool's shards as a dataset of ours, and checking them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from dsbuild.checking.other_tools.episodes import join_records
from dsbuild.checking.other_tools.scanning import Contents
from dsbuild.format.document import differing_keys, sha256_hex
from dsbuild.format.folder import Folder
from dsbuild.format.foreign import (
    UNKNOWN_NAME,
    adopted_provenance,
    adopted_spec,
    environment_of,
    receipts_of,
)
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.index import IndexFiles, tabulate
from dsbuild.format.layout import MANIFEST, SPEC
from dsbuild.format.manifest import Manifest, ShardWithLengths, root_sha256
from dsbuild.format.receipt import Receipt, ShardFile
from dsbuild.format.tally import Tally
from dsbuild.locations.advice import run
from dsbuild.locations.findings import Code, Finding
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import FileError, MissingFileError


class Adoption(NamedTuple):
    """What `merge` adds to the folder."""

    frozen: FrozenSpec
    receipts: Mapping[Split, Sequence[Receipt]]
    manifest: Manifest

    @classmethod
    def of(
        cls,
        frozen: FrozenSpec,
        receipts: Mapping[Split, Sequence[Receipt]],
        files: Sequence[ShardFile],
    ) -> Self:
        """`files` are all the shards, of which an empty one has no receipt."""
        totals = {split: Tally(frozen) for split in SPLITS}
        for receipt in itertools.chain(*receipts.values()):
            totals[receipt.split].add(receipt, sha256_hex(receipt.to_bytes()))
        # Nobody packs these records anew, so their bytes identify them.
        manifest = Manifest.of(frozen, totals, root := root_sha256(files))
        splits = {
            split: summary.model_copy(update={"files": _files_of(split, files)})
            for split, summary in manifest.splits.items()
        }
        whole = manifest.model_copy(update={"splits": splits, "root_sha256": root})
        return cls(frozen, receipts, whole)

    def files(self) -> Iterator[tuple[str, bytes]]:
        """All but the manifest. The spec comes first, since it says whose shards these are."""
        yield SPEC, self.frozen.to_bytes()
        for split, receipts in self.receipts.items():
            yield from ((receipt.name, receipt.to_bytes()) for receipt in receipts)
            if receipts:
                index = IndexFiles(split, self.manifest.splits[split])
                yield from index.encode(tabulate(receipts, self.frozen.spec)).items()


def describe(contents: Contents, files: Sequence[ShardFile], release: str) -> Adoption:
    """The description that this release of dsbuild gives the sound records in these shards."""
    scans, indexing, settings = contents.scans, contents.indexing, contents.settings
    chunk_size = max(record.rows for scan in scans.values() for record in scan.records)
    shards = {s: [file for file in _files_of(s, files) if file.num_chunks] for s in SPLITS}
    episodes = {
        split: join_records([scans[file.path] for file in own], chunk_size, indexing.dummy_row)
        for split, own in shards.items()
    }
    frames = {
        split: [1 + sum(record.rows - 1 for record in episode) for episode in own]
        for split, own in episodes.items()
    }
    env = (settings.env or "").strip()[:200] or UNKNOWN_NAME
    shape, steps = contents.layout.frame_shape, next(itertools.chain(*episodes.values()))[0].steps
    frozen = FrozenSpec(
        spec=adopted_spec(env, indexing.name, chunk_size, frames),
        environment=environment_of(shape, steps, indexing.name, settings.num_actions),
        provenance=adopted_provenance(release),
        policy_paths={},
    )
    receipts = {s: list(receipts_of(frozen, s, shards[s], episodes[s])) for s in SPLITS}
    return Adoption.of(frozen, receipts, files)


def _files_of(split: Split, files: Sequence[ShardFile]) -> tuple[ShardFile, ...]:
    return tuple(file for file in files if file.path.startswith(f"{split}/"))


def check_description(folder: Folder, manifest: Manifest) -> Iterator[Finding]:
    """Whether spec.json, the receipts and the manifest agree. No shard is opened."""
    files = manifest.shard_files
    if manifest.lacks_receipts:
        if manifest.root_sha256 != root_sha256(files):
            yield _mismatch(folder, "its own list of shards", ["root_sha256"])
        return
    write_again = run("merge", folder)
    try:
        frozen = folder.frozen_spec()
    except FileError as error:
        yield Finding("invalid-spec", SPEC, error.problem, write_again)
        return
    receipts: dict[Split, list[Receipt]] = {split: [] for split in SPLITS}
    for split, summary in manifest.splits.items():
        for file in summary.receipts:
            try:
                receipts[split].append(folder.checked_receipt(frozen, file))
            except FileError as error:
                is_missing = isinstance(error, MissingFileError)
                code: Code = "missing-receipt" if is_missing else "invalid-receipt"
                yield Finding(code, file.path, error.problem, write_again)
    is_whole = all(len(receipts[s]) == len(manifest.splits[s].receipts) for s in SPLITS)
    counted = Adoption.of(frozen, receipts, files).manifest
    if is_whole and (keys := differing_keys(manifest, counted)):
        yield _mismatch(folder, "the spec and the receipts", keys)


def check_against_records(
    folder: Folder, manifest: Manifest, contents: Contents
) -> Iterator[Finding]:
    """Whether sound records would be adopted as the manifest says."""
    files = manifest.shard_files
    keys = [f"the counts of {file.path}" for file in files if not _has_its_counts(file, contents)]
    if manifest.lacks_receipts:
        found = {"indexing": contents.indexing.name, "frame_shape": contents.layout.frame_shape}
        keys += [key for key, value in found.items() if getattr(manifest, key) != value]
    elif not keys:
        keys = differing_keys(
            manifest, describe(contents, files, manifest.provenance.dsbuild).manifest
        )
    if keys:
        yield _mismatch(folder, "the records", keys)


def _has_its_counts(file: ShardFile, contents: Contents) -> bool:
    lengths = scan.lengths if (scan := contents.scans.get(file.path)) else ()
    if isinstance(file, ShardWithLengths):
        return lengths == file.chunk_lengths
    return (len(lengths), sum(lengths)) == (file.num_chunks, file.num_rows)


def _mismatch(folder: Folder, other: str, keys: Sequence[str]) -> Finding:
    problem = f"disagrees with {other} on {', '.join(keys[:10])}"
    return Finding("manifest-mismatch", MANIFEST, problem, adopt_again(folder))


def adopt_again(folder: Folder) -> str:
    return f"Move {MANIFEST} out of the dataset's folder. {run('merge', folder)}"
