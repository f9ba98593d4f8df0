"""What trainers' configs ask for: the statistics of a split's pixels, actions and rewards."""

import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from dsbuild.outputs.figures import stored_rewards
from dsbuild.reading.sources.index import Numbers
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.sequence import find_run
from dsbuild.reading.sources.source import Source
from dsbuild.reading.windows.starts import window_starts
from dsbuild.spec.environment import EnvInfo
from dsbuild.system.bar import open_bar
from dsbuild.system.errors import UsageError
from dsbuild.system.task_pool import TaskPool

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
class _Sums:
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
        self.rewarded_steps += int(np.count_nonzero(record.rewards))
        self.steps += len(record.rewards)


def statistics(selection: Mixture, sample: int | None, seed: int, pool: TaskPool) -> dict[str, Any]:
    """The `stats` of `dsbuild info --json`, from `sample` random records or from all."""
    sources = selection.sources
    is_chosen = [np.repeat(selection.chosen(n), s.index.num_chunks) for n, s in enumerate(sources)]
    numbers = np.flatnonzero(np.concatenate(is_chosen))
    if not (total := len(numbers)):
        raise UsageError(f"{sources[0]} is empty, so it has no statistics")
    if sample is not None and sample < total:
        numbers = numbers[sorted(random.Random(seed).sample(range(total), sample))]
    totals = _Sums()
    with open_bar("reading", len(numbers), "records") as bar:
        for start in range(0, len(numbers), _RECORDS_AT_ONCE):
            some = numbers[start : start + _RECORDS_AT_ONCE].tolist()
            for record in pool.quietly(partial(_read, selection), some):
                totals.add(record)
            bar.advance(len(some))
    mean, mean_square = totals.moments / totals.frames
    return {
        "split": sources[0].split,
        "sampled": len(numbers) < total,
        "seed": seed,
        "num_records": len(numbers),
        "num_frames": totals.frames,
        "pixel_mean": mean.tolist(),
        "pixel_std": np.sqrt(np.maximum(mean_square - mean**2, 0)).tolist(),
        "actions": _describe_actions(sources[0].info, totals),
        "rewarded_step_share": _rewarded_fraction(selection, totals),
    }


def _read(selection: Mixture, number: int) -> _Record:
    dataset, number = find_run(selection.first_chunks, number)
    source = selection.sources[dataset]
    extents = source.index.chunk_extents(np.arange(max(number - 1, 0), number + 1))
    first, count = (int(values[-1]) for values in window_starts(*extents, 1))
    own = slice(start := first - extents.origins.item(-1), start + count)
    header, columns = (chunk := source.chunk(number)).header, chunk.columns
    mean, std = np.squeeze(cv2.meanStdDev(columns["frames"][own].reshape(count, -1, 3))) / 255
    steps = {"actions": np.empty(0), "rewards": np.empty(0)}
    for name in steps.keys() & columns.keys():
        numbers = (
            header.start_step
            + np.arange(own.start, own.stop)
            - source.indexing.alignments[name].shift
        )
        is_step = (numbers >= 0) & (numbers < header.episode_length)
        steps[name] = columns[name][own][is_step | _has_overhang(source, name)]
    return _Record(count, np.array([mean, std**2 + mean**2]), **steps)


def _has_overhang(source: Source, column: str) -> bool:
    """Whether an episode's outermost row holds a real step, since the game went on beyond it."""
    return not source.info.has("endings") and bool(source.indexing.alignments[column].overhang)


def _describe_actions(info: EnvInfo, totals: _Sums) -> dict[str, Any] | None:
    if counts := totals.discrete_actions:
        known = sorted(counts.keys() | range(min(info.num_actions or 0, 1 << 16)))
        return {
            "values": known,
            "names": [*info.action_names],
            "counts": [counts[a] for a in known],
        }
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


def _rewarded_fraction(selection: Mixture, totals: _Sums) -> float | None:
    """The fraction of steps with a reward. A sample can miss rare ones, so counts come first."""
    sources, rewarded, steps = selection.sources, totals.rewarded_steps, totals.steps
    if all(s.info.has("rewards") and s.summary.num_rewards is not None for s in sources):
        rewarded = int(selection.pick(list(map(stored_rewards, sources))).sum())
        steps = int(selection.pick(list(map(_stored_steps, sources))).sum())
    return rewarded / steps if steps else None


def _stored_steps(source: Source) -> Numbers:
    rows = source.index.episode_extents().lengths
    if _has_overhang(source, "rewards"):
        return rows
    return np.clip(rows - source.indexing.alignments["rewards"].shift, 0, source.index.lengths)
