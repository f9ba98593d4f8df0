"""The report's histograms. They are counted piece by piece, and have a bounded number of bars."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsbuild.format.totals import Totals
from dsbuild.outputs.showing import Selections
from dsbuild.reading.dataset import sources_in
from dsbuild.spec.environment import Actions

_MAX_BARS = 50
_MAX_DIMENSIONS = 8
_ACTIONS_NOTE = "Every step, over all splits."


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


def lengths(totals: Totals) -> Chart:
    """A chart of the episodes' lengths, by outcome."""
    everything, note = totals.columns["length"], "In actions, over all splits."
    longest = int(everything.max(initial=1))
    width = _round_width(longest)
    count = 5 * -(-longest // (5 * width))  # so that the ticks fall on round numbers
    counts = {  # An episode of one frame, without an action, counts in the first bar.
        outcome: np.bincount((own.columns["length"] - 1).clip(0) // width, minlength=count)
        for outcome, own in totals.by("outcome").items()
    }
    bars = [
        Bin(_span(n * width + 1, width), {key: int(bins[n]) for key, bins in counts.items()})
        for n in range(count)
    ]
    if len(everything):
        shortest, median, longest = np.percentile(everything, [0, 50, 100])
        note += f" From {shortest:,.0f} to {longest:,.0f}, median {median:,.0f}."
    return Chart("Episode lengths", bars, [f"{n * count // 5 * width:,}" for n in range(6)], note)


def actions(splits: Selections) -> list[Chart]:
    """One chart of discrete actions, or one for each of the first dimensions of any others."""
    info = sources_in(splits)[0].info
    if not info.has("actions"):
        return []
    if info.num_actions:
        return [_discrete(_actions_in(splits), info.num_actions, info.action_names)]
    if info.has("action space"):
        return _continuous(_actions_in(splits), info.action_low, info.action_high)
    ends = [end for actions in _actions_in(splits) for end in (actions.min(0), actions.max(0))]
    if not ends:
        return []
    low, high = np.min(ends, 0), np.max(ends, 0)
    if info.continuous or info.action_shape or low < 0:
        return _continuous(_actions_in(splits), low.ravel().tolist(), high.ravel().tolist())
    return [_discrete(_actions_in(splits), int(high) + 1, ())]


def _actions_in(splits: Selections) -> Iterator[Actions]:
    for selection in splits.values():
        [source], chosen = selection.sources, selection.chosen(0)
        entries = (entry for entry in source.entries() if chosen[entry.index] and entry.length)
        yield from (entry.decode_actions(source.info) for entry in entries)


def _discrete(played: Iterable[Actions], count: int, names: Sequence[str]) -> Chart:
    width = _round_width(count)
    totals = np.zeros(-(-count // width), np.int64)
    for actions in played:
        totals += np.bincount(actions // width, minlength=len(totals))
    named = width == 1 and len(names) == count
    labels = names if named else [_span(n * width, width) for n in range(len(totals))]
    bars = [Bin(label, {"all": int(n)}) for label, n in zip(labels, totals, strict=True)]
    return Chart("Actions", bars, note=_ACTIONS_NOTE)


def _continuous(
    played: Iterable[Actions], lows: Sequence[float], highs: Sequence[float]
) -> list[Chart]:
    note = _ACTIONS_NOTE
    if len(lows) > _MAX_DIMENSIONS:
        note += f" The first {_MAX_DIMENSIONS} of {len(lows):,} dimensions are shown."
    low, high = np.array(lows[:_MAX_DIMENSIONS], float), np.array(highs[:_MAX_DIMENSIONS], float)
    width = np.where(high > low, high - low, 1) / _MAX_BARS
    totals = np.zeros((len(low), _MAX_BARS), np.int64)
    for actions in played:
        shown = actions.reshape(len(actions), -1)[:, : len(low)]
        bins = ((shown - low) / width).clip(0, _MAX_BARS - 1).astype(np.intp)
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
