"""Training windows: runs of rows of one episode, from one dataset or a mixture of them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays, Column
from dsbuild.reading.loaders.loading import Batchable
from dsbuild.reading.loaders.pool import Allocate, Shown
from dsbuild.reading.sources.mixture import Filters, Mixture, common_keys
from dsbuild.reading.sources.provider import FrameNumbers
from dsbuild.reading.sources.rows import REQUESTED_KEYS, Rows, TorchDataset
from dsbuild.reading.sources.sequence import LazySequence, find_part
from dsbuild.reading.sources.source import Numbers, Source
from dsbuild.reading.sources.table import require_episodes
from dsbuild.reading.windows.gathering import Gatherer
from dsbuild.reading.windows.preference import Preference, preferring
from dsbuild.reading.windows.sampling import MAX_WINDOWS, Sampling
from dsbuild.reading.windows.shortfalls import explain_no_windows, warn_of_short_episodes
from dsbuild.reading.windows.starts import NumberedStarts, PreferredStarts
from dsbuild.spec.model import MAX_CHUNK_BYTES
from dsbuild.system.arguments import Names, known
from dsbuild.system.errors import UsageError
from dsbuild.system.failures import public
from dsbuild.system.storage import REQUESTS_AT_ONCE, map_ahead

_BYTES_AT_ONCE = 32 << 20
"""A loop over windows reads about this much ahead."""
_BYTES_FOR_A_WINDOW, _BYTES_FOR_A_STEP = 256, 64
"""About what it takes to work out where they lie, which is most of a read without frames."""


@dataclass
class _Part:
    """One dataset's windows. To fill its share, all are repeated, and then an even selection is."""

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


class _Share(NamedTuple):
    """The windows of a batch that lie in one part: where they go, and their first frames."""

    gatherer: Gatherer
    places: NDArray[np.intp]
    starts: FrameNumbers


