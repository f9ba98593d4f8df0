"""Playing a receipt's episodes again: for the `replay` depth, and for repair."""

import contextlib
import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from dsbuild.engines.backends import warm_up_for
from dsbuild.format import records
from dsbuild.format.chunks import Chunk, chunks_of, spans
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.receipt import Receipt
from dsbuild.locations.advice import Fixes
from dsbuild.locations.findings import Finding
from dsbuild.locations.workers import ReceiptSummary
from dsbuild.play.playback import DivergenceError, Playback
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import DataError, RunError
from dsbuild.system.task_pool import TaskPool

Item = TypeVar("Item")
Result = TypeVar("Result")

_FRAMES_PER_SECOND = 8000


class EpisodeSegment(NamedTuple):
    """The part of an episode that one shard holds."""

    entry: EpisodeEntry
    first_chunk: int
    digests: list[str]


def episode_segments(receipt: Receipt, spec: Spec) -> dict[int, EpisodeSegment]:
    """A shard's segments, by episode index. Only the first may have begun in an earlier one."""
    found = {entry.index: EpisodeSegment(entry, 0, []) for entry in receipt.episodes}
    first = receipt.episodes[0]
    found[first.index] = EpisodeSegment(first, receipt.start.chunk_index, [])
    for record, digest in zip(receipt.records(spec), receipt.digests, strict=True):
        found[record.episode.index].digests.append(digest)
    return found


class Replayer:
    """Turns recorded actions back into chunks."""

    def __init__(self, playback: Playback, frozen: FrozenSpec) -> None:
        self.frozen, self._playback = frozen, playback
        self._replay = functools.lru_cache(1)(playback.replay)  # An episode often spans two shards.

    def chunks(self, segment: EpisodeSegment) -> Iterator[Chunk]:
        """The segment's records, each checked against its digest. Raises `DivergenceError`."""
        try:
            yield from self._chunks(segment)
        except (RunError, DataError) as error:  # The engine failed, or the actions are invalid.
            raise DivergenceError(error) from None

    def _chunks(self, segment: EpisodeSegment) -> Iterator[Chunk]:
        spec, episode = self.frozen.spec, self._replay(segment.entry)
        chunks = chunks_of(episode, spec, self.frozen.environment, segment.first_chunk)
        for digest, chunk in zip(segment.digests, chunks, strict=False):
            if records.digest(chunk).hex() != digest:
                raise DivergenceError(
                    f"episode {episode.index}, played again, gives another chunk "
                    f"{chunk.header.chunk_index} than the one that is recorded"
                )
            yield chunk
        if segment.first_chunk + len(segment.digests) == len(spans(episode.length, spec)):
            self._playback.seek(episode, episode.length)  # No chunk holds a tail that was dropped.


def replay_each(
    label: str,
    function: Callable[[Replayer, Item], Result],
    items: Sequence[Item],
    frozen: FrozenSpec,
    pool: TaskPool,
    frames: int,
) -> list[Result]:
    """Calls `function` for each item, in processes that have the dataset's engine."""
    return pool.in_processes(
        label,
        "shards",
        functools.partial(_with_replayer, frozen, function),
        items,
        seconds=frames / _FRAMES_PER_SECOND,
        warm_up=warm_up_for(frozen.spec),
    )


def _with_replayer(
    frozen: FrozenSpec, function: Callable[[Replayer, Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    with contextlib.closing(Playback(frozen.spec)) as playback:
        replayer = Replayer(playback, frozen)
        for item in items:
            yield function(replayer, item)


def check_replay(
    folder: Folder,
    frozen: FrozenSpec,
    summaries: Sequence[ReceiptSummary],
    sample: int | None,
    seed: int,
    pool: TaskPool,
) -> list[Finding]:
    """Compares with the receipts' digests, which the `records` depth has tied to the shards."""
    totals = [frozen.spec.total_episodes(split) for split in SPLITS]
    first_number = dict(zip(SPLITS, itertools.accumulate(totals, initial=0), strict=False))
    chosen = None  # All episodes, or else their numbers through all the splits.
    if sample is not None and sample < sum(totals):
        chosen = set(random.Random(seed).sample(range(sum(totals)), sample))
    tasks, frames = [], 0
    for summary in summaries:
        first = first_number[summary.split]
        if indices := [i for i in summary.episodes if not chosen or first + i in chosen]:
            tasks.append((summary, indices))
            frames += summary.rows * len(indices) // len(summary.episodes)
    replay = functools.partial(_replay_shard, folder)
    results = replay_each("replaying", replay, tasks, frozen, pool, frames)
    return [finding for findings in results for finding in findings]


def _replay_shard(
    folder: Folder, replayer: Replayer, task: tuple[ReceiptSummary, list[int]]
) -> list[Finding]:
    summary, indices = task
    receipt, _ = folder.receipt(replayer.frozen, summary.name)
    segments, findings = episode_segments(receipt, replayer.frozen.spec), []
    for index in indices:
        try:
            for _chunk in replayer.chunks(segments[index]):
                pass
        except DivergenceError as error:
            findings.append(divergence(folder, replayer.frozen, summary, error))
    return findings


def divergence(
    folder: Folder, frozen: FrozenSpec, summary: ReceiptSummary, error: DivergenceError
) -> Finding:
    fix = Fixes(folder, frozen).play_again(summary.worker_id)
    return Finding("replay-mismatch", summary.path, str(error), fix)
