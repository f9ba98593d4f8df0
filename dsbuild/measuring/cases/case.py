"""One case, the description of all a dataset's cases, and the files that they are exported as."""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import pydantic
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from dsbuild.format.columns import Arrays
from dsbuild.format.document import SystemText
from dsbuild.format.layout import COLLECTION, MANIFEST, SPEC
from dsbuild.format.npz import NUMPY_LEVEL, NpzWriter
from dsbuild.spec.environment import Actions, Frames
from dsbuild.system.errors import DataError, FileError, MissingFileError, UsageError
from dsbuild.system.files import URL_SCHEME, local_path

RECORDED, FIRST_BRANCH = 0, 4
OTHER_ACTIONS = {"if_earlier": 1, "if_later": 2, "if_random": 3}
"""The rows of a case's actions: as recorded; each a step earlier, and later; random after the
context; and then those of each branch. A case has as many of these as can be had."""
ONLY_RECORDED = dict.fromkeys(
    ("delta_psnr", "branch_accuracy"), "futures=0 asks for only the recorded future"
)

Objects: TypeAlias = NDArray[np.uint16]
"""`(11, P)`, with a column for each pixel of each object in turn. The rows are the object's frame,
its class, and how many it counts for; the pixel's row and column; its RGB without that object; and
its RGB without any object."""

_Name = Annotated[str, Field(pattern=r"^[0-9]+-[0-9a-f]+$")]
_DESCRIPTION, _INPUTS, _TRUTH = "cases.json", "inputs", "truth"
_WITHOUT_OBJECTS = "an earlier release exported these cases without objects; export them again"
_TRUTH_KEYS = ("episode", "step", "frames", "mask", "unseen", "objects", "rewards", "terminated")


@dataclass(frozen=True)
class Case:
    """A context of C frames, the actions to predict T frames for, and the truth that can be had."""

    name: str
    """Its number, and a digest of its level and actions."""
    episode: int
    step: int
    """The context's last frame."""
    context: Frames
    actions: Actions | None = None
    """`(N, C - 1 + T)`, or None if the dataset has no actions."""
    frames: Frames | None = None
    """The recorded future, or None in a case that was chosen for its reward or its ending."""
    mask: NDArray[np.uint8] | None = None
    unseen: NDArray[np.bool_] | None = None
    objects: Objects | None = None
    branches: Iterable[Frames] = ()
    """The T frames of each branch. They may be drawn on the way, so go through them only once."""
    rewards: NDArray[np.float32] | None = None
    """Those of the recorded future. Like `terminated`, they stop short if the episode does."""
    terminated: NDArray[np.bool_] | None = None

    @property
    def rollouts(self) -> int:
        """N, the number of futures that a model has to predict."""
        return 1 if self.actions is None else len(self.actions)

    @property
    def clip(self) -> Frames:
        """The context, and then the recorded future."""
        return self.context if self.frames is None else np.concatenate([self.context, self.frames])


def action_rows(recorded: NDArray[Any], futures: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """The recorded actions, the same shifted both ways, and then the context's with each future."""
    positions = np.arange(len(recorded))
    rows = [recorded.take(positions + shift, 0, mode="clip") for shift in (0, 1, -1)]
    return np.stack([*rows, *(np.concatenate([recorded[: -len(each)], each]) for each in futures)])


class Description(BaseModel):
    """What a score needs to know of a dataset's cases, besides their arrays."""

    version: Literal[1, 2] = 2
    """Version 1 has no objects, and always has futures."""
    env: str
    split: str
    context: int = Field(ge=1)
    horizon: int = Field(ge=1)
    futures: int = Field(ge=0)
    seed: int
    drawing: str
    """How the frames were drawn, in words."""
    classes: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    smallest_reward: float = 0
    absent: dict[str, SystemText] = {}
    """The reason for each figure that these cases can't give."""
    warnings: list[str] = []
    recorded: list[_Name] = []
    """The names of the cases with a recorded future."""
    events: list[_Name] = []
    """The names of the cases that were chosen for a reward or an ending."""

    @property
    def sha256(self) -> str:
        return hash_of([*self.recorded, *self.events])

    def write(self, folder: Path) -> None:
        (folder / _DESCRIPTION).write_text(self.model_dump_json(indent=2) + "\n", "utf-8")


def hash_of(words: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()


def write_cases(
    cases: Iterable[Case], folder: Path, on_case: Callable[[], None] = lambda: None
) -> None:
    """Write each case's inputs, for a model that runs without dsbuild, and its truth."""
    for name in (_INPUTS, _TRUTH):
        (folder / name).mkdir(exist_ok=True)
    for case in cases:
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
        on_case()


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
        if self.description.version == 1:
            absent = self.description.absent
            absent.setdefault("object_recall", absent.get("class_mse", _WITHOUT_OBJECTS))

    def narrow(self, **asked: object) -> None:
        """Follow `futures=0`. Any other setting that is given must be the export's own."""
        description = self.description
        if asked.get("futures") == 0:
            description.futures = 0
            description.absent |= ONLY_RECORDED
        exported = dict(description) | {"count": len(description.recorded)}
        for name, value in asked.items():
            if value not in (None, exported[name]):
                raise UsageError(
                    f"the cases in {self._folder} have {name}={exported[name]!r}; leave out "
                    f"{name}={value!r}, or export them again"
                )

    def recorded(self) -> Iterator[Case]:
        return map(self._read, self.description.recorded)

    def clips(self) -> Iterator[Frames]:
        return (case.clip for case in self.recorded())

    def events(self) -> Iterator[Case]:
        return map(self._read, self.description.events)

    def _read(self, name: str) -> Case:
        inputs = read_arrays(self._folder / _INPUTS / f"{name}.npz")
        unwanted = [] if self.description.futures else ["branches"]
        truth: dict[str, Any] = read_arrays(self._folder / _TRUTH / f"{name}.npz", unwanted)
        if unwanted and "actions" in inputs:
            inputs["actions"] = inputs["actions"][: RECORDED + 1]
        try:
            truth |= {key: int(truth[key]) for key in ("episode", "step")}
            return Case(name, context=inputs["frames"], actions=inputs.get("actions"), **truth)
        except (KeyError, TypeError):
            raise DataError(
                f"the files of case {name} in {self._folder} have changed; export the cases again"
            ) from None


def is_exported(path: str | os.PathLike[str]) -> bool:
    """Whether this is a folder of cases, and not a dataset."""
    if URL_SCHEME.match(os.fspath(path)):
        return False
    folder = local_path(path)
    has_cases = (folder / _DESCRIPTION).exists() or any(folder.glob(f"*/{_DESCRIPTION}"))
    return has_cases and not any((folder / name).exists() for name in (SPEC, MANIFEST, COLLECTION))


def stored_cases(folder: Path) -> dict[str, StoredCases]:
    """The cases of each game of a collection, or those of one dataset under the name ""."""
    if (folder / _DESCRIPTION).exists():
        return {"": StoredCases(folder)}
    if games := sorted(path.parent for path in folder.glob(f"*/{_DESCRIPTION}")):
        return {game.name: StoredCases(game) for game in games}
    raise UsageError(
        f"{folder} has no {_DESCRIPTION}. Make cases with `dsbuild export DIR --format cases`."
    )


def read_arrays(path: Path, without: Container[str] = ()) -> Arrays:
    """The arrays of an .npz file. It runs no pickle."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return {key: arrays[key] for key in arrays if key not in without}
    except FileNotFoundError:
        raise MissingFileError(str(path), "is missing") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(str(path), f"is not an .npz file of plain arrays: {error}") from None
