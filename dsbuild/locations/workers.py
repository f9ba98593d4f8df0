"""One worker's receipts and metadata, read to the end however damaged they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

from dsbuild.format.document import differing_keys
from dsbuild.format.folder import Folder, HashedReceipt
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.index import IndexRows
from dsbuild.format.layout import metadata_name, receipt_name
from dsbuild.format.receipt import Receipt, ShardFile
from dsbuild.format.tally import Tally
from dsbuild.format.worker_metadata import Run, WorkerMetadata
from dsbuild.locations.advice import Fixes, run
from dsbuild.locations.findings import Code, Finding
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import FileError, MissingFileError


class ExpectedReceipt(NamedTuple):
    """What the manifest says of a receipt."""

    sha256: str
    shard: ShardFile | None


KnownReceipts: TypeAlias = dict[Split, dict[int, ExpectedReceipt | None]]
"""A worker's receipts that are in the folder or in the manifest, by split and number."""


class ReceiptSummary(NamedTuple):
    """A sound receipt, without its actions and digests."""

    split: Split
    worker_id: int
    number: int
    shard: ShardFile | None
    episodes: range
    recompressed: bool
    """Whether it differs from the manifest's only in its shard's bytes, as in mid-repair."""

    @property
    def name(self) -> str:
        return receipt_name(self.split, self.worker_id, self.number)

    @property
    def path(self) -> str:
        """The shard's name, or the receipt's own if it has no shard."""
        return self.shard.path if self.shard else self.name

    @property
    def rows(self) -> int:
        return self.shard.num_rows if self.shard else 0


@dataclass
class WorkerInventory:
    """What one worker's receipts and metadata say, and the errors in them."""

    worker_id: int
    tallies: dict[Split, Tally]
    digests: dict[Split, bytearray]
    index: dict[Split, IndexRows]
    receipts: list[ReceiptSummary] = field(default_factory=list)
    incomplete_splits: set[Split] = field(default_factory=set)
    """The splits whose receipts are damaged, or stop before the end of the share."""
    findings: list[Finding] = field(default_factory=list)
    fix: str = ""
    """The fix for its damaged receipts, if it has any."""
    unfinished: bool = False
    """Whether it has yet to run, or to run to its end."""
    run: Run | None = None
    metadata_is_sound: bool = False

    @property
    def complete(self) -> bool:
        return not self.incomplete_splits

    def metadata(self, frozen: FrozenSpec, run: Run) -> WorkerMetadata:
        """The metadata as it should be, going by the receipts."""
        summaries = {split: tally.summary() for split, tally in self.tallies.items()}
        return WorkerMetadata.of(frozen, self.worker_id, summaries, run)


def read_worker(
    folder: Folder, frozen: FrozenSpec, worker_id: int, known: KnownReceipts
) -> WorkerInventory:
    return _Reader(folder, frozen, worker_id).read(known)


