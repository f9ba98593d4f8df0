"""Reading and publishing versioned JSON files."""

import hashlib
import json
import stat
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from dsbuild.errors import DataError, RunError
from dsbuild.files import publish_bytes
from dsbuild.manifest.folder import Folder
from dsbuild.spec.values import describe_problems


def _stay_inside(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise ValueError(f"the path {path!r} leads out of the dataset")
    return path


Count = Annotated[int, Field(ge=0, lt=2**63)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
RelativePath = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_stay_inside)]


class Stored(BaseModel):
    """A part of a document."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Document(Stored):
    """A whole JSON file."""

    max_bytes: ClassVar[int] = 128 << 20
    indent: ClassVar[int | None] = 2

    schema_version: Literal[1] = 1

    @classmethod
    def load(cls, path: Path) -> Self:
        """Raises `DataError` if the file is missing or is not this kind of document."""
        return cls.parse(read_limited(path, cls.max_bytes), path)

    @classmethod
    def parse(cls, data: bytes, path: Path) -> Self:
        try:
            return cls.model_validate_json(data.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            for problem in error.errors(include_url=False):
                version = problem["input"]
                if problem["loc"] == ("schema_version",) and type(version) is int and version > 1:
                    raise DataError(
                        f"{path} has format version {version}; upgrade dsbuild to read it"
                    ) from None
            raise DataError(f"{path} is not valid: {describe_problems(error)}") from None

    def to_bytes(self) -> bytes:
        # Python's encoder, because its spelling of floats doesn't change between versions.
        separators = (",", ": ") if self.indent else (",", ":")
        fields = self.model_dump(mode="json")
        text = json.dumps(fields, indent=self.indent, separators=separators, allow_nan=False)
        return f"{text}\n".encode()

    def publish(self, folder: Folder, name: str, *, overwrite: bool = False) -> bool:
        """False if the file was there first, and stays."""
        if len(data := self.to_bytes()) > self.max_bytes:
            raise RunError(f"{folder / name} would be over its limit of {self.max_bytes:,} bytes")
        return publish_bytes(data, folder / name, folder.scratch, overwrite=overwrite)


def read_limited(path: Path, max_bytes: int) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # Reading a pipe or a device might never end.
            raise DataError(f"{path} is not a regular file")
        if status.st_size > max_bytes:
            raise DataError(f"{path} is over its limit of {max_bytes:,} bytes")
        return path.read_bytes()
    except FileNotFoundError:
        raise DataError(f"{path} is missing") from None
    except OSError as error:
        raise DataError(f"can't read {path}: {error.strerror}") from None


def sha256_hex(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