def _scaled(numbers: Numbers, times: Numbers | int, by: Numbers | int) -> Numbers:
    """`numbers * times // by`, also where the product is beyond 64 bits."""
    is_small = max(np.abs(numbers).max(), np.max(times)) < 2**31
    return np.asarray(numbers.astype(np.int64 if is_small else object) * times // by, np.int64)


@public
class Windows(LazySequence[Rows], Batchable, TorchDataset):
    """Windows in the order of their datasets and records, each a dict like a chunk's.

    Picking one at random decodes whole records; the loaders get many windows out of each.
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
        self._chosen = chosen = {
            n: mixture.sources[n].matching(*filters) & mixture.chosen(n)
            for members, fraction in mixture.shares
            for n in members
            if fraction
        }
        groups = [
            (self._parts_of({n: chosen[n] for n in members}, prefer, share), fraction)
            for members, fraction in mixture.shares
            if fraction
        ]
        _fill_shares(groups)
        self._parts = [part for parts, _ in groups for part in parts]
        self._firsts = [0, *itertools.accumulate(part.size for part in self._parts)]
        datasets = [part.dataset for part in self._parts]
        keys = _settle_keys(keys, [mixture.sources[n] for n in datasets])
        if discount != 1 and "return_to_go" not in keys:
            raise UsageError("discount changes only `return_to_go`: add that to `keys`")
        self._gatherers = own = [Gatherer(mixture, n, sampling, keys, discount) for n in datasets]
        _require_room(own[0].columns, sampling)
        warn_of_short_episodes(mixture, chosen, sampling)
        for dataset, gatherer in zip(datasets, own, strict=True):
            gatherer.prepare(chosen[dataset])
        self._is_remote = any(gatherer.is_remote for gatherer in own)
        self._is_random_access = all(gatherer.is_random_access for gatherer in own)
        self._length, self._columns = sampling.length, own[0].columns
        self._decoded_columns = {
            key: Column(column.dtype, column.shape[1:])
            for key, column in self._columns.items()
            if any(key in gatherer.decoded_keys for gatherer in own)
        }
        self._window_bytes = (
            sum(column.row_bytes for column in own[0].columns.values())
            + _BYTES_FOR_A_WINDOW
            + _BYTES_FOR_A_STEP * sampling.length * sampling.frame_skip
        )
        self._choice = filters, prefer, share

    def __len__(self) -> int:
        return self._firsts[-1]

    def __repr__(self) -> str:
        """Saved states of batches hold this text, so it must not change."""
        return f"<{len(self):,} {self._described(self._sampling)}>"

    def __getitems__(self, positions: Iterable[SupportsIndex]) -> list[Rows]:
        """Several windows at once, which is how PyTorch's `DataLoader` asks for a batch."""
        own = np.array([self._position(at) for at in positions], np.int64)
        self._fill(own, batch := self._empty(len(own)))
        rows = range(len(own))
        return [{key: values[row, ...].copy() for key, values in batch.items()} for row in rows]

    def __iter__(self) -> Iterator[Rows]:
        count = max(1, min(256, _BYTES_AT_ONCE // self._window_bytes))
        for start in range(0, len(self), count):
            yield from self.__getitems__(range(len(self))[start : start + count])

    def _read(self, position: int) -> Rows:
        part, own = find_part(self._firsts, position)
        batch = self._empty(1)
        self._gatherers[part].gather(self._parts[part].first_frames(np.array([own])), batch)
        return {key: values[0, ...] for key, values in batch.items()}

    def _empty(self, count: int, allocate: Allocate = np.empty) -> Rows:
        return {key: allocate((count, *c.shape), c.dtype) for key, c in self._columns.items()}

    def _fill(self, positions: Numbers, out: Rows) -> None:
        def fill(share: _Share) -> None:
            if len(share.places) == len(positions):
                share.gatherer.gather(share.starts, out)
                return
            own = {key: np.empty_like(values[: len(share.places)]) for key, values in out.items()}
            share.gatherer.gather(share.starts, own)
            for key, values in own.items():
                out[key][share.places] = values

        shares = list(self._by_part(positions))
        list(map_ahead(fill, shares, min(len(shares), REQUESTS_AT_ONCE) if self._is_remote else 1))

    def _shown(self, positions: Numbers) -> Shown:
        rows, count = np.empty((len(positions), self._length), np.int64), 0
        pieces: list[tuple[Source, FrameNumbers, slice]] = []
        for gatherer, places, starts in self._by_part(positions):
            distinct, own = np.unique(gatherer.frames(starts).ravel(), return_inverse=True)
            rows[places] = count + own.reshape(len(places), -1)
            pieces.append((gatherer.source, distinct, slice(count, count := count + len(distinct))))

        def decode() -> Arrays:
            columns = self._decoded_columns.items()
            out = {key: np.empty((count, *c.shape), c.dtype) for key, c in columns}
            for source, frames, own in pieces:  # Each frame is a window of its own.
                source.gather(frames[:, None], {key: out[key][own, None] for key in out})
            return out

        return Shown(count, rows, decode)

    def _windows_in_a_record(self) -> float:
        offsets = (part.starts.offsets for part in self._parts)
        counts = [own[-1] / np.count_nonzero(own[1:] != own[:-1]) for own in offsets]
        return float(np.average(counts, weights=[part.size for part in self._parts]))

    def _difference_from(self, saved: object) -> str | None:
        if saved == repr(self):
            return None
        difference = f"{saved} there, {self!r} here"
        other = replace(self._sampling, across_records=not self._sampling.across_records)
        if not str(saved).endswith(f" {self._described(other)}>"):
            return difference
        # Windows across records include those within records, so as many are the same ones.
        if self._num_starts(other) == self._num_starts(self._sampling):
            return None
        return (
            f"{difference}\nTo resume it, pass across_records={other.across_records} to `windows`."
        )

    def _described(self, sampling: Sampling) -> str:
        options = _describe(sampling, *self._choice)
        return f"windows of {sampling.length} rows in {self._mixture.identity}, {options}"

    def _num_starts(self, sampling: Sampling) -> int:
        """How many windows there are before any is repeated."""
        sources = self._mixture.sources
        return sum(len(NumberedStarts(sources[n], sampling, c)) for n, c in self._chosen.items())

    def _by_part(self, positions: Numbers) -> Iterator[_Share]:
        parts = np.searchsorted(self._firsts, positions, "right") - 1
        for part in np.bincount(parts).nonzero()[0].tolist():
            places = (parts == part).nonzero()[0]
            starts = self._parts[part].first_frames(positions[places] - self._firsts[part])
            yield _Share(self._gatherers[part], places, starts)

    def _parts_of(
        self, chosen: Mapping[int, NDArray[np.bool_]], prefer: Preference | None, share: float
    ) -> list[_Part]:
        """The parts of these datasets that have a window. It is an error if none has."""
        sources, sampling = {n: self._mixture.sources[n] for n in chosen}, self._sampling
        if sampling.pad:
            for source in sources.values():
                require_episodes(source, "pad")
        numbered = {n: NumberedStarts(s, sampling, chosen[n]) for n, s in sources.items()}
        if not (numbered := {n: starts for n, starts in numbered.items() if len(starts)}):
            reasons = [explain_no_windows(self._mixture, n, sampling, chosen[n]) for n in chosen]
            if len(self._mixture.shares) > 1:
                reasons.append("To do without it, give it the weight 0.")
            raise UsageError("\n".join(reasons))
        starts: Sequence[NumberedStarts | PreferredStarts] = list(numbered.values())
        if prefer is not None:
            used = [sources[n] for n in numbered]
            starts = preferring(used, list(numbered.values()), sampling, prefer, share)
        return [
            _Part(n, own, len(own)) for n, own in zip(numbered, starts, strict=True) if len(own)
        ]


def _fill_shares(groups: Sequence[tuple[list[_Part], float]]) -> None:
    """Enlarge all groups but the one that has the most windows for its share."""
    counts = [sum(part.size for part in parts) for parts, _ in groups]
    total = max(count / fraction for count, (_, fraction) in zip(counts, groups, strict=True))
    if total > MAX_WINDOWS:
        raise UsageError("a weight is too small beside the others; 0 leaves a dataset out")
    for count, (parts, fraction) in zip(counts, groups, strict=True):
        for part in parts:
            part.size = round(part.size * total * fraction / count)


def _settle_keys(wanted: Names, sources: Sequence[Source]) -> list[str]:
    choices = common_keys(sources)
    if wanted is None:
        return [key for key in choices if key not in REQUESTED_KEYS]
    keys = [wanted] if isinstance(wanted, str) else list(wanted)
    if not keys:
        raise UsageError(f"keys is empty; choose from {', '.join(choices)}")
    if any(key not in [*choices, "dataset_index"] for key in keys):
        choices = [*common_keys(sources, with_derived=True), "dataset_index"]
        for key in (key for key in keys if key not in choices):
            lacking = [s for s in sources if key not in common_keys([s], with_derived=True)]
            if not lacking:
                raise UsageError(f"the datasets have {key!r} in different types or shapes")
            if len(lacking) < len(sources):
                raise UsageError(f"{key!r} is missing from {lacking[0]}, and only others have it")
        known("key", keys, choices)
    return list(dict.fromkeys(keys))


def _require_room(columns: Mapping[str, Column], sampling: Sampling) -> None:
    """Only padding lets a window be larger than any episode."""
    rows = sampling.length * sampling.frame_skip
    size = max(sum(column.row_bytes for column in columns.values()), 8 * rows)
    if sampling.pad and size > MAX_CHUNK_BYTES:
        raise UsageError(f"a padded window may take 1 GiB, and these would take {size:,} bytes")


def _describe(sampling: Sampling, filters: Filters, prefer: Preference | None, share: float) -> str:
    """What decides the windows besides their length. An option is named only if it is used."""
    options = {
        f"{share} with {prefer}": prefer is not None,
        "across records": sampling.across_records,
        f"stride {sampling.stride}": sampling.stride > 1,
        f"frame_skip {sampling.frame_skip}": sampling.frame_skip > 1,
        f"padded at the {sampling.pad}": sampling.pad is not None,
    }
    words = [sampling.indexing.name, *(text for text, is_used in options.items() if is_used)]
    for kind, names in zip(("outcome", "policy"), filters, strict=True):
        if names is not None:
            words.append(f"{kind} {' or '.join(sorted(set(names)))}")
    return ", ".join(words)
