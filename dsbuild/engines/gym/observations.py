"""Naming the parts of what a Gymnasium environment observes, and reading them at each step.

A part is named by its keys, joined with dots: `agent_pos`, `goal.position`, `info.success`. `state`
is an observation that is no dict, and `render` is the rendering.

`info` has no space, and often holds a placeholder where an entry has no value yet. One that is
blank (absent, None or empty) is stored as zeros. A lone 0, -1, NaN or infinity fills an array.
"""

import functools
import itertools
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from dsbuild.engines.gym.spaces import CannotStoreError, NotAPictureError, PixelFormat
from dsbuild.spec.environment import RESERVED_NAMES, ObservationColumn
from dsbuild.system.errors import suggest

STATE, RENDER, INFO = "state", "render", "info"
PIXELS = "pixels"  # Gymnasium's name for the picture in a dictionary of observations.

_Path: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class Observable:
    name: str
    path: _Path
    """`STATE`, `RENDER` or `INFO`, and the keys that lead from there to the part."""
    example: NDArray[Any] | None
    """An array of its type and shape, or None if it is no array of numbers."""
    pixels: PixelFormat | NotAPictureError
    """How to read it as a frame, or why that can't be done."""
    is_blank: bool = False
    """Whether it is an entry of `info` that has only been None or empty."""
    is_text: bool = False

    @property
    def column(self) -> ObservationColumn:
        if self.is_blank:
            raise CannotStoreError(
                f"its {self.name} was None or empty throughout a trial of random actions, so its "
                "type and shape are unknown. Have `reset` return zeros of that type and shape."
            )
        if self.example is None or not self.example.size:
            raise CannotStoreError(f"its {self.name} is no array of numbers")
        name = re.sub(r"^\W|[^\w.:-]", "_", self.name)  # Exports use it for files and groups.
        fields = {"dtype": self.example.dtype.name, "shape": self.example.shape}
        return ObservationColumn.model_validate(
            {"name": f"obs.{name}" if name in RESERVED_NAMES else name, **fields}
        )

    def find(self, roots: Mapping[str, Any]) -> Any:
        return functools.reduce(operator.getitem, self.path, roots)

    def value(self, roots: Mapping[str, Any]) -> NDArray[Any]:
        """Its value in its column's type and shape."""
        example = self.example
        assert example is not None
        if self.path[0] == INFO:
            stored = _entry_like(example, value := self._find_entry(roots[INFO]))
        else:
            stored = _like(example, _numbers(value := self.find(roots)))
        if stored is None:
            raise CannotStoreError(
                f"its {self.name} is {value!r:.100}, which doesn't fit a column of {example.dtype} "
                f"and shape {example.shape}. Register a wrapper that gives it one type and shape."
            )
        return stored

    def _find_entry(self, info: Any) -> Any:
        """Its value, or None if a dict on the way to it lacks it or is a placeholder."""
        for depth, key in enumerate(self.path[1:], 1):
            if not isinstance(info, Mapping):
                if _is_blank(info) or _is_placeholder(_numbers(info)):
                    return None
                raise CannotStoreError(
                    f"its {_name(self.path[:depth])} is {info!r:.100}, where {self.name} needs a "
                    "dict. Register a wrapper that always makes it a dict or None."
                )
            info = info.get(key)
        return info


def observed_parts(env: gymnasium.Env[Any, Any]) -> dict[str, Observable]:
    """The parts of the observation, by name."""
    space, parts = env.observation_space, {}
    for path, leaf in _leaves(space, (STATE,)):
        name = _name(path[1:] if isinstance(space, spaces.Dict) else path)
        is_array = leaf.shape is not None and np.dtype(leaf.dtype).kind in "biuf"
        example = np.zeros(leaf.shape or (), leaf.dtype) if is_array else None
        is_text = np.dtype(leaf.dtype).kind == "U"  # MiniGrid's missions are no `spaces.Text`.
        try:
            if env.has_wrapper_attr("stack_size"):  # Three grey frames would look like RGB.
                raise NotAPictureError("it is a stack of frames")
            parts[name] = Observable(name, path, example, PixelFormat.of_space(leaf))
        except NotAPictureError as reason:
            parts[name] = Observable(name, path, example, reason, is_text=is_text)
    return parts


def rendered_part(rendering: Any) -> Observable:
    """The part that `render` gives, from an example. Raises `NotAPictureError`."""
    return Observable(RENDER, (RENDER,), np.array(rendering), PixelFormat.of_rendering(rendering))


