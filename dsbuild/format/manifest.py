"""manifest.json and collection.json, which describe what is complete. They hold no time or host."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dsbuild.format.document import Count, Document, Many, Sha256, Stored, sha256_hex
from dsbuild.format.foreign import UNKNOWN_NAME, adopted_provenance, adopted_spec
from dsbuild.format.frozen import FrozenSpec, Provenance
from dsbuild.format.receipt import ShardFile
from dsbuild.format.tally import Dropped, PolicySummary, SplitSummary, Tally, ratio
from dsbuild.spec import IndexingName, Spec
from dsbuild.spec.environment import GroundTruth, Side
from dsbuild.spec.episode import SPLITS, Outcome, Rejections, Split, by_outcome, success_rate
from dsbuild.spec.model import MAX_EPISODE_LENGTH
from dsbuild.spec.versions import OMIT_DEFAULT, Sparse
from dsbuild.system.errors import printable


class Manifest(Document, Sparse):
    adopted: bool = Field(False, description="Whether another tool wrote the shards.")
    spec: Spec
    provenance: Provenance
    num_actions: Count | None = Field(description="Null if actions are continuous, or unknown.")
    action_names: Many[str]
    frame_layout: Literal["HWC_uint8"] = "HWC_uint8"
    frame_shape: tuple[Side, Side, Literal[3]]
    indexing: IndexingName
    terminal_frame: Literal["real", "repeated"]
    ground_truth: Annotated[GroundTruth | None, OMIT_DEFAULT] = None
    root_sha256: Sha256 = Field(description="Identifies the shards' bytes.")
    content_sha256: Sha256 = Field(description="Identifies the records, however they are packed.")
    splits: Annotated[dict[Split, SplitSummary], Field(min_length=3)]

    @classmethod
    def from_fields(cls, fields: object, location: str) -> Self:
        if isinstance(fields, dict) and fields.get("adopted") and not fields.get("spec"):
            fields = _EarlierAdoption.from_fields(fields, location).as_manifest()
        return super().from_fields(fields, location)

    @property
    def lacks_receipts(self) -> bool:
        """Whether it was adopted in formats 1 to 3, and so has neither receipts nor spec.json."""
        return self.adopted and self.schema_version < 4

    @property
    def shard_files(self) -> list[ShardFile]:
        return [file for split in self.splits.values() for file in split.files]

    def __repr__(self) -> str:
        return f"<Manifest: {describe([self])}, {self.indexing}>"

    __str__ = __repr__

    @property
    def outcomes(self) -> dict[Outcome, int]:
        """The episodes with each outcome, over all splits."""
        counts = (Counter(split.outcomes) for split in self.splits.values())
        return by_outcome(sum(counts, Counter[Outcome]()))

    @property
    def success_rate(self) -> float | None:
        """The successes in percent, over all splits. None if success is not reported."""
        return success_rate(self.outcomes, self.provenance.reports_success)

    @classmethod
    def of(cls, frozen: FrozenSpec, totals: Mapping[Split, Tally], content_sha256: str) -> Self:
        splits = {split: tally.summary() for split, tally in totals.items()}
        info = frozen.environment
        return cls(
            schema_version=frozen.schema_version,
            adopted=frozen.provenance.adopted,
            spec=frozen.spec,
            provenance=frozen.provenance,
            num_actions=info.num_actions,
            action_names=info.action_names,
            frame_shape=info.frame_shape,
            indexing=frozen.spec.indexing,
            terminal_frame=info.terminal_frame,
            ground_truth=info.ground_truth,
            root_sha256=root_sha256(file for split in splits.values() for file in split.files),
            content_sha256=content_sha256,
            splits=splits,
        )


class ShardWithLengths(ShardFile):
    chunk_lengths: Many[Annotated[int, Field(ge=1, le=MAX_EPISODE_LENGTH)]]


class _EarlierSplit(Stored):
    num_chunks: Count
    num_rows: Count
    files: Many[ShardWithLengths]

    def summary(self) -> SplitSummary:
        """Each record counts as an episode, of which only the length is known."""
        episodes = PolicySummary(
            num_episodes=self.num_chunks,
            success_rate=None,
            outcomes=by_outcome({"unknown": self.num_chunks}),
        )
        return SplitSummary(
            **dict(episodes) | dict(self),
            num_frames=self.num_rows,
            num_rewards=None,
            mean_episode_length=ratio(self.num_rows - self.num_chunks, self.num_chunks),
            rejected_episodes=0,
            rejections=Rejections(),
            dropped=Dropped(),
            policies={UNKNOWN_NAME: episodes},
            receipts=(),
        )


class _EarlierAdoption(Document):
    """manifest.json as formats 1 to 3 have it for another tool's shards."""

    adopted: Literal[True]
    spec: None
    num_actions: Count | None
    frame_layout: Literal["HWC_uint8"]
    frame_shape: tuple[Side, Side, Literal[3]]
    indexing: IndexingName
    root_sha256: Sha256
    splits: Annotated[dict[Split, _EarlierSplit], Field(min_length=3)]

    @model_validator(mode="after")
    def _check_totals(self) -> Self:
        for name, split in self.splits.items():
            counts = [(len(file.chunk_lengths), sum(file.chunk_lengths)) for file in split.files]
            totals = sum(chunks for chunks, _ in counts), sum(rows for _, rows in counts)
            stated = [(file.num_chunks, file.num_rows) for file in split.files]
            if counts != stated or totals != (split.num_chunks, split.num_rows):
                raise ValueError(f"the totals of {name} disagree with its chunk_lengths")
        if not any(split.num_chunks for split in self.splits.values()):
            raise ValueError("it lists no record")
        return self

    def as_manifest(self) -> dict[str, object]:
        """The fields of the `Manifest` that says the same."""
        rows = {
            s: [n for f in own.files for n in f.chunk_lengths] for s, own in self.splits.items()
        }
        longest = max(itertools.chain(*rows.values()))
        return dict(self) | {
            "schema_version": min(self.schema_version, 3),  # At first, format 4 had no receipts.
            "spec": adopted_spec(UNKNOWN_NAME, self.indexing, longest, rows),
            "provenance": adopted_provenance(UNKNOWN_NAME),
            "action_names": (),
            "terminal_frame": "real",
            "content_sha256": self.root_sha256,
            "splits": {name: split.summary() for name, split in self.splits.items()},
        }


