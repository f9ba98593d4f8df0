"""A split, as the sequence of its records."""

import numbers
import reprlib
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.manifest import describe
from dsbuild.reading import notebook
from dsbuild.reading.episodes import Episode, Episodes, require_whole_episodes
from dsbuild.reading.loaders.windows import Windows
from dsbuild.reading.sources.index import Numbers, running_total
from dsbuild.reading.sources.mixture import Filters, Mixture
from dsbuild.reading.sources.rows import Rows, TorchDataset, chunk_rows
from dsbuild.reading.sources.sequence import LazySequence, find_run
from dsbuild.reading.sources.source import Source
from dsbuild.reading.windows.preference import EVENTS, Preference
from dsbuild.reading.windows.reader import WindowReader
from dsbuild.reading.windows.starts import Padding, Sampling
from dsbuild.spec import IndexingName
from dsbuild.spec.episode import OUTCOMES, Outcome
from dsbuild.spec.model import MAX_EPISODE_LENGTH
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.errors import UsageError, counted
from dsbuild.system.failures import public
from dsbuild.system.forks import cached_property


@public
class Chunks(LazySequence[Rows], TorchDataset):
    """A split's records as they are stored, each a dict of NumPy arrays.

    It works as a Grain source and as a PyTorch dataset, with any kind of worker process.
    """

    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture
        self.dataset_names: list[str] = list(mixture.names)
        """What a window's `dataset_index` stands for; and likewise the next two."""
        self.policy_names: list[str] = list(mixture.policies)
        self.outcome_names: list[str] = list(OUTCOMES)
        named = (source.info.action_names for source in mixture.sources)
        self.action_names: list[str] = list(next(filter(None, named), ()))
        """What each discrete action is called. Empty if no dataset names them."""
        self.class_names: list[list[str]] = [list(s.class_names) for s in mixture.sources]
        """For each dataset, what its masks' and entities' classes stand for, if it has any."""

    def __len__(self) -> int:
        if self._mixture.selection is None:
            return self._mixture.first_chunks[-1]
        return int(self._selected[0][-1])

    def __repr__(self) -> str:
        """Grain's checkpoints hold this text, so it must not change."""
        return f"<{len(self):,} chunks in {self._mixture.identity}>"

    def __str__(self) -> str:
        sources = self._mixture.sources
        contents = describe([source.manifest for source in sources], [sources[0].split])
        if (rows := self._mixture.selection) is not None:
            contents = f"{counted(len(rows), 'episode')} selected from {contents}"
        return f"<{counted(len(self), 'chunk')}: {contents}>"

    def _repr_html_(self) -> str:
        return notebook.as_html(str(self), notebook.middle_frames(self))

    def _read(self, position: int) -> Rows:
        if self._mixture.selection is not None:
            firsts, originals = self._selected
            row = firsts.searchsorted(position, "right") - 1
            position = int(originals[row] + position - firsts[row])
        dataset, number = find_run(self._mixture.first_chunks, position)
        source = self._mixture.sources[dataset]
        return chunk_rows(source.chunk(number), source.info)

    @cached_property
    def _selected(self) -> tuple[Numbers, Numbers]:
        """The position of each selected episode's first chunk: here, and in the whole split."""
        counts = [source.index.num_chunks for source in self._mixture.sources]
        originals = running_total(np.concatenate(counts))[self._mixture.rows]
        return running_total(self._mixture.pick(counts)), originals

    def table(self) -> dict[str, NDArray[Any]]:
        """Arrays with a row for each episode, which `pandas.DataFrame` takes. It opens no shard.

        They are `episode_index`, `dataset`, `level_seed`, `policy`, `outcome`, `terminated`,
        `length` and `total_reward`. An unknown level is -1, and an unknown return is NaN. If any
        episode has a `text`, that follows.
        """
        sources = self._mixture.sources
        tables = list(map(_table, sources, self._mixture.names))
        if any(split.num_texts for s in sources for split in s.manifest.splits.values()):
            for table, source in zip(tables, sources, strict=True):
                table["text"] = np.array([entry.text for entry in source.entries()], object)
        return {key: self._mixture.pick([table[key] for table in tables]) for key in tables[0]}

    # Quoted, so that `public` leaves the rows to `_positions`, whose error is clearer.
    def select(self, rows: "ArrayLike | slice") -> "Chunks":
        """A split of the episodes in some rows of `table()`: a boolean mask, positions or a slice.

        Its table, episodes and chunks are in the order of those rows, none of which may repeat.
        """
        return Chunks(self._mixture.where(_positions(rows, self._mixture.num_episodes)))

    def episodes(
        self,
        *,
        outcome: Outcome | Iterable[Outcome] | None = None,
        policy: str | Iterable[str] | None = None,
        min_length: int | None = None,
        max_length: int | None = None,
    ) -> Sequence[Episode]:
        """The whole episodes that pass all filters, in order. Choosing them opens no shard.

        Lengths are in actions, and both limits are included.
        """
        for source in self._mixture.sources:
            require_whole_episodes(source, "`episodes()`")
        chosen = self._mixture.matching(Filters.of(outcome, policy, self._mixture.policies))
        if min_length is not None:
            chosen = chosen.where(chosen.lengths >= whole_number("min_length", min_length, 0))
        if max_length is not None:
            chosen = chosen.where(chosen.lengths <= whole_number("max_length", max_length, 0))
        return Episodes(chosen, self._mixture.identity)

    def windows(
        self,
        length: int,
        *,
        across_records: bool = True,
        stride: int = 1,
        frame_skip: int = 1,
        pad: Padding | None = None,
        indexing: IndexingName | None = None,
        outcome: Outcome | Iterable[Outcome] | None = None,
        policy: str | Iterable[str] | None = None,
        prefer: Preference | None = None,
        share: float = 0.5,
        keys: Iterable[str] | None = None,
        discount: float = 1.0,
    ) -> Windows:
        """Every run of `length` real rows of one episode, once.

        `across_records=False` leaves out those that no single record holds.

        A window starts at every `stride`th row of an episode. With `frame_skip=K` it has every Kth
        frame, and each row has K actions and the sum of their rewards. `indexing` is the stored
        one by default, and in a mixture the first dataset's. `outcome` and `policy` choose
        episodes. `prefer` repeats the windows that hold a `reward`, an `ending`, `either` or a
        `failure`, until they are this `share` of all; 1 leaves only them. `keys` chooses what a
        window holds, and may add derived columns, `level_seed`, `policy_index`, `outcome_index`,
        `dataset_index`, each row's `step`, and its `return_to_go` with this `discount`.

        `pad="start"` gives a window that ends at every frame, and `pad="end"` one that starts at
        every frame. `valid` is false in the padding, whose frames repeat the nearest real one.
        A skip that passes an end of the episode lands on the frame at that end, as a valid row.
        """
        mixture = self._mixture
        name = mixture.sources[0].indexing.name if indexing is None else indexing
        known("indexing", [name], list(INDEXINGS))
        known("pad", pad, get_args(Padding))
        if prefer is not None:
            known("preference", prefer, list(EVENTS))
            if not isinstance(share, numbers.Real) or not 0 < share <= 1:
                raise UsageError(f"share should be above 0 and at most 1, not {share!r}")
        elif share != 0.5:
            warnings.warn("share has no effect without prefer", stacklevel=1)
        if not isinstance(discount, numbers.Real) or not 0 <= discount <= 1:
            raise UsageError(f"discount should be from 0 to 1, not {discount!r}")
        sampling = Sampling(
            whole_number("a window's length", length, 1, MAX_EPISODE_LENGTH + 1),
            INDEXINGS[name],
            bool(across_records or pad) and any(map(_joins_records, mixture.sources)),
            whole_number("stride", stride, 1, 2**63 - 1),
            whole_number("frame_skip", frame_skip, 1, MAX_EPISODE_LENGTH),
            pad,
        )
        filters = Filters.of(outcome, policy, mixture.policies)
        return Windows(
            WindowReader(mixture, sampling, filters, prefer, share, keys, float(discount))
        )


