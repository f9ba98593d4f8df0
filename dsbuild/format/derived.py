"""column.json, which describes a derived column and lists its files."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from dsbuild.format.columns import Column
from dsbuild.format.document import Count, Document, Many, Sha256, Stored, sha256_hex
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.format.tally import ReceiptFile
from dsbuild.spec import Spec
from dsbuild.spec.environment import NumberType
from dsbuild.spec.episode import SPLITS, Split

COLUMN = "column.json"
NAMES = "names.json"
"""The columns' names, for storage that can't be listed."""
NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
"""A column's name is its folder's, also where file names know no case."""
PART_FILE = re.compile(r"(train|val|test)_(\d{8,12})_(\d{8,12})\.(bin|[0-9a-f]{16}\.partial)")

TypeName: TypeAlias = Literal[NumberType, "complex64", "complex128"]
_Id = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


class Part(Stored):
    """One file, with the rows of consecutive episodes."""

    split: Split
    first_episode: Count
    num_episodes: int = Field(ge=1)
    first_frame: Count = Field(description="Frames are numbered through the split.")
    num_frames: int = Field(ge=1)
    sha256: Sha256
    episodes_sha256: Sha256 = Field(description="Of what was played, however it is drawn.")
    num_receipts: Count
    receipts_sha256: Sha256 = Field(
        description="Of the split's first receipts. A dataset that has them has these episodes."
    )

    @property
    def episodes(self) -> range:
        return range(self.first_episode, self.first_episode + self.num_episodes)

    @property
    def frames(self) -> range:
        return range(self.first_frame, self.first_frame + self.num_frames)


class DerivedColumn(Document):
    max_bytes: ClassVar[int] = 64 << 20

    schema_version: Literal[1] = 1
    id: _Id = Field(description="Chosen at random. Rows with one id come from one function.")
    replaces: Many[_Id] = Field(description="The earlier columns of this name, oldest first.")
    dtype: TypeName
    shape: Many[Annotated[int, Field(ge=1)]] = Field(description="Of one frame's row.")
    spec_sha256: Sha256 = Field(description="Of the dataset that it was begun on, unextended.")
    parts: Many[Part]

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        for split in SPLITS:
            episode = frame = 0
            for part in self.parts_of(split):
                is_next = part.first_episode == episode
                if part.first_episode < episode or is_next != (part.first_frame == frame):
                    raise ValueError("parts overlap, or their frames don't follow their episodes")
                episode, frame = part.episodes.stop, part.frames.stop
        return self

    @property
    def column(self) -> Column:
        return Column(np.dtype(self.dtype), self.shape)

    @property
    def lineage(self) -> tuple[str, ...]:
        """What the next column of this name replaces."""
        return (*self.replaces, self.id)

    def parts_of(self, split: Split) -> list[Part]:
        return [part for part in self.parts if part.split == split]

    def with_parts(self, parts: Iterable[Part]) -> Self:
        ordered = sorted(parts, key=lambda part: (SPLITS.index(part.split), part.first_episode))
        return self.model_copy(update={"parts": tuple(ordered)})


class ColumnNames(Document):
    max_bytes: ClassVar[int] = 1 << 20

    schema_version: Literal[1] = 1
    names: Many[str]


def part_name(split: Split, episodes: range, suffix: str = "bin") -> str:
    return f"{split}_{episodes.start:08d}_{episodes.stop:08d}.{suffix}"


def episodes_sha256(spec: Spec, entries: Iterable[EpisodeEntry]) -> str:
    hasher = hashlib.sha256(json.dumps([spec.env, spec.distribution_mode]).encode())
    for entry in entries:
        hasher.update(json.dumps([entry.level_seed, entry.actions, entry.rewards]).encode())
    return hasher.hexdigest()


def receipts_sha256(receipts: Iterable[ReceiptFile]) -> str:
    return sha256_hex("".join(file.sha256 for file in receipts).encode())
