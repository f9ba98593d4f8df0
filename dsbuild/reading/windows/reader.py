"""Numbering the windows of a dataset or a mixture, and reading those at given positions."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays, Column
from dsbuild.reading.sources.index import Numbers
from dsbuild.reading.sources.mixture import Filters, Mixture
from dsbuild.reading.sources.provider import FrameNumbers
from dsbuild.reading.sources.rows import Rows
from dsbuild.reading.sources.sequence import find_run
from dsbuild.reading.sources.source import Source
from dsbuild.reading.windows.gathering import Gatherer, settle_keys
from dsbuild.reading.windows.preference import Preference, PreferredStarts, preferring
from dsbuild.reading.windows.starts import MAX_WINDOWS, NumberedStarts, Sampling, unknown_rows
from dsbuild.spec.model import MAX_CHUNK_BYTES
from dsbuild.system.arguments import Names
from dsbuild.system.errors import UsageError
from dsbuild.system.storage import REQUESTS_AT_ONCE, map_ahead

Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]
_Request: TypeAlias = tuple[Gatherer, NDArray[np.intp], FrameNumbers]
"""One dataset's windows of a batch: what reads them, their slots, and their first frames."""

_BYTES_FOR_A_WINDOW, _BYTES_FOR_A_STEP = 256, 64
"""About what it takes to work out where they lie, which is most of a read without frames."""
_SHORT_FRACTION = 0.1
"""If more of a dataset's episodes than this are shorter than a window, the user is told."""


class DistinctFrames(NamedTuple):
    """The frames that some windows show, each once."""

    num_frames: int
    rows: Numbers
    """For each row of each window, which of those frames it shows."""
    decode: Callable[[], Arrays]


@dataclass(frozen=True)
class _Block:
    """One dataset's windows. To reach `size`, all are repeated, and then evenly spaced ones are."""

    dataset: int
    starts: NumberedStarts | PreferredStarts
    size: int

    def first_frames(self, positions: Numbers) -> FrameNumbers:
        """The frames by which the windows at these positions are numbered."""
        if self.size != (count := len(self.starts)):
            before = positions - positions % count
            positions = _scaled(positions - before, count, np.minimum(count, self.size - before))
        return self.starts.frames(
            self.starts.offsets.searchsorted(positions, "right") - 1, positions
        )


