"""What another tool's metadata says: one metadata.json, or a file for each worker."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator

from dsbuild.format.document import Count, Document, Many
from dsbuild.format.folder import Folder
from dsbuild.format.layout import SHARD_SUFFIX, SINGLE_METADATA, metadata_name
from dsbuild.format.tally import ratio
from dsbuild.locations.advice import MOVE_OUT
from dsbuild.locations.findings import Finding
from dsbuild.spec.environment import Side
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.worker_ids import name_workers
from dsbuild.system.errors import FileError

CORRECT = "If the shards are as they should be, correct the metadata."
_SHARED = ("env", "num_workers", "num_actions", "indexing", "chunk_size", "frame_shape", "totals")


def _file_name(path: str) -> str:
    """Other tools store paths that are absolute, or relative to where they ran. None is opened."""
    name = path.replace("\\", "/").rpartition("/")[2]
    if not name.endswith(SHARD_SUFFIX) or not name.isprintable():
        raise ValueError(f"the path {path[:200]!r} names no shard in the dataset")
    return name


class StatedShard(BaseModel):
    name: Annotated[str, Field(alias="path", max_length=4096), AfterValidator(_file_name)]
    num_chunks: Count | None = None
    avg_seq_len: float | None = None


class StatedSplit(BaseModel):
    total_episodes: Count | None = None
    num_episodes: Count | None = None
    avg_episode_len: float | None = None
    episode_metadata: Many[StatedShard] = ()

    @field_validator("episode_metadata", mode="before")
    @classmethod
    def _omit_skipped_videos(cls, entries: Any) -> Any:
        """Jasmine's converter gives an empty path to a video that was too short for a record."""
        if not isinstance(entries, list):
            return entries
        return [e for e in entries if not (isinstance(e, dict) and e.get("path") == "")]

    @property
    def names_shards(self) -> bool:
        """Whether it says which shards there are, even if there are none."""
        return "episode_metadata" in self.model_fields_set


class Metadata(Document, extra="ignore"):
    """One metadata file."""

    env: str | None = None
    num_workers: int = Field(1, ge=1, le=100_000)
    worker_id: Count = 0
    num_actions: int | None = Field(None, ge=1, le=2**31)
    indexing: str | None = None
    chunk_size: Count | None = None
    frame_shape: tuple[Side, Side, Literal[3]] | None = None
    splits: dict[Split, StatedSplit]

    @model_validator(mode="before")
    @classmethod
    def _gather_splits(cls, fields: Any) -> Any:
        """`num_episodes_val` becomes `splits.val.num_episodes`."""
        if not isinstance(fields, dict):
            return fields
        keys = StatedSplit.model_fields
        splits = {s: {k: fields[f"{k}_{s}"] for k in keys if f"{k}_{s}" in fields} for s in SPLITS}
        return fields | {"splits": splits, "schema_version": 1}

    @property
    def totals(self) -> list[int | None]:
        return [split.total_episodes for split in self.splits.values()]


@dataclass(frozen=True)
class DatasetMetadata:
    """All of a dataset's metadata, which the shards may contradict."""

    workers: dict[str, Metadata]
    """The workers' metadata, by file name."""
    complete: bool
    """All the metadata is there, and names shards. So a shard that it doesn't name is a stray."""
    findings: list[Finding]

    @property
    def settings(self) -> Metadata:
        """One worker's metadata, for the values that all share."""
        return next(iter(self.workers.values()), None) or Metadata.model_construct(splits={})

    @property
    def files(self) -> dict[str, StatedShard]:
        return {
            f"{split}/{file.name}": file
            for worker in self.workers.values()
            for split, stated in worker.splits.items()
            for file in stated.episode_metadata
        }


def read_metadata(folder: Folder) -> DatasetMetadata:
    workers: dict[str, Metadata] = {}
    taken: dict[int, str] = {}
    findings = []
    for name in sorted(folder.metadata_names(), key=lambda name: (len(name), name)):
        try:
            worker = folder.load(Metadata, name)
        except FileError as error:
            findings.append(
                Finding("invalid-metadata", name, error.problem, "Correct it, or restore it.")
            )
            continue
        if (first := taken.setdefault(worker.worker_id, name)) != name:
            problem = f"describes worker {worker.worker_id}, as {first} does"
            findings.append(Finding("stray-metadata", name, problem, MOVE_OUT))
        else:
            workers[name] = worker
    if workers:
        findings += _check_workers(workers)
    elif not findings:
        problem = "is missing, so nothing says which shards and episodes should be here"
        fix = "Restore it, if there was one."
        findings.append(Finding("no-metadata", SINGLE_METADATA, problem, fix))
    gaps = any(finding.code in ("invalid-metadata", "missing-worker") for finding in findings)
    names_shards = any(s.names_shards for w in workers.values() for s in w.splits.values())
    return DatasetMetadata(workers, names_shards and not gaps, findings)


def _check_workers(workers: dict[str, Metadata]) -> Iterator[Finding]:
    usual = {
        key: Counter(repr(getattr(w, key)) for w in workers.values()).most_common(1)[0][0]
        for key in _SHARED
    }
    for name, worker in workers.items():
        if keys := [key for key in _SHARED if repr(getattr(worker, key)) != usual[key]]:
            problem = f"is from another run: the other workers differ in {', '.join(keys)}"
            yield Finding("metadata-mismatch", name, problem, "Restore this run's own file.")
        if worker.worker_id >= worker.num_workers:
            problem = f"describes worker {worker.worker_id} of only {worker.num_workers}"
            yield Finding("stray-metadata", name, problem, MOVE_OUT)
        yield from _check_averages(name, worker)
    present = {worker.worker_id for worker in workers.values()}
    if missing := sorted(set(range(int(usual["num_workers"]))) - present):
        problem = f"{name_workers(missing, 'has', 'have')} no metadata"
        fix = "Copy their files in, or run them with the tool that wrote the others."
        yield Finding("missing-worker", metadata_name(missing[0]), problem, fix)
    for split in SPLITS:
        yield from _check_split(split, workers, whole=not missing)


def _check_averages(name: str, worker: Metadata) -> Iterator[Finding]:
    for split, own in worker.splits.items():
        means = [file.avg_seq_len for file in own.episode_metadata if file.avg_seq_len]
        stated, mean = own.avg_episode_len, ratio(sum(means), len(means))
        if means and stated and not math.isclose(stated, mean, rel_tol=1e-3):
            problem = f"has avg_episode_len_{split} {stated:g}, but its shards' mean is {mean:g}"
            yield Finding("count-mismatch", name, problem, CORRECT)


def _check_split(split: Split, workers: dict[str, Metadata], whole: bool) -> Iterator[Finding]:
    shares = {name: worker.splits[split] for name, worker in workers.items()}
    seen: set[str] = set()
    for name, share in shares.items():
        for file in share.episode_metadata:
            if file.name in seen:
                problem = f"lists {split}/{file.name} a second time; one has overwritten the other"
                yield Finding("count-mismatch", name, problem, CORRECT)
            seen.add(file.name)
    name, first = next(iter(shares.items()))
    found = sum(share.num_episodes or 0 for share in shares.values())
    if whole and first.total_episodes not in (None, found):
        problem = (
            f"has total_episodes_{split} {first.total_episodes:,}, "
            f"but the workers' shares add up to {found:,}"
        )
        yield Finding("count-mismatch", name, problem, CORRECT)
