"""Checking a dataset's derived columns."""

from collections.abc import Iterator

from dsbuild.format.derived import DerivedColumn, Part
from dsbuild.format.layout import COLUMNS
from dsbuild.locations.advice import HARMLESS, MOVE_OUT
from dsbuild.locations.derived_columns import (
    ColumnFolder,
    columns_folder,
    columns_in,
    fits,
    num_missing,
    parts_within,
)
from dsbuild.locations.findings import Depth, Finding
from dsbuild.locations.members import Member
from dsbuild.system.errors import DataError, FileError, counted
from dsbuild.system.task_pool import TaskPool

_DERIVE = "Call `dsbuild.derive` again"


def check_columns(member: Member, depth: Depth, pool: TaskPool) -> Iterator[Finding]:
    for folder in columns_in(columns_folder(member)):
        path = f"{COLUMNS}/{folder.name}"
        try:
            column = folder.published()
        except FileError as error:
            fix = f"{_DERIVE}, with `replace=True`."
            yield Finding("invalid-column", f"{COLUMNS}/{folder.document_name}", error.problem, fix)
            continue
        if column is None:
            yield Finding("incomplete-column", path, "is unfinished", f"{_DERIVE}, on every host.")
            continue
        try:
            is_own = fits(member, column)
        except DataError:
            continue  # The findings on the manifest and the receipts say why.
        if not is_own:
            yield Finding("invalid-column", path, "was derived from another dataset", MOVE_OUT)
            continue
        if missing := num_missing(member, column):
            problem = f"lacks {counted(missing, 'episode')}"
            yield Finding("incomplete-column", path, problem, f"{_DERIVE}, which adds only those.")
        yield from _check_parts(folder, column, parts_within(member, column), depth, pool)
        for name in folder.superseded(column):
            yield Finding("leftover", f"{COLUMNS}/{name}", "is left from `derive`", HARMLESS)


def _check_parts(
    folder: ColumnFolder, column: DerivedColumn, parts: list[Part], depth: Depth, pool: TaskPool
) -> Iterator[Finding]:
    def problem_of(part: Part) -> str:
        file = folder.file(column, part)
        try:
            if (size := file.storage.size(file.name)) != file.size:
                return f"has {counted(size, 'byte')}, not {file.size:,}"
            if depth != "files" and file.storage.sha256(file.name) != part.sha256:
                return "does not have the SHA-256 that column.json gives"
        except FileError as error:
            return error.problem
        is_deep = depth in ("records", "replay")
        return "has rows that fail their checksums" if is_deep and not file.is_sound() else ""

    fix = f"Delete it. {_DERIVE}, which computes only its rows."
    problems = pool.in_threads(f"checking {folder.name}", "files", problem_of, parts)
    for part, problem in zip(parts, problems, strict=True):
        if problem:
            path = f"{COLUMNS}/{folder.file(column, part).name}"
            yield Finding("invalid-column", path, problem, fix)