def _scaled(numbers: Numbers, times: Numbers | int, by: Numbers | int) -> Numbers:
    """`numbers * times // by`, also where the product is beyond 64 bits."""
    is_small = max(np.abs(numbers).max(), np.max(times)) < 2**31
    return np.asarray(numbers.astype(np.int64 if is_small else object) * times // by, np.int64)


class WindowReader:
    """Says which rows make the window at each position, and reads them.

    Windows are in the order of their datasets and records. It can be pickled, forked, and shared
    by threads.
    """

    def __init__(
        self,
        mixture: Mixture,
        sampling: Sampling,
        filters: Filters,
        prefer: Preference | None,
        share: float,
        keys: Names,
        discount: float,
    ) -> None:
        self._mixture, self._sampling = mixture, sampling
        self._filters, self._prefer, self._share = filters, prefer, share
        weighted = [(datasets, fraction) for datasets, fraction in mixture.groups if fraction]
        self._chosen = {
            n: mixture.sources[n].matching(*filters) & mixture.chosen(n)
            for datasets, _ in weighted
            for n in datasets
        }
        self._blocks = _repeated_by_weight(
            [(self._blocks_of(datasets), fraction) for datasets, fraction in weighted]
        )
        self._firsts = [0, *itertools.accumulate(block.size for block in self._blocks)]

        datasets = [block.dataset for block in self._blocks]
        keys = settle_keys(keys, [mixture.sources[n] for n in datasets])
        if discount != 1 and "return_to_go" not in keys:
            raise UsageError("discount changes only `return_to_go`: add that to `keys`")
        self._gatherers = own = [Gatherer(mixture, n, sampling, keys, discount) for n in datasets]
        self.length, self.columns = sampling.length, own[0].columns
        """The type and the shape of each key in one window."""
        self.decoded_columns = {
            key: Column(column.dtype, column.shape[1:])
            for key, column in self.columns.items()
            if any(key in gatherer.decoded_keys for gatherer in own)
        }
        """One row of each key that has to be decoded or drawn. Others can be read at random."""
        self.is_remote = any(gatherer.is_remote for gatherer in own)

        size = sum(column.row_bytes for column in self.columns.values())
        steps = sampling.length * sampling.frame_skip
        # Only padding lets a window be larger than any episode.
        if sampling.pad and (most := max(size, 8 * steps)) > MAX_CHUNK_BYTES:
            raise UsageError(f"a padded window may take 1 GiB, and these would take {most:,} bytes")
        self.window_bytes = size + _BYTES_FOR_A_WINDOW + _BYTES_FOR_A_STEP * steps
        """About the memory that reading one window takes."""

        self._warn_of_short_episodes()
        for dataset, gatherer in zip(datasets, own, strict=True):
            gatherer.prepare(self._chosen[dataset])

    def __len__(self) -> int:
        return self._firsts[-1]

    def __repr__(self) -> str:
        """Saved states of batches hold this text, so it must not change."""
        return f"<{len(self):,} {self._in_words(self._sampling)}>"

    def read(self, position: int) -> Rows:
        """One window. This is faster than a batch of one."""
        block, own = find_run(self._firsts, position)
        batch = self.empty_batch(1)
        self._gatherers[block].gather(self._blocks[block].first_frames(np.array([own])), batch)
        return {key: values[0, ...] for key, values in batch.items()}

    def empty_batch(self, count: int, allocate: Allocate = np.empty) -> Rows:
        return {key: allocate((count, *c.shape), c.dtype) for key, c in self.columns.items()}

    def fill(self, positions: Numbers, out: Rows) -> None:
        """Write the windows at these positions into `out`, for each of its keys."""

        def fill(request: _Request) -> None:
            gatherer, slots, starts = request
            if len(slots) == len(positions):
                gatherer.gather(starts, out)
                return
            own = {key: np.empty_like(values[: len(slots)]) for key, values in out.items()}
            gatherer.gather(starts, own)
            for key, values in own.items():
                out[key][slots] = values

        requests = list(self._by_dataset(positions))
        at_once = min(len(requests), REQUESTS_AT_ONCE) if self.is_remote else 1
        list(map_ahead(fill, requests, at_once))

    def distinct_frames(self, positions: Numbers) -> DistinctFrames:
        rows, count = np.empty((len(positions), self.length), np.int64), 0
        pieces: list[tuple[Source, FrameNumbers, slice]] = []
        for gatherer, slots, starts in self._by_dataset(positions):
            distinct, own = np.unique(gatherer.frames(starts).ravel(), return_inverse=True)
            rows[slots] = count + own.reshape(len(slots), -1)
            pieces.append((gatherer.source, distinct, slice(count, count := count + len(distinct))))

        def decode() -> Arrays:
            columns = self.decoded_columns.items()
            out = {key: np.empty((count, *c.shape), c.dtype) for key, c in columns}
            for source, frames, own in pieces:  # Each frame is a window of its own.
                source.gather(frames[:, None], {key: out[key][own, None] for key in out})
            return out

        return DistinctFrames(count, rows, decode)

    def windows_in_a_record(self) -> float:
        """The mean over the records that have any."""
        offsets = (block.starts.offsets for block in self._blocks)
        counts = [own[-1] / np.count_nonzero(own[1:] != own[:-1]) for own in offsets]
        return float(np.average(counts, weights=[block.size for block in self._blocks]))

    def difference_from(self, saved: object) -> str | None:
        """How these differ from the windows whose `repr` a saved state holds, if they do."""
        if saved == repr(self):
            return None
        difference = f"{saved} there, {self!r} here"
        other = replace(self._sampling, across_records=not self._sampling.across_records)
        if not str(saved).endswith(f" {self._in_words(other)}>"):
            return difference
        # Windows across records include those within records, so as many are the same ones.
        if self._num_starts(other) == self._num_starts(self._sampling):
            return None
        return (
            f"{difference}\nTo resume it, pass across_records={other.across_records} to `windows`."
        )

    def _in_words(self, sampling: Sampling) -> str:
        """All that decides the windows. An option is named only if it is used."""
        options = {
            f"{self._share} with {self._prefer}": self._prefer is not None,
            "across records": sampling.across_records,
            f"stride {sampling.stride}": sampling.stride > 1,
            f"frame_skip {sampling.frame_skip}": sampling.frame_skip > 1,
            f"padded at the {sampling.pad}": sampling.pad is not None,
        }
        words = [sampling.indexing.name, *(text for text, is_used in options.items() if is_used)]
        for kind, names in zip(("outcome", "policy"), self._filters, strict=True):
            if names is not None:
                words.append(f"{kind} {' or '.join(sorted(set(names)))}")
        return f"windows of {sampling.length} rows in {self._mixture.identity}, {', '.join(words)}"

    def _num_starts(self, sampling: Sampling) -> int:
        """How many windows there are before any is repeated."""
        sources = self._mixture.sources
        return sum(len(NumberedStarts(sources[n], sampling, c)) for n, c in self._chosen.items())

    def _by_dataset(self, positions: Numbers) -> Iterator[_Request]:
        blocks = np.searchsorted(self._firsts, positions, "right") - 1
        for block in np.bincount(blocks).nonzero()[0].tolist():
            slots = (blocks == block).nonzero()[0]
            starts = self._blocks[block].first_frames(positions[slots] - self._firsts[block])
            yield self._gatherers[block], slots, starts

    def _blocks_of(self, datasets: range) -> list[_Block]:
        """A block for each of these datasets that has a window. It is an error if none has."""
        sources, sampling, chosen = self._mixture.sources, self._sampling, self._chosen
        numbered = {n: NumberedStarts(sources[n], sampling, chosen[n]) for n in datasets}
        if not (numbered := {n: starts for n, starts in numbered.items() if len(starts)}):
            reasons = [self._why_no_windows(n) for n in datasets]
            if len(self._mixture.groups) > 1:
                reasons.append("To do without it, give it the weight 0.")
            raise UsageError("\n".join(reasons))
        starts: Sequence[NumberedStarts | PreferredStarts] = list(numbered.values())
        if self._prefer is not None:
            used = [sources[n] for n in numbered]
            starts = preferring(used, list(numbered.values()), sampling, self._prefer, self._share)
        return [
            _Block(n, own, len(own)) for n, own in zip(numbered, starts, strict=True) if len(own)
        ]

    def _why_no_windows(self, dataset: int) -> str:
        source, sampling = self._mixture.sources[dataset], self._sampling
        if not len(source):
            return f"{source} is empty, so it has no windows"
        if not (chosen := self._chosen[dataset]).any():
            return f"no episode in {source} is selected and passes the filters"
        lengths = source.index.episode_extents().lengths[chosen]
        kind, longest = "episode", lengths.max() - sum(unknown_rows(source, sampling))
        advice = 'pass pad="start" or pad="end"'
        if not sampling.across_records and longest > source.spec.chunk_size:
            kind, longest, advice = "record", source.spec.chunk_size, "leave out across_records"
        problem = f"no {kind} in {source} can supply a window that spans {sampling.span} rows"
        if longest >= sampling.span:
            return f"with stride {sampling.stride}, {problem}"
        return f"{problem}: the longest has {longest}.\nAsk for shorter windows, or {advice}."

    def _warn_of_short_episodes(self) -> None:
        span, losses = self._sampling.span, []
        for dataset, chosen in self._chosen.items():
            source = self._mixture.sources[dataset]
            if source.info.has("endings") and not self._sampling.pad:
                lengths = source.index.episode_extents().lengths[chosen]
                if (short := int((lengths < span).sum())) > _SHORT_FRACTION * len(lengths):
                    count = f"{short:,} of {len(lengths):,} ({short / len(lengths):.0%})"
                    losses.append(f"{count} in {self._mixture.names[dataset]}")
        if losses:
            warnings.warn(
                f"episodes with fewer than {span} frames give no window: {', '.join(losses)}. "
                'To use them, pass pad="start" or pad="end".',
                stacklevel=1,
            )


def _repeated_by_weight(groups: Sequence[tuple[list[_Block], float]]) -> list[_Block]:
    """The blocks, enlarged until each group has its fraction of all windows. One needs no more."""
    counts = [sum(block.size for block in blocks) for blocks, _ in groups]
    total = max(count / fraction for count, (_, fraction) in zip(counts, groups, strict=True))
    if total > MAX_WINDOWS:
        raise UsageError("a weight is too small beside the others; 0 leaves a dataset out")
    return [
        replace(block, size=round(block.size * total * fraction / count))
        for count, (blocks, fraction) in zip(counts, groups, strict=True)
        for block in blocks
    ]
