"""Whether collection.json describes the games beside it."""

from collections.abc import Iterator

from dsbuild.checking.stray_files import check_leftovers
from dsbuild.format.layout import COLLECTION
from dsbuild.format.manifest import Hashes
from dsbuild.locations.advice import cancel_advice, run
from dsbuild.locations.findings import Finding
from dsbuild.locations.members import EntryMismatchError, Members
from dsbuild.system.errors import DataError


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
