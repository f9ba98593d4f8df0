"""Finding the episodes in records that don't say which one they belong to.

A worker writes an episode's chunks one after the other, and all but the last are full. So a short
chunk ends an episode for certain. A full one ends it if it closes on another level, or if the next
record does not go on from its last frame. So does the last record of a shard that is not full:
a generator that writes such a shard has dropped nothing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsbuild.checks.foreign.scanning import Join, Scan, Sketch


class Census(NamedTuple):
    ended: int = 0
    certain: int = 0
    """Of those, the ones that end in a short chunk."""
    on_next_level: int = 0
    """Of those, the ones whose last frame seems to show another level."""
    unended: int = 0
    """The records stop on a full chunk, and the rest of its episode was probably dropped."""


def take_census(
    scans: Sequence[Scan], chunk_size: int, chunks_per_file: int, shares_frames: bool
) -> Census:
    """Of one worker's shards of one split, in order."""
    flushed = bool(scans) and len(scans[-1].sketches) < chunks_per_file
    sketches = list(_joined(scans))
    ended = certain = on_next_level = unended = 0
    for before, sketch, after in zip(
        [None, *sketches], sketches, [*sketches[1:], None], strict=False
    ):
        # An episode's last frame may be all that its last chunk holds.
        alone = sketch.rows == 1 and before is not None and before.rows == chunk_size
        on_cut = sketch.ends_on_cut or (alone and not sketch.join.same_level)
        short = sketch.rows < chunk_size
        if short or on_cut or (not _goes_on(after, shares_frames) if after else flushed):
            ended, certain, on_next_level = ended + 1, certain + short, on_next_level + on_cut
        elif after is None:
            unended += 1
    return Census(ended, certain, on_next_level, unended)


def _goes_on(sketch: Sketch, shares_frames: bool) -> bool:
    return sketch.join.same_frame if shares_frames else sketch.join.same_level or sketch.rows == 1


def _joined(scans: Sequence[Scan]) -> Iterator[Sketch]:
    last = None
    for scan in scans:
        if scan.first:
            yield scan.sketches[0]._replace(join=Join.of(last, scan.first))
            yield from scan.sketches[1:]
            last = scan.last
