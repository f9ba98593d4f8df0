"""Whether the spec, the receipts, the workers' metadata and the manifest agree."""

import contextlib
import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from dsbuild.format.document import differing_keys
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec, stored_info
from dsbuild.format.index import IndexFiles, IndexRows, Tables
from dsbuild.format.layout import (
    INDEX,
    MANIFEST,
    RECEIPTS,
    SINGLE_METADATA,
    SPEC,
    extension_name,
    metadata_name,
    parse_name,
    receipt_name,
    shard_name,
)
from dsbuild.format.manifest import Manifest, content_sha256
from dsbuild.format.receipt import Receipt, ShardFile
from dsbuild.format.tally import Tally
from dsbuild.format.worker_metadata import WorkerMetadata
from dsbuild.locations.advice import MOVE_OUT, RESTORE, Fixes, cancel_advice, run
from dsbuild.locations.findings import Finding
from dsbuild.locations.members import Member
from dsbuild.locations.recognition import INCOMPLETE_COPY
from dsbuild.locations.shards import check_shards, check_strays
from dsbuild.locations.workers import (
    ExpectedReceipt,
    KnownReceipts,
    ReceiptSummary,
    WorkerInventory,
    read_worker,
)
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.worker_ids import name_workers
from dsbuild.system.errors import FileError
from dsbuild.system.forks import cached_property
from dsbuild.system.task_pool import TaskPool

_SECONDS_PER_RECEIPT = 1e-3
_UNDER_WAY = "an extension is under way"


@dataclass
class Inventory:
    """All that a dataset's JSON files say, and the errors in them. No shard has been looked at."""

    folder: Folder
    frozen: FrozenSpec | None = None
    manifest: Manifest | None = None
    """The manifest that is in the folder."""
    is_manifest_unreadable: bool = False
    legible: frozenset[bytes] | None = None
    """The `legible_hashes` of a manifest that is unreadable."""
    expected: Manifest | None = None
    """The manifest as it should be. None unless all its receipts are there, and sound."""
    extended: Manifest | None = None
    """What is to replace it, once all workers of an extension have finished."""
    workers: list[WorkerInventory] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def receipts(self) -> list[ReceiptSummary]:
        return [receipt for worker in self.workers for receipt in worker.receipts]

    @property
    def is_being_extended(self) -> bool:
        """Whether the manifest still describes the dataset at an earlier size."""
        frozen, manifest = self.frozen, self.manifest
        return bool(frozen and manifest and frozen.of_manifest(manifest.spec) is not frozen)

    @property
    def fixes(self) -> Fixes:
        assert self.frozen, "without its spec, a dataset can only be restored"
        return Fixes(self.folder, self.frozen)

    @property
    def changed_files(self) -> list[str]:
        """The receipts and shards of `manifest` that `expected` lacks, or has with other bytes.

        While there are any, only a repair that has verified them may replace the manifest.
        """
        if not (self.manifest and self.expected):
            return []
        kept = set(_file_hashes(self.expected))
        return [path for path, sha256 in _file_hashes(self.manifest) if (path, sha256) not in kept]

    @property
    def contradicts_unreadable_manifest(self) -> bool:
        """Whether an unreadable manifest may describe other bytes. Then nothing replaces it."""
        if not (self.is_manifest_unreadable and self.expected):
            return False
        return self.legible is None or not self.legible <= _hashes_in(self.expected.to_bytes())

    def warn_of_lost_hashes(self, new: Manifest) -> None:
        """Tell the user, if replacing the manifest means taking the receipts on trust."""
        if self.is_manifest_unreadable and self.legible != _hashes_in(new.to_bytes()):
            warnings.warn(
                f"{self.folder.where(MANIFEST)} was unreadable and had lost hashes, so the new one "
                f"takes the receipts as they are now. {self.fixes.check_receipts()}",
                stacklevel=2,
            )

    def indexes_to_write(self, manifest: Manifest) -> dict[IndexFiles, Tables]:
        """The indexes of an expected manifest that are missing, damaged or out of date."""
        wrong = {}
        for split, summary in manifest.splits.items():
            rows, files = IndexRows(manifest.spec), IndexFiles(split, summary)
            for worker in self.workers[: manifest.spec.num_workers]:
                rows.absorb(worker.index[split])
            if summary.receipts and not files.holds(self.folder.storage, rows.tables):
                wrong[files] = rows.tables
        return wrong

    def check_indexes(self) -> list[Finding]:
        if not self.expected or self.expected != self.manifest or self.is_being_extended:
            return []  # The next merge writes them.
        problem = "is missing or out of date, so readers have to load every receipt"
        fix = run("repair", self.folder) if self.folder.storage.can_write else "Push it again."
        stale = self.indexes_to_write(self.expected)
        return [Finding("stale-index", f"{INDEX}/", problem, fix)] if stale else []

    def unverified_receipts(self, verified: Collection[str]) -> list[str]:
        """The changed receipts that are not among `verified`. They vouch for the shards."""
        receipts = (path for path in self.changed_files if path.startswith(f"{RECEIPTS}/"))
        return [name for name in receipts if name not in verified]

    def check_shards(
        self, hash_with: TaskPool | None = None, splits: Collection[Split] = SPLITS
    ) -> list[Finding]:
        """The findings on the shards' sizes, and with a pool on their hashes too."""
        files = [file for path, (file, _) in self._shards.items() if path.split("/")[0] in splits]
        return check_shards(self.folder, files, lambda path: self._shards[path][1], hash_with)

    def belongs(self, path: str) -> bool:
        """Whether a shard has a receipt, or may be one whose receipt is lost or not yet written."""
        knows_nothing = self.frozen is None and self.manifest is None
        return knows_nothing or path in self._shards or self._incomplete_owner(path) is not None

    @cached_property
    def _shards(self) -> dict[str, tuple[ShardFile, str]]:
        """Every shard that should be there, by its path, with the fix for damage to it."""
        repair = self.fixes.repair() if self.frozen else RESTORE
        shards = {r.shard.path: (r.shard, repair) for r in self.receipts if r.shard}
        for summary in self.manifest.splits.values() if self.manifest else ():
            for file in summary.files:  # Where a receipt is lost, the manifest still has the hash.
                if self.frozen is None:
                    shards[file.path] = file, RESTORE
                elif (owner := self._incomplete_owner(file.path)) and owner.fix:
                    shards.setdefault(file.path, (file, owner.fix))
        return shards

    def _incomplete_owner(self, path: str) -> WorkerInventory | None:
        """The worker that a shard is named after, if it lacks receipts in that split."""
        if (key := parse_name(path)) and path == shard_name(*key) and key[1] < len(self.workers):
            worker = self.workers[key[1]]
            return worker if key[0] in worker.incomplete_splits else None
        return None


