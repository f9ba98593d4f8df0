"""The figures of selected episodes that their dataset's index gives, without any frame."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from dsbuild.format.totals import Totals, episode_columns, tables_needed
from dsbuild.outputs.showing import Selections
from dsbuild.reading.dataset import sources_in
from dsbuild.reading.sources.index import Numbers, running_total
from dsbuild.reading.sources.source import Source
from dsbuild.reading.windows.starts import count_reached, window_starts


def totals_of(splits: Selections) -> Totals:
    """The totals of one dataset's selections, also of its stored `rewards`, `rows` and `chunks`."""
    tables = {}
    for split, selection in splits.items():
        [source] = selection.sources
        index = {name: source.receipts.table(name) for name in tables_needed(source.manifest)}
        chunks = source.index.num_chunks
        rows = source.index.chunk_extents(np.arange(len(source))).lengths
        if source.spec.tail == "pad":
            rows = np.full_like(rows, source.spec.chunk_size)
        columns = episode_columns(source.spec, index) | {
            "rewards": stored_rewards(source),
            "rows": np.diff(running_total(rows)[running_total(chunks)]),
            "chunks": chunks,
        }
        tables[split] = {key: values[selection.rows] for key, values in columns.items()}
    return Totals.of(sources_in(splits)[0].spec, tables)


def rewarded_frames(source: Source) -> Numbers:
    """The frames that share their stored row with a reward."""
    steps: Numbers = source.receipts.table("rewarded")
    return steps + source.indexing.alignments["rewards"].shift


def stored_rewards(source: Source) -> Numbers:
    """How many steps with a reward each episode's records hold."""
    rewarded, (origins, lengths) = rewarded_frames(source), source.index.episode_extents()
    return rewarded.searchsorted(origins + lengths) - rewarded.searchsorted(origins)


class Reach(NamedTuple):
    """What lies in some window of a length, and how much there is, dropped tails included."""

    length: int
    windows: int
    reached: Counter[str]
    totals: Counter[str]


def reach(splits: Selections, length: int) -> Reach:
    """What the windows within single records reach of one dataset's selections."""
    windows, reached, totals = 0, Counter[str](), Counter[str]()
    for selection in splits.values():
        [source], chosen = selection.sources, selection.chosen(0)
        origins, rows = source.index.chunk_extents(np.arange(len(source)))
        starts = window_starts(origins, rows * np.repeat(chosen, source.index.num_chunks), length)
        windows += int(starts.counts.sum())
        reached["frames"] += count_reached(starts, length)
        totals["frames"] += int((selection.lengths + 1).sum())
        events = {"endings": source.index.origins[1:] - 1} if source.info.has("endings") else {}
        if source.info.has("rewards"):
            events = {"rewards": rewarded_frames(source), **events}
        for kind, frames in events.items():
            reached[kind] += count_reached(starts, length, frames)
            totals[kind] += int(chosen[source.index.episodes_of(frames)].sum())
    return Reach(length, windows, reached, totals)
