"""Which rows make a window."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from dsbuild.format.indexings import Indexing

Padding: TypeAlias = Literal["start", "end"]

MAX_WINDOWS = 2**48


@dataclass(frozen=True)
class Sampling:
    length: int
    indexing: Indexing
    across_records: bool = True
    stride: int = 1
    frame_skip: int = 1
    pad: Padding | None = None

    @property
    def span(self) -> int:
        """The rows from a window's first frame to its last."""
        return (self.length - 1) * self.frame_skip + 1

    @property
    def margin(self) -> int:
        """The steps that a window needs besides those in its span."""
        return self.frame_skip - 1

    @property
    def lead(self) -> int:
        """The rows that come before the frame by which a window is numbered."""
        return self.span - 1 if self.pad == "start" else 0
