"""What a folder holds beside its data: stray files, links that lead out, and collection.json."""

from collections.abc import Collection, Iterator

from dsbuild.format.folder import Folder
from dsbuild.format.layout import (
    COLLECTION,
    COLUMNS,
    EXTENSIONS,
    HUB_FILES,
    INDEX,
    LOGS,
    MANIFEST,
    RECEIPTS,
    SHARD_SUFFIX,
    SPEC,
    original_name,
)
from dsbuild.format.manifest import Hashes
from dsbuild.locations.advice import HARMLESS, MOVE_OUT, cancel_advice, run
from dsbuild.locations.findings import Finding
from dsbuild.locations.inventory import Inventory
from dsbuild.locations.members import EntryMismatchError, Members
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import DataError
from dsbuild.system.storage import SCRATCH

_NAMES_IN_A_DATASET = (SPEC, MANIFEST, RECEIPTS, INDEX, COLUMNS, EXTENSIONS, *SPLITS)


def check_folder(folder: Folder) -> Iterator[Finding]:
    """The strays in a dataset."""
    storage = folder.storage
    known = {*_NAMES_IN_A_DATASET, *folder.metadata_names()}
    yield from check_leftovers(folder, known, "dataset")
    for name in storage.names_in(SCRATCH):
        yield Finding("leftover", f"{SCRATCH}/{name}", "is left from a build or a repair", HARMLESS)
    for split in SPLITS:
        for name in storage.names_in(split):
            if not name.endswith(SHARD_SUFFIX):
                problem = "is not a shard, and crashes a trainer that loads all of its folder"
                yield Finding("stray-file", f"{split}/{name}", problem, MOVE_OUT)
            elif name.startswith("."):  # as macOS and rsync leave them
                problem = "is hidden, but a trainer that lists its folder would try to load it"
                yield Finding("hidden-shard", f"{split}/{name}", problem, MOVE_OUT)
    if outside := list(filter(storage.links_outside, (*SPLITS, *folder.shard_names()))):
        problem = f"is a link that leads out of the dataset's folder ({len(outside):,} in all)"
        yield Finding("linked-outside", outside[0], problem, "Copy the dataset with `cp -rL`.")


def check_receipt_folders(inventory: Inventory) -> Iterator[Finding]:
    known = {receipt.name for receipt in inventory.receipts} | {f.path for f in inventory.findings}
    for name in set(inventory.folder.receipt_names()) - known:
        yield Finding("leftover", name, "is not one of this dataset's receipts", HARMLESS)


def check_leftovers(folder: Folder, known: Collection[str], what: str) -> Iterator[Finding]:
    """The names at the top of a folder that are neither `known` nor allowed everywhere."""
    allowed = {*known, LOGS, SCRATCH, *HUB_FILES}
    for name in folder.storage.names_in():
        if original_name(name) not in allowed:
            yield Finding("leftover", name, f"is no part of the {what}", HARMLESS)


def check_collection(members: Members) -> Iterator[Finding]:
    """The findings that belong to no member. A dataset that stands alone has none."""
    if not members.is_collection:
        return
    folder = members.folder
    yield from check_leftovers(folder, {*members.by_name, COLLECTION}, "collection")
    merge = f"Once every game is complete: {run('merge', folder)}"
    if error := members.entries_error:
        yield Finding("invalid-manifest", COLLECTION, error.problem, run("repair", folder))
    elif not members.entries:
        yield Finding("missing-manifest", COLLECTION, "is missing", merge)
    for member in members if members.entries else ():
        problem, fix = f"lacks the present hashes of {member.name}", merge
        try:
            if member.is_ahead_of_entry:
                problem += ", so an extension is under way"
                fix += f" {cancel_advice(folder)}"
            elif Hashes.of(member.manifest) == member.entry:
                continue
        except EntryMismatchError as mismatch:
            problem, _, fix = str(mismatch).partition(".\n")
        except DataError:
            continue  # The game's own findings say so.
        yield Finding("manifest-mismatch", COLLECTION, problem, fix)
