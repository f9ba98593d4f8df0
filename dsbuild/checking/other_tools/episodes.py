"""Finding the episodes in records that don't say which one they belong to.

A worker writes an episode's chunks one after the other, and all but the last are full. So a short
chunk ends an episode for certain. A full one ends it if it closes on another level, or if the next
record does not go on from its last frame. So does the last record of a shard that is not full:
a generator that writes such a shard has dropped nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dsbuild.checking.other_tools.metadata import DatasetMetadata
from dsbuild.checking.other_tools.scanning import RecordSummary, Scan
from dsbuild.format.foreign import ForeignRecord
from dsbuild.format.layout import SINGLE_METADATA
from dsbuild.locations.findings import Finding
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import MAX_EPISODE_LENGTH
from dsbuild.system.errors import counted

REGENERATE = "Only generating the dataset again can fix that, for example with `dsbuild build`."


class EpisodeCount(NamedTuple):
    """The episodes that some records seem to hold."""

    ended: int
    certain: int
    """The ended episodes that end in a short chunk."""
    on_next_level: int
    """The ended episodes whose last frame seems to show another level."""


def check_episodes(
    metadata: DatasetMetadata, scans: Mapping[str, Scan], shares_frames: bool
) -> Iterator[Finding]:
    """Whether the shards seem to hold the episodes that the metadata claims."""
    longest = max((s.rows for scan in scans.values() for s in scan.records), default=0)
    chunk_size = metadata.settings.chunk_size or longest
    fullest = max((len(scan.records) for scan in scans.values()), default=0)
    for split in SPLITS:
        own = {path: scan for path, scan in scans.items() if path.startswith(f"{split}/")}
        counts = []
        for name, stated, shards in _by_worker(metadata, own, split):
            count = _count_episodes(shards, chunk_size, fullest, shares_frames)
            counts.append(count)
            readable = not any(scan.findings for scan in shards)
            if stated is not None and readable and not count.certain <= stated <= count.ended:
                problem = f"claims {counted(stated, f'{split} episode')}, but its shards seem"
                problem += f" to hold {counted(count.ended, 'whole one')}"
                if stated > count.ended:
                    problem += "; generators often drop the chunks that don't fill a last shard"
                yield Finding("episode-count", name, problem, REGENERATE)
        total = EpisodeCount(*map(sum, zip(*counts, strict=True)))
        yield from _describe_split(split, list(own.values()), total)


def _by_worker(
    metadata: DatasetMetadata, scans: Mapping[str, Scan], split: Split
) -> Iterator[tuple[str, int | None, list[Scan]]]:
    """Each metadata file, the episodes that it states, and its shards. Then all other shards."""
    others = dict(scans)
    for name, worker in metadata.workers.items():
        if (stated := worker.splits[split]).names_shards:
            paths = [f"{split}/{file.name}" for file in stated.episode_metadata]
            yield name, stated.num_episodes, [others.pop(path) for path in paths if path in others]
    yield SINGLE_METADATA, None, list(others.values())


def _describe_split(split: Split, own: list[Scan], total: EpisodeCount) -> Iterator[Finding]:
    if records := sum(len(scan.records) for scan in own):
        problem = (
            f"holds {counted(len(own), 'shard')}, {counted(records, 'record')}, "
            f"{counted(sum(scan.rows for scan in own), 'row')} and about "
            f"{counted(total.ended, 'whole episode')}"
        )
        yield Finding("contents", split, problem)
    if total.on_next_level:
        problem = (
            f"{total.on_next_level:,} of about {counted(total.ended, 'episode')} seem to end on a "
            f"frame of another level (a heuristic, which looks for a jump in the colours)"
        )
        fix = "Leave each episode's last row out of training, or generate the dataset again."
        yield Finding("next-level-frame", split, problem, fix)


def _count_episodes(
    scans: Sequence[Scan], chunk_size: int, chunks_per_file: int, shares_frames: bool
) -> EpisodeCount:
    """The episodes in one worker's shards of one split, which are in order."""
    flushed = bool(scans) and len(scans[-1].records) < chunks_per_file
    records = list(_in_order(scans))
    ended = certain = on_next_level = 0
    for before, record, after in zip([None, *records], records, [*records[1:], None], strict=False):
        # An episode's last frame may be all that its last chunk holds.
        alone = before is not None and before.rows == chunk_size > 1 and record.rows == 1
        on_level_change = record.ends_on_level_change or (alone and not record.same_level)
        short = record.rows < chunk_size
        if short or on_level_change or (not _goes_on(after, shares_frames) if after else flushed):
            ended += 1
            certain += short
            on_next_level += on_level_change
    return EpisodeCount(ended, certain, on_next_level)


def join_records(
    scans: Sequence[Scan], chunk_size: int, shares_frames: bool
) -> list[list[ForeignRecord]]:
    """A split's episodes. A record begins one, unless it proves to continue the record before.

    Only a shared frame is proof: without one, an episode may have ended with a full chunk. Nor is
    it after a change of level, since some generators end an episode on the next one's first frame.
    """
    episodes: list[list[ForeignRecord]] = []
    is_open = False
    for record in _in_order(scans):
        if not (shares_frames and is_open and record.same_frame and record.rows > 1):
            episodes.append([])
        episodes[-1].append(record.stored)
        has_room = len(episodes[-1]) * (chunk_size - 1) + chunk_size <= MAX_EPISODE_LENGTH
        is_open = record.rows == chunk_size and not record.ends_on_level_change and has_room
    return episodes


def _goes_on(record: RecordSummary, shares_frames: bool) -> bool:
    return record.same_frame if shares_frames else record.same_level or record.rows == 1


def _in_order(scans: Sequence[Scan]) -> Iterator[RecordSummary]:
    """The records of consecutive shards, of which each is compared with the one before it."""
    last = None
    for scan in scans:
        if scan.first:
            same_frame, same_level = scan.first.goes_on_from(last)
            yield scan.records[0]._replace(same_frame=same_frame, same_level=same_level)
            yield from scan.records[1:]
            last = scan.last
