"""A new dataset of stored episodes. That of a whole dataset equals a direct build."""

import os
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dsbuild.building.freeze import opencv_version
from dsbuild.exporting.interface import Format, Request, warn_of_lost_rewards
from dsbuild.exporting.listing import Listing
from dsbuild.format.chunks import spans
from dsbuild.format.columns import frame_columns_of
from dsbuild.format.episodes import PlayedEpisode
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec, check_chunk_size
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.layout import SPEC
from dsbuild.locations.advice import warn_of_contents
from dsbuild.locations.members import Member, members_of
from dsbuild.locations.publishing import publish_entries
from dsbuild.reading.episodes import Episode
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import Split
from dsbuild.spec.model import STORAGE_FIELDS
from dsbuild.spec.versions import FORMAT_VERSION
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import RunError, UsageError
from dsbuild.system.processes import Emit, run_tasks
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.derived.deriving import derive
from dsbuild.writing.manifests import merge_member
from dsbuild.writing.shares import ShareWriter


def _write(request: Request) -> None:
    changes = dict(request.options)
    jobs = changes.pop("jobs", None) or usable_cpus()
    frozen = _new_spec(request.sources[0], changes, request.target)
    listing = Listing(request.splits)
    if not listing.is_whole_dataset:
        frozen = listing.frozen(frozen)
    longest = max(int(split.lengths.max()) for split in request.splits.values())
    if not spans(longest, frozen.spec):
        raise UsageError(
            f"the export would be empty: `--tail drop` leaves nothing of episodes with at most "
            f"{longest + 1:,} frames, in chunks of {frozen.spec.chunk_size:,}"
        )
    warn_of_lost_rewards(request, INDEXINGS[frozen.spec.indexing].alignments["rewards"].overhang)
    derived = [name for name in request.columns if name not in frame_columns_of(frozen.environment)]
    if derived and frozen.spec.tail == "drop":
        warnings.warn(
            f"left out: {', '.join(derived)}, which `--tail drop` can't hold", stacklevel=1
        )
        derived = []

    folder = Folder.at(request.folder)
    folder.publish(frozen, SPEC)
    task = partial(_write_share, listing, folder, frozen)
    name, warm_up = "worker {}".format, listing.sources[0].warm_up
    workers, advance = frozen.worker_ids, request.advance
    for _ in run_tasks(task, workers, jobs=jobs, warm_up=warm_up, on_event=advance, name=name):
        pass
    warn_of_contents([merge_member(Member(folder), TaskPool(jobs))])
    for column in derived:
        derive(request.folder, column, partial(_copy_column, listing, column), allow_nonfinite=True)


def _new_spec(source: Source, changes: Mapping[str, Any], target: Path) -> FrozenSpec:
    """The source's spec.json, with these changes. The provenance stays that of whoever played."""
    old = source.frozen.with_spec(source.spec.redrawn(changes))
    spec = old.spec
    check_chunk_size(spec, old.environment)
    paths = {
        name: os.path.relpath(source.folder.path / path, target)
        for name, path in old.policy_paths.items()
    }
    libraries = old.provenance.libraries
    if spec.resize != source.frozen.spec.resize:
        libraries = dict(sorted((libraries | {"opencv": opencv_version()}).items()))
    return old.updated(
        schema_version=FORMAT_VERSION,
        provenance=old.provenance.model_copy(update={"libraries": libraries}),
        policy_paths=paths,
        earlier_sizes=(),
    )


def _copy_column(listing: Listing, name: str, new: Episode) -> NDArray[Any]:
    return Episode(*listing.find(new._source.split, new.index)).columns[name]


def _write_share(
    listing: Listing, folder: Folder, frozen: FrozenSpec, worker_id: int, emit: Emit
) -> None:
    def episodes(split: Split, indices: range, _: object) -> Iterator[PlayedEpisode]:
        for index in indices:
            emit(split)
            yield listing.episode(split, index, frozen)

    origin_of = listing.origin if frozen.is_listed else None
    try:
        ShareWriter(folder, frozen, worker_id, origin_of=origin_of).write(episodes)
    except OSError as error:
        raise RunError(f"worker {worker_id} can't write: {error}") from error


def _write_collection(folder: Path, _games: object) -> None:
    members = members_of(folder)
    publish_entries(members, {member.name: member.manifest for member in members})


FORMAT = Format(
    name="array_record",
    description="a new dsbuild dataset",
    write=_write,
    finish=_write_collection,
    shared_options=[*STORAGE_FIELDS, "jobs"],
    is_dataset=True,
)
