"""Finding the episodes in records that don't say which one they belong to.

A worker writes an episode's chunks one after the other, and all but the last are full. So a short
chunk ends an episode for certain. A full one ends it if it closes on another level, or if the next
record does not go on from its last frame. So does the last record of a shard that is not full:
a generator that writes such a shard has dropped nothing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsbuild.checking.other_tools.scanning import RecordSummary, Scan
from dsbuild.format.foreign import ForeignRecord
from dsbuild.spec.model import MAX_EPISODE_LENGTH


class EpisodeCount(NamedTuple):
    """The episodes that some records seem to hold."""

    ended: int = 0
    certain: int = 0
    """The ended episodes that end in a short chunk."""
    on_next_level: int = 0
    """The ended episodes whose last frame seems to show another level."""
    unended: int = 0
    """The records stop on a full chunk, and the rest of its episode was probably dropped."""


def count_episodes(
    scans: Sequence[Scan], chunk_size: int, chunks_per_file: int, shares_frames: bool
) -> EpisodeCount:
    """The episodes in one worker's shards of one split, which are in order."""
    flushed = bool(scans) and len(scans[-1].records) < chunks_per_file
    records = list(_joined(scans))
    ended = certain = on_next_level = unended = 0
    for before, record, after in zip([None, *records], records, [*records[1:], None], strict=False):
        # An episode's last frame may be all that its last chunk holds.
        alone = record.rows == 1 and before is not None and before.rows == chunk_size
        on_level_change = record.ends_on_level_change or (alone and not record.same_level)
        short = record.rows < chunk_size
        if short or on_level_change or (not _goes_on(after, shares_frames) if after else flushed):
            ended += 1
            certain += short
            on_next_level += on_level_change
        elif after is None:
            unended += 1
    return EpisodeCount(ended, certain, on_next_level, unended)


def link_records(
    scans: Sequence[Scan], chunk_size: int, shares_frames: bool
) -> list[ForeignRecord]:
    """A split's records, of which those are marked that prove to continue the one before.

    Only a shared frame is proof: without one, an episode may have ended with a full chunk. Nor is
    it after a change of level, since some generators end an episode on the next one's first frame.
    """
    linked, is_open, length = [], False, 0
    for record in _joined(scans):
        continues = shares_frames and is_open and record.same_frame and record.rows > 1
        linked.append(record.stored._replace(continues=continues))
        length = length * continues + record.rows - 1
        has_room = length + chunk_size <= MAX_EPISODE_LENGTH
        is_open = record.rows == chunk_size and not record.ends_on_level_change and has_room
    return linked


def _goes_on(record: RecordSummary, shares_frames: bool) -> bool:
    return record.same_frame if shares_frames else record.same_level or record.rows == 1


def _joined(scans: Sequence[Scan]) -> Iterator[RecordSummary]:
    last = None
    for scan in scans:
        if scan.first:
            same_frame, same_level = scan.first.goes_on_from(last)
            yield scan.records[0]._replace(same_frame=same_frame, same_level=same_level)
            yield from scan.records[1:]
            last = scan.last
