"""Cases as files, for a model that runs where dsbuild is not installed."""

import itertools
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from dsbuild.format.columns import Arrays
from dsbuild.format.npz import NUMPY_LEVEL, NpzWriter
from dsbuild.measuring.cases.case import Case, Description
from dsbuild.measuring.cases.truth import ChosenCases
from dsbuild.system.errors import DataError, FileError, MissingFileError, UsageError

_DESCRIPTION, _INPUTS, _TRUTH = "cases.json", "inputs", "truth"
_TRUTH_KEYS = ("episode", "step", "frames", "mask", "unseen", "rewards", "terminated")


def write_cases(cases: ChosenCases, folder: Path, advance: Callable[[int], None]) -> None:
    for name in (_INPUTS, _TRUTH):
        (folder / name).mkdir()
    for case in itertools.chain(cases.recorded(), cases.events()):
        name, branches = f"{case.name}.npz", case.branches
        with NpzWriter(folder / _INPUTS, NUMPY_LEVEL) as npz:
            npz.append(_known({"frames": case.context, "actions": case.actions}))
            npz.save(name)
        with NpzWriter(folder / _TRUTH, NUMPY_LEVEL) as npz:
            npz.append(_known({key: getattr(case, key) for key in _TRUTH_KEYS}))
            del case  # Large frames leave room for only one future at a time.
            for frames in branches:
                npz.append({"branches": frames[None]})
                del frames
            npz.save(name)
        advance(1)
    (folder / _DESCRIPTION).write_text(cases.description.model_dump_json(indent=2) + "\n", "utf-8")


def _known(values: dict[str, Any]) -> Arrays:
    return {key: np.asarray(value) for key, value in values.items() if value is not None}


class StoredCases:
    """The cases that `write_cases` left in a folder, read one at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder, path = folder, folder / _DESCRIPTION
        try:
            self.description = Description.model_validate_json(path.read_bytes())
        except pydantic.ValidationError as error:
            raise DataError(f"{path} is damaged, or of a later release: {error}") from None

    def recorded(self) -> Iterator[Case]:
        return map(self._read, self.description.recorded)

    def events(self) -> Iterator[Case]:
        return map(self._read, self.description.events)

    def _read(self, name: str) -> Case:
        inputs = read_arrays(self._folder / _INPUTS / f"{name}.npz")
        truth: dict[str, Any] = read_arrays(self._folder / _TRUTH / f"{name}.npz")
        try:
            truth |= {key: int(truth[key]) for key in ("episode", "step")}
            return Case(name, context=inputs["frames"], actions=inputs.get("actions"), **truth)
        except (KeyError, TypeError):
            raise DataError(
                f"the files of case {name} in {self._folder} have changed; export the cases again"
            ) from None


def stored_cases(folder: Path) -> dict[str, StoredCases]:
    """The cases of each game of a collection, or those of one dataset under the name ""."""
    if (folder / _DESCRIPTION).exists():
        return {"": StoredCases(folder)}
    if games := sorted(path.parent for path in folder.glob(f"*/{_DESCRIPTION}")):
        return {game.name: StoredCases(game) for game in games}
    raise UsageError(
        f"{folder} has no {_DESCRIPTION}. Make cases with `dsbuild export DIR --format cases`."
    )


def read_arrays(path: Path) -> Arrays:
    """The arrays of an .npz file. It runs no pickle."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except FileNotFoundError:
        raise MissingFileError(str(path), "is missing") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(str(path), f"is not an .npz file of plain arrays: {error}") from None
