"""spec.json: the spec, and all that was settled when its dataset was started."""

import bisect
import itertools
import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, PositiveFloat, model_validator

from dsbuild.format.columns import frame_row_bytes, step_columns_of
from dsbuild.format.document import Count, Document, Sha256, Stored, SystemText, sha256_hex
from dsbuild.format.indexings import INDEXINGS
from dsbuild.spec import EngineName, Spec
from dsbuild.spec.classes import ENTITY_FIELDS, MAX_ENTITIES, classes_of
from dsbuild.spec.environment import EnvInfo, GroundTruth
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import MAX_CHUNK_BYTES, MAX_EPISODES, USUAL_LENGTH_LIMIT, FrameCount
from dsbuild.spec.policies import with_weights
from dsbuild.spec.versions import FORMAT_VERSION, OMIT_DEFAULT, FormatVersion, Sparse
from dsbuild.spec.worker_ids import even_share
from dsbuild.system.errors import UsageError
from dsbuild.system.forks import cached_property


def stored_info(info: EnvInfo, spec: Spec) -> EnvInfo:
    """An engine's description, with the frames' shape and the ground truth as they are stored."""
    sides = spec.resize or ((spec.render_size,) * 2 if spec.render_size else info.frame_shape[:2])
    truth = None
    if spec.ground_truth:
        truth = GroundTruth(
            kinds=spec.ground_truth,
            classes=tuple(classes_of(spec.env, spec.env_options)),
            entity_fields=ENTITY_FIELDS,
            max_entities=MAX_ENTITIES,
        )
    return info.model_copy(update={"frame_shape": (*sides, 3), "ground_truth": truth})


def check_chunk_size(spec: Spec, stored: EnvInfo) -> None:
    row_bytes = frame_row_bytes(stored)
    if (size := spec.chunk_size * row_bytes) > MAX_CHUNK_BYTES:
        raise UsageError(
            f"chunk_size {spec.chunk_size} makes chunks of {size:,} bytes, and the limit is "
            f"{MAX_CHUNK_BYTES:,}; these frames allow {MAX_CHUNK_BYTES // row_bytes}"
        )


class PolicyOrigin(Stored, Sparse):
    sha256: Sha256 | None = Field(description="Of its file. Null for a policy without one.")
    wandb_run_path: str | None = None
    best: bool | None = None
    fingerprint: Annotated[tuple[float, ...], OMIT_DEFAULT] = Field(
        default=(), description="Sums up the actions that a user's code chose in trial episodes."
    )


class SourceDataset(Stored):
    """A dataset from which a listed one took episodes."""

    content_sha256: Sha256
    spec: Spec
    provenance: "Provenance"


class Provenance(Stored, Sparse):
    """What the dataset was started with. It may have been finished with newer libraries."""

    dsbuild: str
    engine: EngineName
    engine_version: str
    libraries: dict[str, str]
    policies: dict[str, PolicyOrigin]
    adopted: Annotated[bool, OMIT_DEFAULT] = Field(
        default=False, description="Whether another tool wrote the shards."
    )
    written: Annotated[bool, OMIT_DEFAULT] = Field(
        default=False, description="Whether its episodes were handed to a `Writer`."
    )
    reports_success: Annotated[bool, OMIT_DEFAULT] = Field(
        default=True, description="Whether the environment says which episodes are a success."
    )
    not_reproducible: Annotated[tuple[str, ...], OMIT_DEFAULT] = Field(
        default=(), description="Why its spec would give other episodes again, and the cure."
    )
    sources: Annotated[tuple[SourceDataset, ...], OMIT_DEFAULT] = Field(
        default=(), description="Where its episodes come from, if they are listed and not drawn."
    )

    @property
    def is_listed(self) -> bool:
        return bool(self.sources) or self.written


SourceDataset.model_rebuild()


