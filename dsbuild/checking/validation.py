"""The four depths, one after the other."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from dsbuild.checking.column_checks import check_columns
from dsbuild.checking.contents import check_contents, inspect_shards
from dsbuild.checking.held_out import check_held_out
from dsbuild.checking.layouts import check_layouts
from dsbuild.checking.other_tools.auditing import audit
from dsbuild.checking.replay import check_replay
from dsbuild.checking.stray_files import (
    check_collection_folder,
    check_folder,
    check_receipt_folders,
)
from dsbuild.format.folder import Folder
from dsbuild.format.layout import COLLECTION, COLUMNS, INDEX, MANIFEST, RECEIPTS, SPEC
from dsbuild.format.manifest import Hashes, Manifest
from dsbuild.locations.advice import cancel_advice, run
from dsbuild.locations.findings import DEPTHS, Depth, Finding, Report, in_order
from dsbuild.locations.inventory import take_inventory
from dsbuild.locations.members import Member, Members, UnlistedError, members_of
from dsbuild.play.requirements import require_engine
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.selections import Splits, selections_of, sources_in
from dsbuild.spec.capabilities import ENGINES
from dsbuild.system.arguments import whole_number
from dsbuild.system.errors import DataError, UsageError, suggest
from dsbuild.system.task_pool import TaskPool


def validate(
    path: Splits,
    *,
    depth: Depth = "hashes",
    sample: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    allow_import: Iterable[str] = (),
) -> Report:
    """Check datasets, writing nothing. Damage is reported, not raised.

    `path` is what `export` takes. A split or a selection stands for the whole of its datasets.
    `depth` is `files`, `hashes`, `records` or `replay`. Replay plays `sample` episodes, chosen by
    `seed`, or else all. It imports an environment's module only if `allow_import` names it.
    """
    folders, pool = _folders(path), TaskPool(jobs)
    if depth not in DEPTHS:
        raise UsageError(f"unknown depth {depth!r}; {suggest(str(depth), DEPTHS)}")
    if sample is not None and depth != "replay":
        raise UsageError("a sample chooses the episodes to replay; add `--depth replay`")
    if sample is not None:
        whole_number("sample", sample, 1)
    if seed and sample is None:
        warnings.warn("seed is not used: it only chooses a sample to replay", stacklevel=1)

    check = partial(_check_member, depth, sample, seed, pool, allow_import)
    findings: list[Finding] = []
    for folder in folders:
        prefix = f"{folder}/" if len(folders) > 1 else ""
        own = _check_location(members_of(folder), check)
        findings += (replace(found, path=prefix + found.path) for found in own)
    return Report(in_order(findings))


def _folders(given: Splits) -> list[Folder]:
    """Paths are not opened, since what they hold may be too damaged for that."""
    if not isinstance(given, Chunks | Mapping):
        return list(map(Folder.at, [given] if isinstance(given, str | os.PathLike) else given))
    members = (source.member for source in sources_in(selections_of(given)))
    return list({str(member.location): member.location for member in members}.values())


def _check_location(
    members: Members, check: Callable[[Member], list[Finding]]
) -> Iterator[Finding]:
    for member in members.present:
        try:
            own = check(member)
        except DataError as error:
            if not member.name:
                raise
            own = [Finding("invalid-spec", "", str(error))]
        yield from (replace(found, path=member.prefix + found.path) for found in own)
    if members.is_collection:
        yield from [*_check_listing(members), *check_collection_folder(members)]


def _check_member(
    depth: Depth,
    sample: int | None,
    seed: int,
    pool: TaskPool,
    allow_import: Iterable[str],
    member: Member,
) -> list[Finding]:
    folder = member.folder
    if member.origin == "another tool":
        if depth == "replay":
            ENGINES["external"].require("play", f"replaying {folder}")
        return [*audit(folder, depth, pool).findings, *check_columns(member, depth, pool)]

    inventory = take_inventory(folder, pool)
    frozen, receipts = inventory.frozen, inventory.receipts
    if frozen and depth == "replay":
        require_engine(folder, frozen, allow_import)  # before hours of hashing, not after
    findings = inventory.findings + inventory.check_shards(None if depth == "files" else pool)
    findings += check_folder(folder, also_known=(SPEC, RECEIPTS, INDEX, COLUMNS))
    findings += check_columns(member, depth, pool)
    if frozen:
        findings += [*check_receipt_folders(inventory), *inventory.check_indexes()]
    if frozen and depth in ("records", "replay"):
        inspections = inspect_shards(folder, frozen, receipts, pool)
        findings += check_contents(inspections, frozen.spec)
        findings += check_held_out(inspections) if frozen.is_listed else ()
        findings += check_layouts(frozen.spec, inspections, inventory.fixes, pool)
    if frozen and depth == "replay":
        findings += check_replay(folder, frozen, receipts, sample, seed, pool)
    return findings


def _check_listing(members: Members) -> Iterator[Finding]:
    """The findings on collection.json."""
    merge = f"Once every game is complete: {run('merge', members.folder)}"
    if error := members.listing_error:
        yield Finding("invalid-manifest", COLLECTION, error.problem, run("repair", members.folder))
    elif not members.listing:
        yield Finding("missing-manifest", COLLECTION, "is missing", merge)
    for member in members if members.listing else ():
        problem, fix = f"has old hashes of {member.name}", merge
        try:
            if member.listed is None:
                problem = f"does not list {member.name} yet"
            elif member.manifest_name != MANIFEST:
                problem += ", so an extension is under way"
                fix += f" {cancel_advice(members.folder)}"
            elif isinstance(own := member.manifest, Manifest) and Hashes.of(own) != member.listed:
                problem += ", though it has its records"
            else:
                continue
        except UnlistedError as unlisted:
            problem, _, fix = str(unlisted).partition(".\n")
        except DataError:
            continue  # The game's own findings say so.
        yield Finding("manifest-mismatch", COLLECTION, problem, fix)
