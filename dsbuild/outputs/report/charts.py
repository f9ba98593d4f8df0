"""The report's histograms. They are counted piece by piece, and have a bounded number of bars."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions
from dsbuild.spec.episode import OUTCOMES

SAMPLED_RECORDS = 100
_MAX_BARS = 50
_MAX_DIMENSIONS = 8


class Bin(NamedTuple):
    label: str
    parts: dict[str, int]
    """Counts by outcome, or else one count under the name "all"."""

    @property
    def total(self) -> int:
        return sum(self.parts.values())


class Chart(NamedTuple):
    title: str
    bars: list[Bin]
    ticks: Sequence[str] = ()
    """Labels, evenly spaced from edge to edge. Without any, the bars are labelled categories."""
    note: str = ""


def lengths(sources: Sequence[Source]) -> Chart:
    """A chart of episodes' lengths in actions, or of another tool's records' in frames."""
    series: dict[str, NDArray[Any]]
    if built := [source for source in sources if isinstance(source, BuiltSource)]:
        table = np.concatenate([source.index.episodes for source in built])
        series = {o: table["length"][table["outcome"] == n] for n, o in enumerate(OUTCOMES)}
        title, note = "Episode lengths", "In actions, over all splits."
    else:
        series = {"all": np.concatenate([s.extents(s.indexing).lengths for s in sources])}
        title, note = "Record lengths", "In frames, over all splits."
    everything = np.concatenate(list(series.values()))
    longest = int(everything.max(initial=1))
    width = _round_width(longest)
    count = 5 * -(-longest // (5 * width))  # so that the ticks fall on round numbers
    counts = {k: np.bincount((v - 1) // width, minlength=count) for k, v in series.items()}
    bars = [
        Bin(_span(n * width + 1, width), {key: int(bins[n]) for key, bins in counts.items()})
        for n in range(count)
    ]
    if len(everything):
        note += f" From {everything.min():,} to {longest:,}, median {np.median(everything):,.0f}."
    return Chart(title, bars, [f"{n * count // 5 * width:,}" for n in range(6)], note)


def actions(sources: Sequence[Source]) -> list[Chart]:
    """One chart of discrete actions, or one for each of the first dimensions of continuous ones."""
    if built := [source for source in sources if isinstance(source, BuiltSource)]:
        info, note = built[0].info, "Every step, over all splits."
        played = (entry.decode_actions(info) for source in built for entry in source.entries())
        if info.num_actions:
            return [_discrete(played, info.num_actions, info.action_names, note)]
        return _continuous(played, info.action_low, info.action_high, note)
    if not (sample := list(_sample_actions(sources))) or not len(values := np.concatenate(sample)):
        return []
    note = f"The steps of {len(sample):,} evenly spaced records."
    if values.ndim == 1 and values.min() >= 0:
        count = max(sources[0].num_actions or 0, int(values.max()) + 1)
        return [_discrete([values], count, (), note)]
    values = np.nan_to_num(values.reshape(len(values), -1))
    return _continuous([values], values.min(0).tolist(), values.max(0).tolist(), note)


def _sample_actions(sources: Sequence[Source]) -> Iterator[Actions]:
    stride = -(-sum(map(len, sources)) // SAMPLED_RECORDS) or 1
    for source in sources:
        for number in range(0, len(source), stride):
            if "actions" in (rows := source.stored_rows(number)):
                yield rows["actions"][source.indexing.dummy_row :]


def _discrete(played: Iterable[Actions], count: int, names: Sequence[str], note: str) -> Chart:
    width = _round_width(count)
    totals = np.zeros(-(-count // width), np.int64)
    for actions in played:
        totals += np.bincount(actions // width, minlength=len(totals))
    named = width == 1 and len(names) == count
    labels = names if named else [_span(n * width, width) for n in range(len(totals))]
    bars = [Bin(label, {"all": int(n)}) for label, n in zip(labels, totals, strict=True)]
    return Chart("Actions", bars, note=note)


def _continuous(
    played: Iterable[Actions], lows: Sequence[float], highs: Sequence[float], note: str
) -> list[Chart]:
    if len(lows) > _MAX_DIMENSIONS:
        note += f" The first {_MAX_DIMENSIONS} of {len(lows):,} dimensions are shown."
    low, high = np.array(lows[:_MAX_DIMENSIONS], float), np.array(highs[:_MAX_DIMENSIONS], float)
    width = np.where(high > low, high - low, 1) / _MAX_BARS
    totals = np.zeros((len(low), _MAX_BARS), np.int64)
    for actions in played:
        bins = ((actions[:, : len(low)] - low) / width).clip(0, _MAX_BARS - 1).astype(np.intp)
        np.add.at(totals, (np.arange(len(low)), bins), 1)
    charts = []
    for dimension, counts in enumerate(totals.tolist()):
        edges = [f"{low[dimension] + n * width[dimension]:.4g}" for n in range(_MAX_BARS + 1)]
        spans = map(" to ".join, itertools.pairwise(edges))
        bars = [Bin(span, {"all": n}) for span, n in zip(spans, counts, strict=True)]
        charts.append(Chart(f"Actions, dimension {dimension}", bars, edges[::10], note))
    return charts


def _round_width(values: int) -> int:
    """The narrowest bar, of 1, 2 or 5 times a power of ten, that needs no more than the most."""
    widths = (digit * int(10**power) for power in itertools.count() for digit in (1, 2, 5))
    return next(width for width in widths if width * _MAX_BARS >= values)


def _span(first: int, width: int) -> str:
    return f"{first:,}" if width == 1 else f"{first:,} to {first + width - 1:,}"
