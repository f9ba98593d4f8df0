"""What a forked child needs in order to leave its parent's threads and files alone."""

import ctypes
import functools
from typing import Any, Self, TypeVar, overload

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):  # noqa: N801, TID251
    """The standard one without Python 3.11's lock. Threads that race all get the first result."""

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Value: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(str(self.attrname), self.func(instance))


def never_finalize(value: object) -> None:
    """Keep an object alive even at exit, where it would close or remove its parent's files."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