class _Reader:
    def __init__(self, folder: Folder, frozen: FrozenSpec, worker_id: int) -> None:
        self._folder, self._frozen, self._worker_id = folder, frozen.of_worker(worker_id), worker_id
        tallies = {split: Tally(frozen) for split in SPLITS}
        digests = {split: bytearray() for split in SPLITS}
        index = {split: IndexRows(frozen.spec) for split in SPLITS}
        self._worker = WorkerInventory(worker_id, tallies, digests, index)
        self._has_metadata = folder.storage.exists(metadata_name(worker_id))
        self._damaged: dict[str, tuple[Code, str]] = {}

    def read(self, known: KnownReceipts) -> WorkerInventory:
        worker = self._worker
        for split in SPLITS:
            self._read_split(split, known.get(split, {}))
        worker.receipts = [found for found in worker.receipts if found.name not in self._damaged]
        if self._damaged:
            present = filter(self._folder.storage.exists, self._damaged)
            fixes = Fixes(self._folder, self._frozen)
            worker.fix = fixes.replace_receipts(self._worker_id, present)
        for name, (code, problem) in self._damaged.items():
            worker.findings.append(Finding(code, name, problem, worker.fix))
        has_run = self._has_metadata or worker.receipts  # An empty share is complete at once.
        worker.unfinished = not worker.fix and not (worker.complete and has_run)
        if damage := self._read_metadata():
            code, problem = damage
            fix = worker.fix or run("repair", self._folder)
            worker.findings.append(Finding(code, metadata_name(self._worker_id), problem, fix))
        return worker

    def _read_split(self, split: Split, known: Mapping[int, ExpectedReceipt | None]) -> None:
        share = self._frozen.share(split, self._worker_id)
        last: Receipt | None = None
        due, finished = 0, not share
        numbers = sorted(known)
        loaded = self._folder.storage.map(partial(self._load, split), numbers)
        for number, found in zip(numbers, loaded, strict=True):
            if finished:
                break
            if number > due:
                self._flag(split, due, "missing-receipt", "is missing")
                last = None
            receipt = self._count(split, number, found, known[number])
            if receipt and (last or not number) and not receipt.follows(last, share):
                problem = "does not continue where the receipt before it stops"
                self._flag(split, number, "invalid-receipt", problem)
                if last:  # Nothing says which of the two is wrong.
                    self._flag(split, due - 1, "invalid-receipt", "disagrees with the next receipt")
            last, due = receipt, number + 1
            finished = receipt is not None and receipt.cursor.episode_index == share.stop
        if not finished:
            self._worker.incomplete_splits.add(split)
            if self._has_metadata and (last or not due):
                self._flag(split, due, "missing-receipt", "is missing")

    def _load(self, split: Split, number: int) -> HashedReceipt | FileError:
        try:
            return self._folder.receipt(self._frozen, receipt_name(split, self._worker_id, number))
        except FileError as error:
            return error

    def _count(
        self,
        split: Split,
        number: int,
        found: HashedReceipt | FileError,
        expected: ExpectedReceipt | None,
    ) -> Receipt | None:
        """The receipt, added to the worker's totals, or None if it is damaged."""
        if isinstance(found, FileError):
            is_missing = isinstance(found, MissingFileError)
            code: Code = "missing-receipt" if is_missing else "invalid-receipt"
            self._flag(split, number, code, found.problem)
            return None
        receipt, sha256 = found
        recompressed = expected is not None and expected.sha256 != sha256
        if expected and recompressed and receipt.sha256_with(expected.shard) != expected.sha256:
            problem = "is not the receipt whose hash the manifest holds"
            self._flag(split, number, "receipt-mismatch", problem)
            return None
        episodes = range(receipt.episodes[0].index, receipt.episodes[-1].index + 1)
        self._worker.receipts.append(
            ReceiptSummary(split, self._worker_id, number, receipt.shard, episodes, recompressed)
        )
        self._worker.tallies[split].add(receipt, sha256)
        self._worker.digests[split] += receipt.digest_bytes
        self._worker.index[split].add(receipt)
        return receipt

    def _flag(self, split: Split, number: int, code: Code, problem: str) -> None:
        self._worker.incomplete_splits.add(split)
        self._damaged[receipt_name(split, self._worker_id, number)] = code, problem

    def _read_metadata(self) -> tuple[Code, str] | None:
        """Returns what is wrong with it, if anything."""
        worker = self._worker
        if not self._has_metadata:
            return None if worker.unfinished else ("missing-worker", "is missing")
        try:
            stored = self._folder.load(WorkerMetadata, metadata_name(self._worker_id))
        except FileError as error:
            return "invalid-metadata", error.problem
        if (stored.spec_sha256, stored.worker_id) != (self._frozen.spec_sha256, self._worker_id):
            return "invalid-metadata", "was written by another worker, or for another spec"
        worker.run = stored.run
        if worker.complete:
            if keys := differing_keys(stored, worker.metadata(self._frozen, stored.run)):
                return "metadata-mismatch", f"disagrees with its receipts on {', '.join(keys)}"
            worker.metadata_is_sound = True
        return None
