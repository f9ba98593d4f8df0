"""Python's own exceptions as ours, where they leave dsbuild.

Inside, an `OSError` stays one, and no function checks the types of its arguments. `public` and the
command line convert what gets that far. The result is a `DsbuildError`, and still an instance of
the built-in class, so that a handler for either catches it.
"""

import builtins
import errno
import functools
import inspect
import os
import resource
import typing
from collections.abc import Callable
from typing import Any, Self, TypeVar

from dsbuild.system.arguments import Signature
from dsbuild.system.errors import DsbuildError, RunError
from dsbuild.system.packages import package_advice

_Public = TypeVar("_Public", bound=Callable[..., Any])

_MORE_MEMORY = "Give it more memory (see `ulimit -v` too), or run fewer --jobs."
_MORE_FILES = "Raise the limit with `ulimit -n`, or run fewer --jobs."
_EXHAUSTED = {errno.EMFILE: _MORE_FILES, errno.ENFILE: _MORE_FILES, errno.ENOMEM: _MORE_MEMORY}


class OutOfMemoryError(RunError, MemoryError):
    @classmethod
    def because(cls, cause: str) -> Self:
        problem = f"out of memory: {cause}" if cause else "out of memory"
        return cls(f"{problem}. {_MORE_MEMORY}")


class LibraryError(RunError, ImportError):
    @classmethod
    def because(cls, what: str, error: BaseException) -> Self:
        problem = f"{what} could not be loaded: {error}"
        return cls(f"{problem}\n{advice}" if (advice := package_advice(error)) else problem)


class RunOSError(RunError, OSError):
    def __str__(self) -> str:
        return describe(self)


_OS_ERRORS: dict[type, type[RunOSError]] = {
    kind: type(f"Run{name}", (RunOSError, kind), {"__module__": __name__})
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and OSError in kind.__mro__[1:]
}
globals().update({kind.__name__: kind for kind in _OS_ERRORS.values()})  # for pickle


def describe(error: OSError) -> str:
    """A message like `data/.tmp: No space left on device`, with advice if a limit was reached."""
    text = error.strerror or BaseException.__str__(error)
    if error.errno in _EXHAUSTED:  # Any file might have met the limit, so none is named.
        return f"{text}. {_EXHAUSTED[error.errno]}"
    return f"{error.filename}: {text}" if error.filename else text


def is_memory_limited() -> bool:
    """Whether `ulimit -v` is set. A library in C that meets that limit may fail in any way."""
    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def raise_if_exhausted(error: BaseException) -> None:
    """Raise if the process ran out of open files or memory, which is no file's fault."""
    if exhausted := _resource_error(error):
        raise exhausted from error


def _resource_error(error: BaseException) -> RunOSError | None:
    """The lack of memory or of open files behind an error, if that is its cause.

    Libraries in C tell the cause only in their message, and so may our own errors.
    """
    signs = {os.strerror(number): number for number in _EXHAUSTED}
    if is_memory_limited():
        signs["failed to map segment"] = errno.ENOMEM  # The dynamic loader gives no cause at all.
    found = (number for sign, number in signs.items() if sign in str(error))
    return next((RunOSError(number, os.strerror(number)) for number in found), None)


def as_dsbuild_error(error: Exception) -> DsbuildError | None:
    """The error as our user should get it. None means that it is a bug."""
    if isinstance(error, DsbuildError):
        # A sound file or argument must not get the blame when memory or descriptors ran out.
        return error if isinstance(error, RunError) else _resource_error(error) or error
    if isinstance(error, MemoryError):
        return OutOfMemoryError.because(str(error))
    if isinstance(error, OSError):
        kind = next((_OS_ERRORS[k] for k in type(error).__mro__ if k in _OS_ERRORS), RunOSError)
        return kind(error.errno, error.strerror, error.filename) if error.errno else kind(error)
    if isinstance(error, ImportError) and package_advice(error):
        return _resource_error(error) or LibraryError.because(error.name or "a library", error)
    return _resource_error(error)


def public(target: _Public) -> _Public:
    """Makes a function, or a class's public methods, check arguments and raise `DsbuildError`."""
    if isinstance(target, type):
        for name, member in list(vars(target).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(target, name, public(member))
        return target

    signature = Signature(target)

    @functools.wraps(target)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(args, kwargs)
        try:
            return target(*bound.args, **bound.kwargs)
        except Exception as error:
            ours = as_dsbuild_error(error) or signature.mismatch(bound)
            if ours is None or ours is error:
                raise
            for note in getattr(error, "__notes__", ()):
                ours.add_note(note)
            raise ours from error

    return typing.cast(_Public, call)
