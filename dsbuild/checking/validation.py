"""The four depths, one after the other."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from dsbuild.checking.column_checks import check_columns
from dsbuild.checking.contents import check_contents, check_held_out, inspect_shards
from dsbuild.checking.folders import check_collection, check_folder, check_receipt_folders
from dsbuild.checking.layouts import check_layouts
from dsbuild.checking.other_tools.auditing import audit
from dsbuild.checking.replay import check_replay
from dsbuild.format.folder import Folder
from dsbuild.locations.findings import DEPTHS, Depth, Finding, Report, in_order
from dsbuild.locations.inventory import take_inventory
from dsbuild.locations.members import Member, Members, members_of
from dsbuild.locations.recognition import is_from_another_tool
from dsbuild.play.playback import require_engine
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.dataset import Splits, selections_of, sources_in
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
    yield from check_collection(members)


def _check_member(
    depth: Depth,
    sample: int | None,
    seed: int,
    pool: TaskPool,
    allow_import: Iterable[str],
    member: Member,
) -> list[Finding]:
    folder = member.folder
    if is_from_another_tool(folder):
        if depth == "replay":
            ENGINES["external"].require("play", f"replaying {folder}")
        return [*audit(folder, depth, pool).findings, *check_columns(member, depth, pool)]

    inventory = take_inventory(folder, pool)
    frozen, receipts = inventory.frozen, inventory.receipts
    if frozen and depth == "replay":
        require_engine(folder, frozen, allow_import)  # before hours of hashing, not after
    findings = inventory.findings + inventory.check_shards(None if depth == "files" else pool)
    findings += check_folder(folder)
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
