"""Finding the saved weights in a file, a folder or a zip archive, and naming what else is there."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dsbuild.format.document import POINTER_START
from dsbuild.system.errors import UsageError, printable

_MODEL_FILE = "model.pth"  # in the folders that rl-algo-impls saves, and in its archives of them
_PYTORCH_MEMBER = "data.pkl"  # PyTorch's own format is a zip archive too.
_BASELINES_FILES = {"data", "policy.pth"}
_NAMES_SHOWN = 5


class SavedWeights(NamedTuple):
    path: Path
    """The file, or the archive that holds it."""
    content: bytes


def find_weights(checkpoint: Path) -> SavedWeights:
    if checkpoint.is_dir():
        if not (checkpoint / _MODEL_FILE).exists():
            raise _no_model_file(checkpoint, sorted(path.name for path in checkpoint.iterdir()))
        checkpoint /= _MODEL_FILE
    if not checkpoint.is_file():
        raise UsageError(f"the checkpoint {checkpoint} does not exist")
    if zipfile.is_zipfile(checkpoint):
        try:
            return SavedWeights(checkpoint, _from_archive(checkpoint))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UsageError(
                f"{checkpoint} is a zip archive that can't be read ({error}). "
                "Copy it again, or unpack it with the program that made it."
            ) from error
    if (content := checkpoint.read_bytes()).startswith(POINTER_START):
        raise UsageError(
            f"{checkpoint} is a Git LFS pointer, not the checkpoint itself. "
            "Fetch that with `git lfs install && git lfs pull` in its repository."
        )
    return SavedWeights(checkpoint, content)


def stable_baselines_error(path: Path) -> UsageError:
    return UsageError(
        f"{path} holds a Stable-Baselines3 agent, and only the IMPALA-CNNs of rl-algo-impls and "
        "CleanRL can be imported.\nIt can play as it is: write a class that loads the agent and "
        "calls its `predict`, and pass that as `--policy agent.py:Agent`. docs/policies.md has one."
    )


def _from_archive(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/")]
        names = [PurePosixPath(member).name for member in members]
        if _MODEL_FILE in names:
            member = members[names.index(_MODEL_FILE)]
            if (content := archive.read(member)).startswith(POINTER_START):
                raise UsageError(
                    f"{printable(member)} in {path} is a Git LFS pointer, not the checkpoint "
                    "itself. Clone the repository that the archive was made of, run "
                    "`git lfs install && git lfs pull` there, and import that file."
                )
            return content
    if _PYTORCH_MEMBER not in names:
        raise _no_model_file(path, members)
    return path.read_bytes()


def _no_model_file(path: Path, members: Sequence[str]) -> UsageError:
    if {PurePosixPath(member).name for member in members} >= _BASELINES_FILES:
        return stable_baselines_error(path)
    likely = [member for member in members if member.endswith((".pt", ".pth", ".ckpt", ".zip"))]
    shown = likely or members
    names = printable(", ".join(shown[:_NAMES_SHOWN])) + ", ..." * (len(shown) > _NAMES_SHOWN)
    advice = "Name" if path.is_dir() else "Unpack it, and name"
    return UsageError(
        f"{path} holds no {_MODEL_FILE}; it holds {names or 'nothing'}. "
        f"{advice} the checkpoint's own file."
    )