def info_parts(
    env: gymnasium.Env[Any, Any], names: Sequence[str], actions: Iterator[Any]
) -> dict[str, Observable]:
    """The entries of `info`, from a trial that goes on until it has values for `names`.

    A number that may be a placeholder is watched for one episode, and then taken as real. A
    blank is watched for as long as the actions last.
    """
    seeds = itertools.count()
    parts = at_reset = _entries(env.reset(seed=next(seeds))[1])
    at_steps: dict[str, Observable] = {}
    for action in actions:
        _, _, terminated, truncated, info = env.step(action)
        entries = _entries(info)
        if all(_under(name, at_steps) for name in names):
            # Which entries a dict stands for must not depend on how long another is watched.
            entries = {part.name: part for name in at_steps for part in _under(name, entries)}
        at_steps = _merged(at_steps, entries)
        parts = _merged(at_steps, at_reset)  # What `reset` gives is often of another type.
        named = [part for name in names for part in _under(name, parts)]
        if all(_under(name, at_steps) for name in names) and not any(map(_may_change, named)):
            break
        if terminated or truncated:
            if all(_under(name, parts) for name in names) and not any(p.is_blank for p in named):
                break
            at_reset = _merged(at_reset, _entries(env.reset(seed=next(seeds))[1]))
    return parts


def info_parts_in(infos: Sequence[Mapping[str, Any]]) -> dict[str, Observable]:
    """The entries of `info`, from all of one episode's instead of from a trial."""
    return functools.reduce(_merged, map(_entries, [*infos[1:], infos[0]]))


def chosen(names: Sequence[str], parts: Mapping[str, Observable]) -> list[Observable]:
    """The parts with these names. The name of a dict or a tuple stands for all that it holds."""
    for name in names:
        if not _under(name, parts):
            raise CannotStoreError(f"it has no {name!r}; {suggest(name, [*parts, RENDER])}")
    return list({part.name: part for name in names for part in _under(name, parts)}.values())


def _under(name: str, parts: Mapping[str, Observable]) -> list[Observable]:
    return [part for part in parts.values() if f"{part.name}.".startswith(f"{name}.")]


def _entries(info: Mapping[str, Any]) -> dict[str, Observable]:
    parts, no_picture = {}, NotAPictureError("it is a part of info")
    for path, value in _leaves(info, (INFO,)):
        name, is_blank = _name(path), _is_blank(value)
        # A Python integer may well be followed by a fraction.
        example = None if is_blank else _numbers(float(value) if type(value) is int else value)
        parts[name] = Observable(name, path, example, no_picture, is_blank)
    return parts


def _merged(
    first: Mapping[str, Observable], later: Mapping[str, Observable]
) -> dict[str, Observable]:
    """The entries of both, without those that only held the place of a dict."""
    parts = {**later, **first}
    parts |= {name: _settled(first[name], later[name]) for name in first.keys() & later.keys()}
    dicts = {part.path[:depth] for part in parts.values() for depth in range(len(part.path))}
    return {name: part for name, part in parts.items() if part.path not in dicts}


def _settled(first: Observable, later: Observable) -> Observable:
    """An entry keeps its first type and shape, unless that value proves to be a placeholder."""
    if first.is_blank:
        return later
    if first.example is None or later.example is None or not _may_change(first):
        return first
    if (stored := _entry_like(first.example, later.example)) is not None:
        return replace(first, example=stored)
    return later if first.example.shape in ((), later.example.shape) else first


def _may_change(part: Observable) -> bool:
    """Whether a later value could show that the entry has another type or shape."""
    if (example := part.example) is None:
        return part.is_blank
    return _is_placeholder(example) or (example.dtype.kind != "f" and not example.any())


def _is_blank(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_blank, value))
    if isinstance(value, np.ndarray):
        return not value.size
    return value is None or (isinstance(value, str | Mapping) and not value)


def _is_placeholder(value: NDArray[Any] | None) -> bool:
    if value is None or value.ndim:
        return False
    return value.item() in (0, -1) or not np.isfinite(value)


def _numbers(value: Any) -> NDArray[Any] | None:
    """A copy as an array, or None if it is no array of numbers."""
    try:
        array = np.asarray(value).copy()
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _like(example: NDArray[Any], value: NDArray[Any] | None) -> NDArray[Any] | None:
    """The value in the type of `example`, or None if it has another shape or would be changed."""
    if value is None or value.shape != example.shape:
        return None
    with np.errstate(all="ignore"):
        stored = value.astype(example.dtype.name)
    return stored if example.dtype.kind == "f" or np.array_equal(stored, value) else None


def _entry_like(example: NDArray[Any], value: Any) -> NDArray[Any] | None:
    """As `_like`, for an entry of `info`, which may be a placeholder."""
    numbers = np.zeros(()) if _is_blank(value) else _numbers(value)
    if numbers is not None and _is_placeholder(numbers):
        is_nan_for_integers = np.isnan(numbers) and example.dtype.kind != "f"
        numbers = np.full(example.shape, 0 if is_nan_for_integers else numbers)
    return _like(example, numbers)


def _leaves(tree: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if isinstance(tree, Mapping | spaces.Tuple):
        for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _leaves(branch, (*path, key))
    else:
        yield path, tree


def _name(path: _Path) -> str:
    return ".".join(map(str, path))