def sources_of(chunks: Chunks) -> Sequence[Source]:
    """A split's sources, for the rest of dsbuild, which needs more of it than its users do."""
    return chunks._mixture.sources


def _joins_records(source: Source) -> bool:
    """Whether an episode may have several records. Only then do states say "across records"."""
    return source.info.has("endings") or len(source) > source.summary.num_episodes


def _table(source: Source, name: str) -> dict[str, NDArray[Any]]:
    episodes, labels = source.index.episodes, source.labels
    return {
        "episode_index": np.arange(len(episodes)),
        "dataset": np.broadcast_to(name, len(episodes)),
        "level_seed": labels["level_seed"].astype(np.int64),
        "policy": np.array(source.policies)[episodes["policy"]],
        "outcome": np.array(OUTCOMES)[episodes["outcome"]],
        "terminated": labels["terminated"],
        "length": episodes["length"].astype(np.int64),
        "total_reward": labels["total_reward"] + (0 if source.info.has("rewards") else np.nan),
    }


def _positions(rows: ArrayLike | slice, count: int) -> Numbers:
    """The positions that a mask, positions or a slice choose among `count` rows."""
    try:
        given = np.arange(count)[rows] if isinstance(rows, slice) else np.asarray(rows)
    except (TypeError, ValueError):
        given = np.array(None)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
        raise UsageError(
            f"select() takes a boolean mask, positions or a slice of the rows of `table()`, "
            f"not {reprlib.repr(rows)}"
        )
    if given.dtype == np.bool_:
        if len(given) != count:
            values, rows = counted(len(given), "value"), counted(count, "row")
            raise UsageError(f"the mask has {values}, and this split's table has {rows}")
        return np.flatnonzero(given)
    if len(outside := given[(given < -count) | (given >= count)]):
        raise UsageError(f"there is no row {outside[0]} in a table of {counted(count, 'row')}")
    positions = given.astype(np.int64) % max(count, 1)
    if (times := np.bincount(positions, minlength=1)).max() > 1:
        raise UsageError(
            f"row {times.argmax()} is chosen {times.max():,} times, and a selection has an episode "
            f"once.\nIf these numbers are a mask, make them booleans."
        )
    return positions