def take_inventory(folder: Folder, pool: TaskPool, rewritten: Iterable[str] = ()) -> Inventory:
    """Read every JSON file. Damage is reported, not raised.

    `rewritten` are receipts that this process has just verified and published, so they need not
    match the manifest.
    """
    inventory, manifest_problem = Inventory(folder), None
    try:
        inventory.manifest = folder.load(Manifest, MANIFEST)
    except FileError as error:
        manifest_problem = error.problem
        if folder.storage.exists(MANIFEST):
            inventory.is_manifest_unreadable, inventory.legible = True, legible_hashes(folder)
    try:
        inventory.frozen = frozen = _read_spec(folder, inventory.manifest)
    except FileError as error:
        has_more = folder.storage.exists(SPEC) or folder.storage.is_folder(RECEIPTS)
        fix = RESTORE if has_more else INCOMPLETE_COPY
        inventory.findings.append(Finding("invalid-spec", SPEC, error.problem, fix))
    else:
        inventory.workers = _read_workers(inventory, frozen, pool, rewritten)
        inventory.findings += _check_workers(inventory, frozen)
        described = frozen.of_manifest(inventory.manifest.spec) if inventory.manifest else frozen
        inventory.expected = _add_up(described, inventory.workers)
        if not (inventory.manifest or inventory.expected):
            inventory.expected = _before_unfinished_extension(folder, frozen, inventory.workers)
        if inventory.is_being_extended:
            inventory.extended = _add_up(frozen, inventory.workers)
    inventory.findings += _check_manifest(inventory, manifest_problem)
    inventory.findings += check_strays(folder, inventory.belongs)
    return inventory


def legible_hashes(folder: Folder) -> frozenset[bytes] | None:
    """The hashes in a manifest that no longer parses. None if it can't even be opened."""
    try:
        return _hashes_in(folder.read(MANIFEST, Manifest.max_bytes))
    except FileError:
        return None


def _hashes_in(text: bytes) -> frozenset[bytes]:
    return frozenset(re.findall(rb"\b[0-9a-f]{64}\b", text))


def _read_spec(folder: Folder, manifest: Manifest | None) -> FrozenSpec:
    """An edited spec would make every other file look wrong, so it is judged first."""
    folder.frozen_spec()  # Its own error says best what is wrong with it.
    frozen = Member(folder).frozen
    spec, info = frozen.spec, frozen.environment
    if (own := spec.capabilities.info) and (keys := differing_keys(info, stored_info(own, spec))):
        raise FileError(folder.where(SPEC), f"is wrong about the {', '.join(keys)} of {spec.env}")
    has_others = False
    for built in _built_specs(folder):
        if any(built in (s.spec_sha256, s.stamp) for s in (*frozen.before_extensions, frozen)):
            return frozen
        has_others = True
    if has_others:
        keys = differing_keys(spec, manifest.spec) if manifest else []
        detail = f"; the manifest has another {', '.join(keys)}" if keys else ""
        raise FileError(folder.where(SPEC), f"is not the spec that the workers built{detail}")
    return frozen


def _built_specs(folder: Folder) -> Iterator[str]:
    """The `spec_sha256` of every worker's metadata, and of every first receipt."""
    for name in folder.metadata_names():
        with contextlib.suppress(FileError):
            yield folder.load(WorkerMetadata, name).spec_sha256
    for name in folder.receipt_names():
        if name.endswith("_000000.json"):
            with contextlib.suppress(FileError):
                yield folder.load(Receipt, name).spec_sha256


