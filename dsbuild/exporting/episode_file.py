"""The CSV of episodes, which `info --episodes` prints and `export --episodes` reads."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from dsbuild.format.columns import Arrays
from dsbuild.reading.dataset import sources_in
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import Split
from dsbuild.spec.games import MODES
from dsbuild.system.errors import UsageError
from dsbuild.system.files import local_path

_SEPARATORS = ",;\t"  # Where the comma is the decimal mark, spreadsheets write semicolons.
_IDENTIFYING = ("split", "episode_index", "dataset", "level_seed", "length", "policy")
_NOT_TEXT = re.compile(
    r"""
    ^(?=[\s'=+@-])                           # a formula, or a mark that a spreadsheet would eat
    | ^(?=[$(.]*\d[\d\s.,:/%)e+-]*$)         # a number, a date or a time
    | ^(?=(?:true|false)$)
    | (?<=[;\r\n])(?=[ "]*[=+@-])            # a formula, where semicolons separate the cells
    """,
    re.VERBOSE | re.IGNORECASE,
)
"""The places where a spreadsheet needs an apostrophe to take what follows for text."""


def write_tables(tables: Mapping[str, Arrays], file: TextIO) -> None:
    """Write the splits' tables of episodes as one CSV, in which text stays text."""
    plain = csv.writer(file, lineterminator="\n")
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    plain.writerow(["split", *next(iter(tables.values()))])
    for split, columns in tables.items():
        for row in zip(*(values.tolist() for values in columns.values()), strict=True):
            cells = [_NOT_TEXT.sub("'", cell) if isinstance(cell, str) else cell for cell in row]
            # A spreadsheet may end a cell at these, which `csv` leaves without quotes.
            may_break = any(isinstance(cell, str) and re.search("[;\t\r]", cell) for cell in row)
            (quoting if may_break else plain).writerow([split, *cells])


def named_in(file: str | os.PathLike[str], splits: Mapping[Split, Mixture]) -> dict[Split, Mixture]:
    """The selections with only the episodes that the file names. Each row must name exactly one."""
    path, sources = local_path(file), sources_in(splits)
    is_named = {source: np.zeros(len(source.index.lengths), np.bool_) for source in sources}
    for line, row in _rows(path):
        try:
            source, index = _find(row, list(is_named))
        except UsageError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
        is_named[source][index] = True
    if not any(map(np.any, is_named.values())):
        raise UsageError(f"{path} names no episode")
    return {
        name: selection.where(selection.pick([is_named[source] for source in selection.sources]))
        for name, selection in splits.items()
    }


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header that are not empty, with their line numbers."""
    try:
        lines = io.StringIO(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    titles = ((n, line) for n, line in enumerate(lines, 1) if "episode_index" in line.lower())
    first, header = next(titles, (0, ""))
    separator = max(_SEPARATORS, key=header.count)
    names = [name.strip().lower() for name in next(csv.reader([header], delimiter=separator))]
    if "episode_index" not in names:
        raise UsageError(f"{path} has no column episode_index; see `dsbuild info --episodes`")
    reader = csv.reader(lines, delimiter=separator)
    try:
        for cells in reader:
            row = {name: cell.strip() for name, cell in zip(names, cells, strict=False)}
            if any(row.values()):
                yield first + reader.line_num, row
    except csv.Error as error:
        raise UsageError(f"{path}, line {first + reader.line_num}: {error}") from None


def _find(row: Mapping[str, str], sources: Sequence[Source]) -> tuple[Source, int]:
    """The episode that a row names. Its other cells can find a dataset that has moved since."""
    index, split = _number(row, "episode_index"), row.get("split", "")
    name, policy = (_unmarked(row.get(key, "")) for key in ("dataset", "policy"))
    level, length = (
        _number(row, key) if row.get(key) else None for key in ("level_seed", "length")
    )
    named = [source for source in sources if not name or _is_named(source, name)]
    if not named and level is not None:
        game = Path(name).name  # Games that were built with one seed have the same level seeds.
        named = [source for source in sources if game not in MODES or game == source.spec.env]
    found = [
        source
        for source in named
        if split.lower() in ("", source.split)
        and index < len(source.labels)
        and level in (None, source.labels["level_seed"][index])
        and length in (None, source.index.episodes["length"][index])
        and policy in ("", _unmarked(source.policies[source.index.episodes["policy"][index]]))
    ]
    if not found:
        cells = ", ".join(f"{key} {row[key]!r:.80}" for key in _IDENTIFYING if row.get(key))
        raise UsageError(f"no episode to export has {cells}")
    if len(found) > 1:
        raise UsageError(
            f"episode {index} may be that of {found[0]} or of {found[1]}; keep the columns split, "
            f"dataset and level_seed"
        )
    return found[0], index


def _is_named(source: Source, name: str) -> bool:
    folder = _unmarked(str(source.folder))
    return name == source.member.name or f"{folder}/".endswith(f"/{name.strip('/')}/")


def _unmarked(text: str) -> str:
    """What every spreadsheet keeps of a text. Some drop its apostrophe, or change line breaks."""
    return " ".join(text.replace("'", "").split())


def _number(row: Mapping[str, str], column: str) -> int:
    """A whole number. pandas writes 3 as 3.0 in a column that once had a gap."""
    text = row.get(column, "")
    if not (digits := re.fullmatch(r"([0-9]{1,18})(?:[.,]00?)?", text)):
        raise UsageError(f"{column} should be a whole number in plain digits, not {text!r:.50}")
    return int(digits[1])