class Facts(Stored):
    """The parts of spec.json that a written dataset's new episodes may change."""

    spec: Spec
    environment: EnvInfo
    provenance: Provenance

    def at(self, size: "Size") -> Self:
        """With that size's totals, and without the policies that came later."""
        count, origins = size.num_policies, self.provenance.policies.items()
        spec = self.spec.model_copy(update=size.spec_fields | {"policy": self.spec.policy[:count]})
        provenance = self.provenance.model_copy(update={"policies": dict([*origins][:count])})
        return self.model_copy(update={"spec": spec, "provenance": provenance})


class Size(Stored, Sparse):
    """What a dataset's spec.json said before an extension."""

    schema_version: FormatVersion
    num_workers: int = Field(ge=1)
    total_episodes: Annotated[dict[Split, Count], Field(min_length=3)]
    content_sha256: Annotated[Sha256 | None, OMIT_DEFAULT] = Field(
        default=None, description="Of a written dataset, whose spec doesn't decide its episodes."
    )
    num_policies: Annotated[Count | None, OMIT_DEFAULT] = Field(
        default=None, description="Of a written dataset, to which later episodes may add some."
    )
    facts: Annotated[Facts | None, OMIT_DEFAULT] = Field(
        default=None, description="Given if they differ from the next size's in anything else."
    )

    @property
    def spec_fields(self) -> dict[str, Any]:
        totals = {f"total_episodes_{split}": n for split, n in self.total_episodes.items()}
        return {"num_workers": self.num_workers, **totals}


