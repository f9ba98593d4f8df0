"""What trainers' configs ask for: the statistics of a split's pixels, actions and rewards."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from dsbuild.format.manifest import Manifest
from dsbuild.reading.chunks import Chunks, sources_of
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.rows import Rows
from dsbuild.reading.sources.sequence import find_part
from dsbuild.reading.sources.source import Source, running_total
from dsbuild.reading.windows.starts import window_starts
from dsbuild.system.errors import UsageError
from dsbuild.system.task_pool import TaskPool, open_bar

_BINS = 10
_RECORDS_AT_ONCE = 64


class _Record(NamedTuple):
    """A record's own frames and steps: no padding, no special row, and nothing that it shares."""

    frames: int
    moments: NDArray[np.float64]
    """Each channel's mean, and then its mean square."""
    actions: NDArray[Any]
    rewards: NDArray[Any]


@dataclass
class _Totals:
    frames: int = 0
    moments: NDArray[np.float64] = field(default_factory=lambda: np.zeros((2, 3)))
    discrete_actions: Counter[int] = field(default_factory=Counter)
    continuous_actions: list[NDArray[Any]] = field(default_factory=list)
    rewarded_steps: int = 0
    steps: int = 0

    def add(self, record: _Record) -> None:
        self.frames += record.frames
        self.moments += record.frames * record.moments
        if record.actions.ndim == 1:
            self.discrete_actions.update(record.actions.tolist())
        elif len(record.actions):
            self.continuous_actions.append(record.actions)
        self.rewarded_steps += int(np.count_nonzero(np.nan_to_num(record.rewards)))
        self.steps += len(record.rewards)


def statistics(split: Chunks, sample: int | None, seed: int, pool: TaskPool) -> dict[str, Any]:
    """The `stats` of `dsbuild info --json`, from `sample` random records or from all."""
    sources = sources_of(split)
    if not len(split):
        raise UsageError(f"{sources[0]} is empty, so it has no statistics")
    numbers: Sequence[int] = range(len(split))
    if sample is not None and sample < len(split):
        numbers = sorted(random.Random(seed).sample(numbers, sample))
    totals = _Totals()
    for record in _records(sources, numbers, pool):
        totals.add(record)
    mean, mean_square = totals.moments / totals.frames
    return {
        "split": sources[0].split,
        "sampled": len(numbers) < len(split),
        "seed": seed,
        "num_records": len(numbers),
        "num_frames": totals.frames,
        "pixel_mean": mean.tolist(),
        "pixel_std": np.sqrt(np.maximum(mean_square - mean**2, 0)).tolist(),
        "actions": _describe_actions(sources[0], totals),
        "rewarded_step_share": _rewarded_share(sources, totals),
    }


def _records(
    sources: Sequence[Source], numbers: Sequence[int], pool: TaskPool
) -> Iterator[_Record]:
    firsts = running_total(np.array([len(source) for source in sources])).tolist()
    read = partial(_read, sources, firsts)
    with open_bar("reading", len(numbers), "records") as bar:
        for start in range(0, len(numbers), _RECORDS_AT_ONCE):
            yield from (some := pool.quietly(read, numbers[start : start + _RECORDS_AT_ONCE]))
            bar.advance(len(some))


def _read(sources: Sequence[Source], firsts: Sequence[int], number: int) -> _Record:
    which, number = find_part(firsts, number)
    source = sources[which]
    extents = source.extents(source.indexing, chunks=range(max(number - 1, 0), number + 1))
    first, count = (int(values[-1]) for values in window_starts(*extents, 1))
    own = slice(start := first - extents.origins.item(-1), start + count)
    rows = {key: values[own] for key, values in source.stored_rows(number).items() if values.ndim}
    mean, std = np.squeeze(cv2.meanStdDev(rows["frames"].reshape(count, -1, 3))) / 255
    steps = (_real_steps(source, rows, column) for column in ("actions", "rewards"))
    return _Record(count, np.array([mean, std**2 + mean**2]), *steps)


def _real_steps(source: Source, rows: Rows, column: str) -> NDArray[Any]:
    """A column's real steps. Another tool's records may lack it, and mark no episode's end."""
    values = rows.get(column, np.empty(0))
    flag = "is_first" if source.indexing.alignments[column].shift else "is_last"
    return np.array(values[~rows[flag]] if flag in rows else values[source.indexing.dummy_row :])


def _describe_actions(source: Source, totals: _Totals) -> dict[str, Any] | None:
    if counts := totals.discrete_actions:
        listed = sorted(counts.keys() | range(min(source.num_actions or 0, 1 << 16)))
        names = source.info.action_names if isinstance(source, BuiltSource) else ()
        return {"values": listed, "names": list(names), "counts": [counts[a] for a in listed]}
    if not totals.continuous_actions:
        return None
    values = np.nan_to_num(np.concatenate(totals.continuous_actions)).astype(np.float64)
    histograms = [np.histogram(dimension, _BINS) for dimension in values.T]
    return {
        "mean": values.mean(axis=0).tolist(),
        "std": values.std(axis=0).tolist(),
        "edges": [edges.tolist() for _, edges in histograms],
        "counts": [heights.tolist() for heights, _ in histograms],
    }


def _rewarded_share(sources: Sequence[Source], totals: _Totals) -> float | None:
    """The share with a reward. A sample can miss rare ones, so receipts' counts come first."""
    rewarded, steps = totals.rewarded_steps, totals.steps
    if built := [source for source in sources if isinstance(source, BuiltSource)]:
        rewarded = sum(cast(Manifest, s.manifest).splits[s.split].num_rewards for s in built)
        steps = sum(map(_stored_steps, built))
    return rewarded / steps if steps else None


def _stored_steps(source: BuiltSource) -> int:
    held = source.episode_extents().lengths - source.indexing.alignments["rewards"].shift
    return int(np.clip(held, 0, source.index.episodes["length"]).sum())
