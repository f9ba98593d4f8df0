"""Checks of arguments: of their values, and of their types against their annotations."""

import functools
import inspect
import math
import numbers
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from dsbuild.system.errors import UsageError, suggest

Names: TypeAlias = str | Iterable[str] | None
"""One name, several, or None for any."""

_MOST_HOSTS = 2**20
_TRUE = ("1", "on", "t", "true", "y", "yes")
_EASILY_MISREAD = (bool, str, bytes, list, tuple, set, frozenset, Mapping)
"""Python takes True for 1, "false" for true, a text for its letters and a dict for its keys."""
_TOLERATED = {"dict_type": Mapping, "literal_error": str}
"""Any mapping serves as a dict, and the function has better advice on an unknown word."""


class ArgumentError(UsageError, TypeError, ValueError):
    """An argument is not the kind of thing that the function takes."""


def whole_number(name: str, value: SupportsIndex, least: int, most: int | None = None) -> int:
    """An argument that counts items, or says where one is."""
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or int(value) < least:
        raise ArgumentError(f"{name} should be a whole number of at least {least}, not {value!r}")
    if most is not None and int(value) > most:
        raise UsageError(f"{name} should be at most {most}, not {value!r}")
    return int(value)


class Number(NamedTuple):
    """The help and limits of a numeric option, from which its flag derives too."""

    help: str
    lowest: float
    highest: float | None = None
    is_whole: bool = True

    def checked(self, name: str, value: Any) -> Any:
        if self.is_whole:
            most = None if self.highest is None else int(self.highest)
            return whole_number(name, value, int(self.lowest), most)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (is_number and self.lowest <= value <= (self.highest or math.inf)):
            limits = f"from {self.lowest} to {self.highest}"
            raise ArgumentError(f"{name} should be a number {limits}, not {value!r}")
        return float(value)


def host_numbers(index_name: str, index: int, count_name: str, count: int) -> tuple[int, int]:
    """Two arguments that say which of several hosts this is, and how many there are."""
    count = whole_number(count_name, count, 1, _MOST_HOSTS)
    if (index := whole_number(index_name, index, 0)) >= count:
        raise UsageError(f"{index_name} should be below {count_name} ({count}), not {index}")
    return index, count


def known(kind: str, wanted: Names, choices: Sequence[str]) -> list[str] | None:
    """The names in an argument, as a list. Each must be one of the choices."""
    if wanted is None:
        return None
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in names:
        if name not in choices:
            advice = f"; {suggest(str(name), choices)}" if choices else ""
            raise UsageError(f"there is no {kind} {name!r} here{advice}")
    return names


class Signature:
    """A function's parameters, against which pydantic checks the arguments of its calls.

    Whatever acts like the right type is welcome. So only values that are easily misread are refused
    before a call, and the others only after it has failed.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__qualname__.removesuffix(".__init__")
        self._signature = inspect.signature(function)
        self._annotations = {
            name: parameter.annotation
            for name, parameter in self._signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.annotation is not parameter.empty
        }

    def bind(self, args: Any, kwargs: Any) -> inspect.BoundArguments:
        """The arguments to call it with. A lone name for a list of names becomes such a list."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self._name}(): {error}") from None
        for name, value in bound.arguments.items():
            if (annotation := self._annotations.get(name)) and _is_misread(value, annotation):
                if isinstance(value, str) and not _misfits([value], annotation):
                    bound.arguments[name] = [value]
                elif not _is_harmless_text(value, annotation):
                    raise self._refusal(name, value)
        return bound

    def mismatch(self, bound: inspect.BoundArguments) -> ArgumentError | None:
        """The error for the first argument that doesn't fit its annotation, if there is one."""
        for name, value in bound.arguments.items():
            if _misfits(value, self._annotations.get(name, Any)):
                return self._refusal(name, value)
        return None

    def _refusal(self, name: str, value: object) -> ArgumentError:
        wanted = re.sub(r"[\w.]+\.", "", inspect.formatannotation(self._annotations[name]))
        return ArgumentError(
            f"{self._name}(): {name} should be {wanted}, not {reprlib.repr(value)}"
        )


def _is_misread(value: object, annotation: Any) -> bool:
    may_be = isinstance(value, _EASILY_MISREAD) or hasattr(value, "tolist")
    return may_be and any(isinstance(part, _EASILY_MISREAD) for part in _misfits(value, annotation))


def _is_harmless_text(value: object, annotation: Any) -> bool:
    """Python reads "true" for a flag rightly, and fails by itself on any text for a number."""
    if not isinstance(value, str):
        return False
    is_true = value.strip().lower() in _TRUE
    return not _misfits(0, annotation) or (is_true and not _misfits(True, annotation))


def _misfits(value: object, annotation: Any) -> list[object]:
    """The value, or the item in it, that doesn't fit the annotation. Empty if all do."""
    from pydantic import ValidationError  # `dsbuild --help` must not import it.

    if not (validate := _validator(annotation)):
        return []
    if isinstance(value, str) and annotation | str == annotation:
        return []  # Pydantic may take it for an iterable instead, if that comes first in a union.
    try:
        checked = validate(plain := _plain(value))
        if isinstance(checked, Iterator) and isinstance(plain, _EASILY_MISREAD):
            return [plain] if _is_no_list(value, list(checked)) else []
    except ValidationError as error:
        problems = error.errors()
        if not any(isinstance(p["input"], _TOLERATED.get(p["type"], ())) for p in problems):
            return [max(problems, key=lambda problem: len(problem["loc"]))["input"]]
    return []


@functools.cache
def _validator(annotation: Any) -> Callable[[object], object] | None:
    """None where nothing can be checked: for a quoted name, a protocol, or NumPy's `ArrayLike`."""
    from pydantic import ConfigDict, TypeAdapter
    from pydantic_core import SchemaError

    # NumPy's newer releases print that alias by its name, and older ones by its members.
    if isinstance(annotation, str) or re.search("ArrayLike|SupportsArray", str(annotation)):
        return None
    config = ConfigDict(arbitrary_types_allowed=True)
    try:  # A model takes no config unless it is inside a union.
        adapter = TypeAdapter(annotation | EllipsisType, config=config)
    except SchemaError:
        return None
    return functools.partial(adapter.validate_python, strict=True)


def _plain(value: Any) -> object:
    """A NumPy scalar as Python's, and a list, a set or an array as a tuple."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | set | frozenset) else value


def _is_no_list(value: object, items: list[object]) -> bool:
    """Whether reading the value as these items would lose some of what it says."""
    if isinstance(value, Mapping):  # Its weights or flags would be ignored.
        return any(isinstance(part, numbers.Number) for pair in value.items() for part in pair)
    if isinstance(value, set | frozenset):  # Weights need an order.
        return len(items) > 1 and isinstance(items[0], float)
    return isinstance(value, str | bytes)
