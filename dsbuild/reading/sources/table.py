"""A split's episodes as a table, and the rows of it that a user chooses."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Numbers, Source
from dsbuild.spec.episode import OUTCOMES
from dsbuild.system.errors import UsageError, counted


def table_of(mixture: Mixture) -> dict[str, NDArray[Any]]:
    tables = list(map(_table, mixture.sources, mixture.names))
    return {key: mixture.pick([table[key] for table in tables]) for key in tables[0]}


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


def positions_of(rows: ArrayLike | slice, count: int) -> Numbers:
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
