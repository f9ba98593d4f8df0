"""Versioned JSON files.

They may come from anyone, so their size is limited. Pydantic's parser limits their depth, to 200.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Annotated, ClassVar, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    FailFast,
    Field,
    PlainSerializer,
    ValidationError,
)
from pydantic_core import from_json

from dsbuild.spec.values import list_problems
from dsbuild.spec.versions import FORMAT_VERSION, FormatVersion
from dsbuild.system.errors import FileError
from dsbuild.system.local_storage import LocalStorage

POINTER_START = b"version https://git-lfs.github.com/spec/"


class PointerError(FileError):
    """A file is a Git LFS pointer, which a clone holds until its large files are fetched."""


def refuse_pointer(start: bytes, location: str) -> None:
    """Raises `PointerError` if a file that starts with these bytes is one."""
    if start.startswith(POINTER_START):
        problem = "is a Git LFS pointer; `git lfs install && git lfs pull` fetches the file itself"
        raise PointerError(location, problem)


_PROBLEMS_SHOWN = 3
_Item = TypeVar("_Item")


def _stay_inside(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise ValueError(f"the path {path!r} leads out of the dataset")
    return path


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


SystemText = Annotated[str, PlainSerializer(_as_utf8)]
"""A path or a message. JSON can't hold the bytes of a name that is not UTF-8, so it shows them."""
Count = Annotated[int, Field(ge=0, lt=2**63)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
RelativePath = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_stay_inside)]
Many = Annotated[tuple[_Item, ...], FailFast()]
"""A list that may be long. Its first bad item ends its validation."""


class Stored(BaseModel):
    """A part of a document."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Document(Stored):
    """A whole JSON file."""

    max_bytes: ClassVar[int] = 2 << 30  # a manifest of five million shards
    indent: ClassVar[int | None] = 2

    schema_version: FormatVersion = FORMAT_VERSION

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The document at a path, for users' programs. dsbuild itself uses `Folder.load`."""
        path = Path(path)
        storage = LocalStorage(path.parent)
        if storage.size(path.name) > cls.max_bytes:
            raise FileError(str(path), f"is over its limit of {cls.max_bytes:,} bytes")
        return cls.parse(storage.read(path.name), path)

    @classmethod
    def parse(cls, data: bytes, path: str | Path) -> Self:
        """Raises `FileError` unless the bytes are this kind of document. Errors name `path`."""
        return cls.from_fields(parse_json(data, str(path)), str(path))

    @classmethod
    def from_fields(cls, fields: object, location: str) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            version = fields.get("schema_version") if isinstance(fields, dict) else None
            if type(version) is int and FORMAT_VERSION < version < 2**31:
                problem = f"has format version {version}; upgrade dsbuild to read it"
            else:
                shown = [line[:400] for line in list_problems(error, _PROBLEMS_SHOWN)]
                more = error.error_count() - len(shown)
                problem = f"is not valid: {'; '.join(shown)}"
                problem += f"; and {more} more" if more else ""
            raise FileError(location, problem) from None

    def to_bytes(self) -> bytes:
        # Python's encoder, because its spelling of floats doesn't change between versions.
        separators = (",", ": ") if self.indent else (",", ":")
        fields = self.model_dump(mode="json")
        text = json.dumps(fields, indent=self.indent, separators=separators, allow_nan=False)
        return f"{text}\n".encode()


def parse_json(data: bytes, location: str) -> object:
    refuse_pointer(data, location)
    try:
        return from_json(data.decode(json.detect_encoding(data)))
    except ValueError as error:
        raise FileError(location, f"is not valid JSON: {error}") from None


def differing_keys(one: object, other: object, prefix: str = "") -> list[str]:
    """Where two models of one kind differ, like `splits.val.num_episodes`."""
    if not (isinstance(one, BaseModel | dict) and isinstance(other, BaseModel | dict)):
        return [] if one == other else [prefix.rstrip(".")]
    ours, theirs = dict(one), dict(other)
    return [
        found
        for key in ours | theirs
        for found in differing_keys(ours.get(key), theirs.get(key), f"{prefix}{key}.")
    ]


def sha256_hex(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
