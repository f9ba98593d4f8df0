"""Random contexts, and sequences of actions whose true futures differ.

A `Generator` is only asked for `random`, which is a thin layer over bits that NumPy keeps fixed.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.episodes import Branch, Episode
from dsbuild.reading.sources.sequence import find_part
from dsbuild.spec.environment import Actions, EnvInfo, Frames
from dsbuild.system.errors import UsageError

RANGES: dict[str, tuple[int, int | None]] = {
    "count": (1, 1_000_000),
    "seed": (0, None),
    "context": (1, 10_000),
    "horizon": (1, 10_000),
    "futures": (2, 1000),
}
"""The lowest and the highest value of each setting."""

_MAX_CASE_BYTES = 4 * 10**9
_VISIBLE_CHANGE = 32  # of 255, in any channel
_MEAN_REPEATS = 4  # Actions that change at every step would mostly cancel each other.
_TRIES_PER_FUTURE = 6


@dataclasses.dataclass(frozen=True)
class Settings:
    count: int
    seed: int = 0
    context: int = 16
    """The number of frames that the futures share."""
    horizon: int = 16
    """The number of actions in a future."""
    futures: int = 4
    allow_import: Sequence[str] = ()

    def require_room(self, frame_bytes: int) -> None:
        """Raises `UsageError` if a case, which a reader holds whole, would be too large."""
        if (size := (self.context + self.futures * self.horizon) * frame_bytes) > _MAX_CASE_BYTES:
            raise UsageError(
                f"the frames of one case would take {size / 1e9:,.1f} GB, and the most is "
                f"{_MAX_CASE_BYTES / 1e9:.0f} GB; lower context, horizon or futures"
            )


def below(limit: int, rng: np.random.Generator) -> int:
    """A uniformly random number from 0 to `limit - 1`."""
    return int(rng.random() * limit)


def random_starts(counts: NDArray[np.int64], rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Every pair of a position in `counts` and a number below that count, in a random order."""
    firsts = [0, *itertools.accumulate(counts.tolist())]
    drawn: set[int] = set()
    while len(drawn) < firsts[-1]:
        if (position := below(firsts[-1], rng)) not in drawn:
            drawn.add(position)
            yield find_part(firsts, position)


def distinct_futures(
    episode: Episode,
    step: int,
    info: EnvInfo,
    settings: Settings,
    rng: np.random.Generator,
    share: float,
    keep: Callable[[Branch], None],
) -> bool:
    """Whether there are as many futures as are wanted that last the horizon and end visibly apart.

    Each goes to `keep` as it is found. The last frames of any two differ in at least this `share`
    of their pixels.
    """
    last_frames: list[Frames] = []
    for _ in range(_TRIES_PER_FUTURE * settings.futures):
        actions = _sticky_actions(info, settings.horizon, rng)
        future = episode.branch(step, actions, allow_import=settings.allow_import)
        is_whole, last = future.length == settings.horizon, future.frames[-1].copy()
        if is_whole and all(_changed_share(last, other) >= share for other in last_frames):
            last_frames.append(last)
            keep(future)
        if len(last_frames) == settings.futures:
            return True
        del future  # before the next one is drawn
    return False


def _sticky_actions(info: EnvInfo, count: int, rng: np.random.Generator) -> Actions:
    changes = rng.random(count) < 1 / _MEAN_REPEATS
    return info.random_actions(rng, count + 1).take(changes.cumsum(), axis=0)


def _changed_share(one: Frames, other: Frames) -> float:
    change = np.abs(one.astype(np.int16) - other).max(axis=-1)
    return float(np.mean(change >= _VISIBLE_CHANGE))