class Hashes(Stored):
    """A dataset's hashes, as in its manifest."""

    root_sha256: Sha256
    content_sha256: Sha256

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(root_sha256=manifest.root_sha256, content_sha256=manifest.content_sha256)


class Collection(Document):
    """collection.json. It is written last, so it lists only datasets that are complete."""

    max_bytes: ClassVar[int] = 1 << 20

    members: dict[Annotated[str, Field(pattern="^[a-z0-9_]{1,64}$")], Hashes] = Field(
        min_length=1, description="By the name of their folder."
    )

    @classmethod
    def of(cls, manifests: Mapping[str, Manifest]) -> Self:
        members = {name: Hashes.of(manifest) for name, manifest in sorted(manifests.items())}
        # A copy of a stored collection gets the same file. Collections began with version 2.
        version = max(2, *(manifest.schema_version for manifest in manifests.values()))
        return cls(schema_version=version, members=members)


def describe(manifests: Sequence[Manifest], splits: Sequence[Split] = SPLITS) -> str:
    """A line like `coinrun at 64x64, 90 train + 5 val + 5 test episodes, 8,120 frames`."""
    envs = list(dict.fromkeys(manifest.spec.env for manifest in manifests))
    what = " + ".join(envs) if len(envs) <= 3 else f"{len(envs)} games"
    sizes = " + ".join(f"{sum(m.splits[s].num_episodes for m in manifests):,} {s}" for s in splits)
    frames = sum(m.splits[split].num_frames for m in manifests for split in splits)
    height, width, _ = manifests[0].frame_shape
    return printable(f"{what} at {height}x{width}, {sizes} episodes, {frames:,} frames")


def root_sha256(files: Iterable[ShardFile]) -> str:
    ordered = sorted(files, key=lambda file: file.path)
    lines = (f"{file.path}\t{file.size_bytes}\t{file.sha256}\n" for file in ordered)
    return sha256_hex("".join(lines).encode())


def content_sha256(digests: Mapping[Split, Iterable[bytearray]]) -> str:
    """The hash of each split's record digests, which are in order."""
    splits = {split: hashlib.sha256() for split in SPLITS}
    for split, hasher in splits.items():
        for some in digests[split]:
            hasher.update(some)
    return sha256_hex(b"".join(hasher.digest() for hasher in splits.values()))
