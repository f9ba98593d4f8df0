"""Sets of level seeds, as a spec writes them, and which set each split gets."""

import bisect
import functools
import itertools
import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.forks import cached_property

ALL_LEVELS = range(2**31 - 1)
LEVEL_RANGES: dict[Split, range] = {
    "train": range(2**30),
    "val": range(2**30, 2**30 + 2**29),
    "test": range(2**30 + 2**29, ALL_LEVELS.stop),
}
"""Each split's levels, where the spec names none."""

_WEIGHTS: dict[Split, int] = {"train": 2, "val": 1, "test": 1}
_FORM = "should be levels written like 0-199, 250- or 3,17,40-49"


@dataclass(frozen=True)
class LevelSet:
    """Level seeds in ascending order, held as ranges that neither touch nor overlap."""

    ranges: tuple[range, ...]

    @classmethod
    def of(cls, ranges: Iterable[range]) -> Self:
        """The union of ranges with a step of 1."""
        merged: list[range] = []
        for part in sorted(filter(None, ranges), key=operator.attrgetter("start")):
            if merged and part.start <= merged[-1].stop:
                merged[-1] = range(merged[-1].start, max(merged[-1].stop, part.stop))
            else:
                merged.append(part)
        return cls(tuple(merged))

    @classmethod
    def parse(cls, given: object) -> Self:
        """The levels in a text, a range or a list. Raises `ValueError`."""
        if type(given) is int:
            raise ValueError(f'{_FORM}: "{given}" is one level, and "0-{given - 1}" is that many')
        if isinstance(given, range) and given.step == 1 and given:
            given = f"{given.start}-{given[-1]}"
        elif isinstance(given, Iterable) and not isinstance(given, str | bytes | dict | range):
            given = ",".join(map(str, given))
        return cls.of(map(_parse_range, str(given).split(",")))

    def __str__(self) -> str:
        return ",".join(map(_format_range, self.ranges))

    def __len__(self) -> int:
        return self._positions[-1]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain(*self.ranges)

    def __contains__(self, level: int) -> bool:
        after = bisect.bisect(self.ranges, level, key=operator.attrgetter("start"))
        return after > 0 and level < self.ranges[after - 1].stop

    def __getitem__(self, position: int) -> int:
        number = bisect.bisect(self._positions, position) - 1
        return self.ranges[number][position - self._positions[number]]

    def __sub__(self, other: "LevelSet") -> "LevelSet":
        return ~LevelSet.of([*(~self).ranges, *other.ranges])

    def __and__(self, other: "LevelSet") -> "LevelSet":
        return self - ~other

    def __invert__(self) -> "LevelSet":
        edges = [0, *(edge for part in self.ranges for edge in (part.start, part.stop))]
        return LevelSet.of(map(range, edges[::2], [*edges[1::2], ALL_LEVELS.stop]))

    def first(self, count: int) -> "LevelSet":
        return self & LevelSet.of([range(self[count - 1] + 1 if count else 0)])

    def brief(self) -> str:
        """The text of the set, or of its start if that is long."""
        text = str(LevelSet(self.ranges[:8]))
        return text if len(self.ranges) <= 8 else f"{text},... ({len(self):,} in all)"

    @cached_property
    def _positions(self) -> list[int]:
        """The position of each range's first level, and the size of the set."""
        return [0, *itertools.accumulate(map(len, self.ranges))]


def _parse_range(text: str) -> range:
    number = r"\s*([0-9][0-9_]{0,20})\s*"
    # A range that is copied from a paper has an en dash.
    if not (match := re.fullmatch(rf"{number}([-\u2013](?:{number}|\s*))?", text)):
        raise ValueError(f"{_FORM}, not {text!r:.50}")
    first = int(match[1])
    last = int(match[3] or ALL_LEVELS[-1]) if match[2] else first
    if max(first, last) not in ALL_LEVELS:
        raise ValueError(f"the last level is {ALL_LEVELS[-1]}, so there is no {max(first, last)}")
    if last < first:
        raise ValueError(f"{text.strip()} runs backwards")
    return range(first, last + 1)


def _format_range(part: range) -> str:
    if len(part) == 1:
        return str(part.start)
    return f"{part.start}-{'' if part.stop == ALL_LEVELS.stop else part[-1]}"


@functools.lru_cache(64)
def levels_by_split(*texts: str | None) -> dict[Split, LevelSet]:
    """Each split's levels, given those that train, val and test name. Raises `ValueError`.

    A split that names none gets what is left of its usual range. If that is nothing for one of
    them, they divide all the free levels instead, in their usual proportions.
    """
    named = {split: LevelSet.parse(text) for split, text in zip(SPLITS, texts, strict=True) if text}
    for one, other in itertools.combinations(named, 2):
        if shared := named[one] & named[other]:
            raise ValueError(f"{one} and {other} would share the levels {shared.brief()}")
    free = ~LevelSet.of(part for levels in named.values() for part in levels.ranges)
    rest = {s: free & LevelSet((LEVEL_RANGES[s],)) for s in SPLITS if s not in named}
    if not all(rest.values()):
        weight = sum(_WEIGHTS[split] for split in rest)
        for split in rest:
            rest[split] = free.first(-(-len(free) * _WEIGHTS[split] // weight))
            free, weight = free - rest[split], weight - _WEIGHTS[split]
    return named | rest