def _read_workers(
    inventory: Inventory, frozen: FrozenSpec, pool: TaskPool, rewritten: Iterable[str]
) -> list[WorkerInventory]:
    known: dict[str, ExpectedReceipt | None] = dict.fromkeys(inventory.folder.receipt_names())
    if inventory.manifest and (
        inventory.manifest.spec == frozen.spec or inventory.is_being_extended
    ):
        for summary in inventory.manifest.splits.values():
            shards = {parse_name(file.path): file for file in summary.files}
            for file in summary.receipts:
                known[file.path] = ExpectedReceipt(file.sha256, shards.get(parse_name(file.path)))
    known |= dict.fromkeys(rewritten)
    by_worker: defaultdict[int, KnownReceipts] = defaultdict(dict)
    for name, entry in known.items():
        if (key := parse_name(name)) and name == receipt_name(*key):
            split, worker_id, number = key
            by_worker[worker_id].setdefault(split, {})[number] = entry
    read = partial(itertools.starmap, partial(read_worker, inventory.folder, frozen))
    tasks = [(worker_id, by_worker[worker_id]) for worker_id in frozen.worker_ids]
    seconds = len(known) * _SECONDS_PER_RECEIPT
    return pool.in_processes("reading", "workers", read, tasks, seconds=seconds)


def _check_workers(inventory: Inventory, frozen: FrozenSpec) -> Iterator[Finding]:
    for worker in inventory.workers:
        yield from worker.findings
    if ids := [worker.worker_id for worker in inventory.workers if worker.unfinished]:
        problem = f"{name_workers(ids, 'has', 'have')} not finished"
        fix = inventory.fixes.finish(ids)
        if inventory.is_being_extended and not frozen.is_open:
            problem, fix = f"{problem}, so {_UNDER_WAY}", f"{fix} {cancel_advice(inventory.folder)}"
        yield Finding("missing-worker", metadata_name(ids[0]), problem, fix)
    known = {SINGLE_METADATA, *map(metadata_name, frozen.worker_ids)}
    for name in set(inventory.folder.metadata_names()) - known:
        problem = "is a copy, or names a worker that this dataset lacks"
        yield Finding("stray-metadata", name, problem, MOVE_OUT)


def _add_up(frozen: FrozenSpec, workers: Sequence[WorkerInventory]) -> Manifest | None:
    workers = workers[: len(frozen.worker_ids)]
    if not all(worker.complete for worker in workers):
        return None
    totals = {split: Tally(frozen) for split in SPLITS}
    for worker in workers:
        for split in SPLITS:
            totals[split].absorb(worker.tallies[split])
    digests = {split: [worker.digests[split] for worker in workers] for split in SPLITS}
    return Manifest.of(frozen, totals, content_sha256(digests))


def _before_unfinished_extension(
    folder: Folder, frozen: FrozenSpec, workers: Sequence[WorkerInventory]
) -> Manifest | None:
    """The last finished size, which replaces a manifest that was lost during an extension."""
    for old in reversed(frozen.before_extensions):
        if folder.storage.exists(extension_name(old.num_extensions + 1)) and (
            manifest := _add_up(old, workers)
        ):
            return manifest
    return None


def _file_hashes(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for split in manifest.splits.values():
        yield from ((file.path, file.sha256) for file in split.receipts)
        yield from ((file.path, file.sha256) for file in split.files)


def _check_manifest(inventory: Inventory, problem: str | None) -> Iterator[Finding]:
    folder, found, expected = inventory.folder, inventory.manifest, inventory.expected
    fix = run("merge", folder) if expected else "It is written once the other findings are fixed."
    if problem and expected and inventory.frozen and expected.spec != inventory.frozen.spec:
        fix = run("repair", folder)
    if problem and inventory.is_manifest_unreadable:
        if inventory.contradicts_unreadable_manifest:
            fix = (
                f"Move it out of the dataset's folder only if you can't restore it, since it may "
                f"describe other files than these. {fix} {inventory.fixes.check_receipts()}"
            )
        yield Finding("invalid-manifest", MANIFEST, problem, fix)
    elif problem:
        yield Finding("missing-manifest", MANIFEST, problem, fix)
    elif found and expected and (keys := differing_keys(found, expected)):
        problem = f"disagrees with the spec and the receipts on {', '.join(keys)}"
        verifiable = {receipt.name for receipt in inventory.receipts if receipt.recompressed}
        same_records = found.content_sha256 == expected.content_sha256
        if same_records and not inventory.unverified_receipts(verifiable):
            fix = run("repair", folder)
        elif inventory.changed_files:
            fix = f"Move it out of the dataset's folder only if it is another dataset's. {fix}"
        yield Finding("manifest-mismatch", MANIFEST, problem, fix)
    elif inventory.extended:
        problem = f"lacks the new episodes, so {_UNDER_WAY}"
        yield Finding("missing-manifest", MANIFEST, problem, fix)