class FrozenSpec(Document, Sparse):
    model_config = ConfigDict(ignored_types=(cached_property,))
    max_bytes: ClassVar[int] = 32 << 20  # It grows with each time that a `Writer` is opened.

    spec: Spec
    environment: EnvInfo = Field(description="With the shape of the frames as they are stored.")
    provenance: Provenance
    policy_paths: dict[str, SystemText] = Field(
        description="Where each policy file was, relative to the dataset. No part of its identity."
    )
    total_frames: Annotated[dict[Split, FrameCount], OMIT_DEFAULT] = Field(
        default={}, description="Totals that a pilot turned into the spec's episodes."
    )
    frame_weights: Annotated[tuple[PositiveFloat, ...], OMIT_DEFAULT] = Field(
        default=(),
        description="Fractions of the frames, which a pilot turned into the spec's weights.",
    )
    default_length: Annotated[bool | None, OMIT_DEFAULT] = Field(
        default=None,
        description="Whether max_episode_length was left to its default. Null before format 4.",
    )
    earlier_sizes: Annotated[tuple[Size, ...], OMIT_DEFAULT] = Field(
        default=(), description="One for each extension, oldest first."
    )

    @model_validator(mode="after")
    def _check_settled(self) -> Self:
        if self.spec.num_workers is None or self.spec.engine != self.provenance.engine:
            raise ValueError("the spec must name its num_workers, and the provenance's engine")
        if self.spec.max_episode_length is None:
            raise ValueError("the spec must name its max_episode_length")
        if self.spec.policies.keys() != self.provenance.policies.keys():
            raise ValueError("the spec and the provenance list different policies")
        if self.spec.total_frames or self.spec.weight_by != "episodes":
            raise ValueError("the spec must have its totals and weights in episodes")
        if len(self.frame_weights) not in (0, len(self.spec.policy)):
            raise ValueError("frame_weights must have a weight for each policy")
        for old, new in itertools.pairwise((*self.earlier_sizes, self.size)):
            shrinks = any(new.total_episodes[s] < old.total_episodes[s] for s in SPLITS)
            if shrinks or new.num_workers <= old.num_workers:
                raise ValueError("each extension must add workers, and remove no episode")
        return self

    @classmethod
    def written(
        cls, facts: Facts, totals: dict[Split, int] | None, before: tuple["FrozenSpec", str] | None
    ) -> Self:
        """A `Writer`'s. It adds a worker to the dataset that had this file and content hash.

        Without `totals` it `is_open`: that worker's share is larger than it will ever fill.
        """
        totals = totals or dict.fromkeys(SPLITS, MAX_EPISODES)
        sizes: tuple[Size, ...] = ()
        if before:
            old, content = before
            known = {"content_sha256": content, "num_policies": len(old.spec.policy)}
            last = old.size.model_copy(update=known)
            if facts.at(last) != old.facts:
                last = last.model_copy(update={"facts": old.facts})
            sizes = (*old.earlier_sizes, last)
        size = Size(
            schema_version=FORMAT_VERSION, num_workers=len(sizes) + 1, total_episodes=totals
        )
        return cls(**dict(facts.at(size)), policy_paths={}, earlier_sizes=sizes)

    @cached_property
    def facts(self) -> Facts:
        return Facts.model_construct(**{name: getattr(self, name) for name in Facts.model_fields})

    @property
    def worker_ids(self) -> range:
        return range(self.spec.num_workers or 0)

    @property
    def is_listed(self) -> bool:
        """Whether only the receipts say which episodes it has, and not the spec."""
        return self.provenance.is_listed

    @property
    def is_open(self) -> bool:
        """Whether a `Writer` is adding episodes, or was stopped before its close."""
        return self.provenance.written and self.spec.total_episodes_train == MAX_EPISODES

    @property
    def can_replay(self) -> bool:
        """Whether an engine can play its episodes again, from their levels and actions."""
        return self.spec.capabilities.can("play")

    @property
    def follows_spec(self) -> bool:
        """Whether workers can play its episodes, or more of them, from the spec alone."""
        return self.can_replay and not self.is_listed

    @property
    def shortest_episode(self) -> int:
        """The fewest actions in an episode. Without endings, one frame may stand alone."""
        return 1 if self.environment.has("endings") else 0

    @property
    def made_up_steps(self) -> set[str]:
        """The step columns in which a filler may stand where another tool's records have a step.

        That is an episode's first or last row. An export keeps it only in the same indexing.
        """
        alignments = INDEXINGS[self.spec.indexing].alignments
        return {
            name
            for name in step_columns_of(self.environment)
            if (field := alignments[name].overhang) and not _keeps(field, self)
        }

    @property
    def num_extensions(self) -> int:
        return len(self.earlier_sizes)

    def extends(self, other: "FrozenSpec") -> bool:
        """Whether the other one is this file at an earlier size."""
        return any(old.spec_sha256 == other.spec_sha256 for old in self.before_extensions)

    @property
    def requested(self) -> Spec:
        """The spec as it was asked for, before its time limit and its sizes were settled."""
        fields: dict[str, Any] = {f"total_frames_{s}": n for s, n in self.total_frames.items()}
        if self.frame_weights:
            policy = with_weights(self.spec.policy, self.frame_weights)
            fields |= {"weight_by": "frames", "policy": policy}
        if self._has_default_length:
            fields["max_episode_length"] = None
        return self.spec.model_copy(update=fields)

    @property
    def _has_default_length(self) -> bool:
        """Where the file doesn't say, 1000 counts as the default if it can't have cut anything."""
        if self.default_length is not None:
            return self.default_length
        spec = self.spec
        own = spec.game.time_limit if spec.game else math.inf
        return own <= spec.length_limit == USUAL_LENGTH_LIMIT

    @property
    def size(self) -> Size:
        return Size(
            schema_version=self.schema_version,
            num_workers=len(self.worker_ids),
            total_episodes={split: self.spec.total_episodes(split) for split in SPLITS},
        )

    @property
    def num_new_workers(self) -> int:
        """The number of workers that the last extension added."""
        return len(self.worker_ids) - sum(size.num_workers for size in self.earlier_sizes[-1:])

    def updated(self, **changes: Any) -> Self:
        """A checked copy. `model_copy` would also copy what is cached."""
        return type(self)(**{k: getattr(self, k) for k in type(self).model_fields} | changes)

    def redrawn(self, changes: Mapping[str, Any]) -> Self:
        """A copy with other values for fields of the spec that change no episode."""
        return self.with_spec(self.spec.redrawn(changes))

    def with_spec(self, spec: Spec) -> Self:
        """A copy with another spec of the same episodes."""
        info = stored_info(spec.capabilities.info or self.environment, spec)
        return self.updated(spec=spec, environment=info)

    @cached_property
    def before_extensions(self) -> tuple["FrozenSpec", ...]:
        """The file as it was at each of its earlier sizes."""
        files: list[FrozenSpec] = []
        fields: dict[str, Any] = {name: getattr(self, name) for name in type(self).model_fields}
        facts = self.facts
        for number, size in reversed(list(enumerate(self.earlier_sizes))):
            fields |= dict(facts := (size.facts or facts).at(size))
            fields["schema_version"] = size.schema_version
            fields["earlier_sizes"] = self.earlier_sizes[:number]
            files.append(self.model_construct(**fields))  # Checking each would take quadratic time.
        return tuple(reversed(files))

    def of_worker(self, worker_id: int) -> "FrozenSpec":
        """The file as it was when the worker was added. The worker's own files refer to that."""
        number = bisect.bisect(self.earlier_sizes, worker_id, key=lambda size: size.num_workers)
        return self.before_extensions[number] if number < self.num_extensions else self

    def of_manifest(self, spec: Spec) -> "FrozenSpec":
        """The file as a manifest with that spec knew it: earlier, during an extension."""
        return next((old for old in self.before_extensions if old.spec == spec), self)

    def share(self, split: Split, worker_id: int) -> range:
        """The episodes that a worker builds. Those of an extension share only what it adds."""
        own = self.of_worker(worker_id)
        if not own.earlier_sizes:
            return own.spec.share(split, worker_id)
        before = own.earlier_sizes[-1]
        added = range(before.total_episodes[split], own.spec.total_episodes(split))
        return even_share(added, worker_id - before.num_workers, own.num_new_workers)

    @cached_property
    def spec_sha256(self) -> str:
        """Marks worker metadata and copies as this dataset's.

        Fields at their default are left out, so that adding a field changes no existing dataset.
        """
        fields = self.spec.model_dump(mode="json", exclude_defaults=True)
        if self.spec.max_episode_length == 1000:  # the default of formats 1 to 3
            del fields["max_episode_length"]
        origins = self.provenance.policies.items()
        identity: dict[str, object] = {
            "spec": fields,
            "policies": {label: p.sha256 for label, p in origins},
        }
        if fingerprints := {label: p.fingerprint for label, p in origins if p.fingerprint}:
            identity["fingerprints"] = fingerprints
        if self.provenance.written:
            identity["written_after"] = [size.content_sha256 for size in self.earlier_sizes[-1:]]
        elif self.earlier_sizes:
            identity["earlier_sizes"] = [size.spec_fields for size in self.earlier_sizes]
        if self.provenance.sources:
            identity["sources"] = [source.content_sha256 for source in self.provenance.sources]
        return _hash_of(identity)

    @cached_property
    def stamp(self) -> str:
        """Marks receipts as this dataset's. A `Writer`'s omits what later episodes may change."""
        if not self.provenance.written:
            return self.spec_sha256
        changing = {"policy", "engine", "max_episode_length", *self.size.spec_fields}
        fixed = self.spec.model_dump(mode="json", exclude=changing, exclude_defaults=True)
        return _hash_of([fixed, *(size.content_sha256 for size in self.earlier_sizes[-1:])])


def _hash_of(value: object) -> str:
    return sha256_hex(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def _keeps(field: str, dataset: FrozenSpec | SourceDataset) -> bool:
    """Whether every episode of the dataset has this field of an `Overhang`."""
    alignments = INDEXINGS[dataset.spec.indexing].alignments.values()
    if field not in (alignment.overhang for alignment in alignments):
        return False
    if sources := dataset.provenance.sources:
        return all(_keeps(field, source) for source in sources)
    return dataset.provenance.adopted
