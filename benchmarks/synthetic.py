"""A dataset's JSON at any scale, without playing.

Receipts and worker metadata agree with each other and with the spec. Shards are sparse files of
zeros with the recorded size and hash, so `merge`, `info` and `validate` up to the depth `hashes`
accept them. They hold no records, except that a few episodes can be made readable.
"""

import functools
import hashlib
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from dsbuild.building.builder import plan_build
from dsbuild.building.plan import Plan
from dsbuild.format import records
from dsbuild.format.chunks import chunk_of, num_rows, spans
from dsbuild.format.columns import Arrays
from dsbuild.format.document import sha256_hex
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.format.folder import Folder
from dsbuild.format.layout import RECEIPTS, metadata_name, shard_name
from dsbuild.format.receipt import Cursor, ExpectedRecord, Receipt, ShardFile
from dsbuild.format.shards import shard_writer
from dsbuild.format.tally import Tally
from dsbuild.format.worker_metadata import Run, WorkerMetadata
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Outcome, Rejections, Split
from dsbuild.spec.levels import level_seed
from dsbuild.system.processes import Emit, run_tasks

READABLE: Outcome = "timeout"
"""The outcome of the episodes that have real records, and of no other."""
READABLE_FRAMES = 23
"""Enough for the eight windows of 16 that a loader by default takes from one place."""


def generate(
    root: Path,
    *,
    episodes: int,
    workers: int,
    mean_length: int = 360,
    shard_bytes: int = 1,
    jobs: int = 1,
    readable: int = 0,
    fields: Mapping[str, Any] | None = None,
) -> Folder:
    """A dataset whose workers have all finished, and that is not merged yet.

    Val and test each get 5% of the episodes. Lengths are uniform, in actions. About `readable`
    episodes, evenly spread, have black frames in real shards. `fields` go into the spec.
    """
    held_out = episodes // 20
    given = {
        **(fields or {}),
        "total_episodes_train": episodes - 2 * held_out,
        "total_episodes_val": held_out,
        "total_episodes_test": held_out,
        "max_episode_length": 2 * mean_length,
        "num_workers": workers,
    }
    [plan] = plan_build(given, Folder.at(root)).start().workload.plans
    for split in SPLITS:
        (root / split).mkdir()
        (root / RECEIPTS / split).mkdir(parents=True)
    chosen = range(0, episodes, episodes // readable) if readable else range(0)
    write = functools.partial(_write_worker, plan, shard_bytes, chosen)
    for _ in run_tasks(write, range(workers), jobs=jobs):
        pass
    return plan.folder


def _write_worker(plan: Plan, shard_bytes: int, readable: range, worker_id: int, _: Emit) -> None:
    """Files are written in place and not synced, which would take most of the time."""
    root, tallies = plan.folder.path, {split: Tally(plan.frozen) for split in SPLITS}
    for split, tally in tallies.items():
        for receipt in _write_shards(plan, split, worker_id, shard_bytes, readable):
            (root / receipt.name).write_bytes(data := receipt.to_bytes())
            tally.add(receipt, sha256_hex(data))
    splits = {split: tally.summary() for split, tally in tallies.items()}
    metadata = WorkerMetadata.of(plan.frozen, worker_id, splits, Run.ending_now(datetime.now(UTC)))
    (root / metadata_name(worker_id)).write_bytes(metadata.to_bytes())


def _write_shards(
    plan: Plan, split: Split, worker_id: int, shard_bytes: int, readable: range
) -> Iterator[Receipt]:
    spec, rng = plan.spec, random.Random(f"{split}/{worker_id}")
    share = spec.share(split, worker_id)
    listed = (
        ExpectedRecord(entry, number, span)
        for entry in (_episode(spec, split, index, rng, index in readable) for index in share)
        for number, span in enumerate(spans(entry.length, spec))
    )
    start = Cursor(episode_index=share.start)
    for number in itertools.count():
        if not (batch := list(itertools.islice(listed, spec.chunks_per_file))):
            return
        last, chunk_index, span = batch[-1]
        cursor = (
            Cursor(episode_index=last.index + 1)
            if span.stop > last.length
            else Cursor(episode_index=last.index, chunk_index=chunk_index + 1)
        )
        path = plan.folder.path / (name := shard_name(split, worker_id, number))
        digests = [rng.randbytes(16) for _ in batch]
        if any(record.episode.outcome == READABLE for record in batch):
            sha256 = _write_records(plan, path, batch, digests)
        else:
            sha256 = _write_zeros(path, shard_bytes)
        yield Receipt(
            spec_sha256=plan.frozen.spec_sha256,
            split=split,
            worker_id=worker_id,
            number=number,
            shard=ShardFile(
                path=name,
                size_bytes=path.stat().st_size,
                sha256=sha256,
                num_chunks=len(batch),
                num_rows=sum(num_rows(span, spec) for _, _, span in batch),
            ),
            start=start,
            cursor=cursor,
            episodes=tuple({entry.index: entry for entry, _, _ in batch}.values()),
            digests=tuple(digest.hex() for digest in digests),
        )
        start = cursor


def _episode(
    spec: Spec, split: Split, index: int, rng: random.Random, readable: bool
) -> EpisodeEntry:
    length, won = rng.randrange(1, spec.max_episode_length), rng.random() < 0.4
    outcome: Outcome = "success" if won else "failure"
    if readable:
        length, won, outcome = READABLE_FRAMES - 1, False, READABLE
    return EpisodeEntry(
        index=index,
        level_seed=level_seed(spec.seed, split, index, 0),
        policy="random",
        outcome=outcome,
        terminated=not readable,
        length=length,
        total_reward=10.0 * won,
        actions=rng.randbytes(length // 2 + 1).hex()[:length].replace("f", "4"),  # 15 actions
        rewards=((length - 1, 10.0),) * won,
        rejected=Rejections(),
    )


class _BlackFrames:
    def read(self, start: int, stop: int) -> Arrays:
        return {"frames": np.zeros((stop - start, 64, 64, 3), np.uint8)}


def _write_records(
    plan: Plan, path: Path, batch: Sequence[ExpectedRecord], digests: list[bytes]
) -> str:
    """It corrects the digests of readable episodes, and leaves the other records empty."""
    spec, info = plan.spec, plan.frozen.environment
    with shard_writer(path, spec.compression) as write:
        for position, (entry, number, span) in enumerate(batch):
            if entry.outcome != READABLE:
                write(b"")
                continue
            episode = entry.trajectory(info).with_frames(_BlackFrames())
            chunk = chunk_of(episode, spec, info, number, span, num_rows(span, spec))
            digests[position] = records.digest(chunk)
            write(records.encode(chunk))
    return sha256_hex(path.read_bytes())


def _write_zeros(path: Path, size: int) -> str:
    with path.open("wb") as file:
        file.truncate(size)
    return _sha256_of_zeros(size)


@functools.cache
def _sha256_of_zeros(size: int) -> str:
    return hashlib.sha256(bytes(size)).hexdigest()
