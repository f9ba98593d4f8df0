"""Files that are no part of a dataset, and links that lead out of it."""

from collections.abc import Collection, Iterator

from dsbuild.format.folder import Folder
from dsbuild.format.layout import (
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
from dsbuild.locations.advice import HARMLESS, MOVE_OUT
from dsbuild.locations.findings import Finding
from dsbuild.locations.inventory import Inventory
from dsbuild.spec.episode import SPLITS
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
