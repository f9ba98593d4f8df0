"""Which row holds a step's action and reward, and what the rows without a step hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dsbuild.spec import IndexingName
from dsbuild.spec.environment import EnvInfo


class Alignment(NamedTuple):
    """Where one step column lies beside the frames."""

    shift: int
    """0 puts a step in the row of the frame that it leaves, and 1 in that of the frame it reaches.
    Either way, one end of an episode has a row without a step."""
    filler: Callable[[EnvInfo], float]
    """The value in that row, and in padding."""
    overhang: str | None = None
    """The field of an episode's `Overhang` that has the true value of that row, if any has."""

    def between(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The steps that lie between the frames of some consecutive rows."""
        return rows[1:] if self.shift else rows[:-1]

    def rows(
        self,
        steps: NDArray[Any],
        first: int,
        count: int,
        info: EnvInfo,
        dtype: DTypeLike | None = None,
    ) -> NDArray[Any]:
        """`count` rows from row `first` on, of an episode with these steps."""
        start, dtype = max(first - self.shift, 0), dtype or steps.dtype
        if len(some := steps[start : first + count - self.shift]) == count:
            return some.astype(dtype)
        rows = np.full((count, *steps.shape[1:]), self.filler(info), dtype)
        rows[start + self.shift - first :][: len(some)] = some
        return rows


@dataclass(frozen=True)
class Indexing:
    name: IndexingName
    alignments: Mapping[str, Alignment]
    """The alignment of each step column."""
    dummy_row: bool
    """Every chunk starts with the last frame of the chunk before it, and with fillers."""
    meaning: str
    warning: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _dummy_action(info: EnvInfo) -> float:
    return info.dummy_row[0] if info.dummy_row else info.dummy_action


def _dummy_reward(info: EnvInfo) -> float:
    return np.nan if not info.dummy_row or info.dummy_row[1] is None else info.dummy_row[1]


DREAMER = Indexing(
    "dreamer_t+1",
    {"actions": Alignment(1, _dummy_action), "rewards": Alignment(1, _dummy_reward)},
    dummy_row=True,
    meaning="a row's action led to its frame, as Dreamer-style trainers expect",
    warning=(
        "Jasmine needs action_t, and open-dreamer action_t_reward_t-1. "
        "Both would train off by one on this."
    ),
)
ACTION_T = Indexing(
    "action_t",
    {
        "actions": Alignment(0, lambda info: info.noop_action, "last_action"),
        "rewards": Alignment(0, lambda _: 0, "last_reward"),
    },
    dummy_row=False,
    meaning="a row's action is taken from its frame, as Jasmine expects",
)
REWARD_ON_ARRIVAL = Indexing(
    "action_t_reward_t-1",
    {
        "actions": ACTION_T.alignments["actions"],
        "rewards": Alignment(1, lambda _: 0, "first_reward"),
    },
    dummy_row=False,
    meaning=(
        "a row's action is taken from its frame, and its reward came on arriving there, "
        "as open-dreamer expects"
    ),
)
INDEXINGS: dict[str, Indexing] = {
    indexing.name: indexing for indexing in (DREAMER, ACTION_T, REWARD_ON_ARRIVAL)
}


def _named(name: str) -> Indexing:
    return INDEXINGS[name]
