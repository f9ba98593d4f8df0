"""Converts other projects' checkpoints, from a file or from Weights & Biases, to ONNX policies."""

import io
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.document import POINTER_START
from dsbuild.system.errors import RunError, UsageError, import_extra
from dsbuild.system.files import publish_bytes

_MODEL_FILE = "model.pth"  # in the folders that rl-algo-impls saves, and in its archives of them
_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "agent")
_KEY_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")  # added by DDP and torch.compile
_OTHER_NETWORKS = (
    "Export any other network to ONNX yourself, or play it through code of your own, as for a "
    "Stable-Baselines3 agent. docs/policies.md shows both."
)


def import_checkpoint(checkpoint: Path, output: Path, metadata: Mapping[str, str]) -> str:
    """Write the checkpoint's network to `output`. Returns a description of that network."""
    content = _read(checkpoint)  # Nobody should install PyTorch to hear that it is no use.
    for module in ("torch", "onnx"):
        import_extra(module, extra="convert", purpose="Importing a checkpoint")
    from dsbuild.play.policies.impala import recognise, to_onnx

    weights = _load_weights(checkpoint, content)
    try:
        network = recognise(weights)
    except UsageError as error:
        raise UsageError(
            f"{checkpoint} is not an IMPALA-CNN of rl-algo-impls or CleanRL for 64x64 RGB frames: "
            f"{error}.\n{_OTHER_NETWORKS}"
        ) from error
    model = to_onnx(network, metadata)
    # A dataset can be resumed only with the very file that it was started with.
    if not publish_bytes(model, output) and output.read_bytes() != model:
        raise UsageError(f"{output} exists and holds something else; remove it, or choose another")
    return str(network)


def import_wandb_run(run_path: str, output: Path, *, best: bool) -> str:
    metadata = {"wandb_run_path": run_path, "best": "true" if best else "false"}
    with tempfile.TemporaryDirectory(prefix="dsbuild-") as folder:
        return import_checkpoint(download(run_path, Path(folder), best=best), output, metadata)


def _read(checkpoint: Path) -> bytes:
    """What `torch.save` wrote: the file itself, or the model file in that folder or archive."""
    file = checkpoint / _MODEL_FILE if checkpoint.is_dir() else checkpoint
    if not checkpoint.exists():
        raise UsageError(f"the checkpoint {checkpoint} does not exist")
    try:
        content = _read_file(file) if file.is_file() else None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UsageError(
            f"{file} is a zip archive that can't be read ({error}). "
            "Copy it again, or unpack it with the program that made it."
        ) from error
    if content is None:
        raise UsageError(
            f"{checkpoint} holds no {_MODEL_FILE}. If it holds an IMPALA-CNN of rl-algo-impls or "
            f"CleanRL under another name, give that file itself.\n{_OTHER_NETWORKS}"
        )
    if content.startswith(POINTER_START):
        raise UsageError(
            f"{checkpoint} holds a Git LFS pointer in place of the weights. "
            "Fetch them with `git lfs install && git lfs pull` in a clone of its repository."
        )
    return content


def _read_file(file: Path) -> bytes | None:
    if not zipfile.is_zipfile(file):
        return file.read_bytes()
    with zipfile.ZipFile(file) as archive:
        files = [member for member in archive.namelist() if not member.endswith("/")]
        names = [PurePosixPath(member).name for member in files]
        if _MODEL_FILE in names:
            return archive.read(files[names.index(_MODEL_FILE)])
    return file.read_bytes() if "data.pkl" in names else None  # PyTorch's format is a zip too.


def _load_weights(path: Path, content: bytes) -> dict[str, NDArray[np.float32]]:
    """The float32 tensors of a saved state dict. No code that the checkpoint holds is run."""
    import torch

    try:
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # What a damaged pickle raises depends on where the damage is.
        raise UsageError(
            f"{path} is damaged, is not a PyTorch checkpoint, or holds more than weights "
            f"({type(error).__name__}). Save it with `torch.save(network.state_dict(), path)`."
        ) from error
    if not isinstance(saved, Mapping):
        raise UsageError(f"{path} holds a {type(saved).__name__}, not a state dict")
    state = next(
        (saved[key] for key in _STATE_DICT_KEYS if isinstance(saved.get(key), Mapping)), saved
    )
    return {
        _KEY_PREFIXES.sub("", str(key)): value.detach().float().numpy()
        for key, value in state.items()
        if isinstance(value, torch.Tensor)
    }


def download(run_path: str, folder: Path, *, best: bool) -> Path:
    if not re.fullmatch(r"[^/\s:]+/[^/:]+/[^/\s:]+", run_path):
        raise UsageError(f"a run path is ENTITY/PROJECT/RUN, not {run_path!r}")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # or it reports to a third party
    wandb = import_extra("wandb", extra="wandb", purpose="--wandb-run-path")
    try:
        run = wandb.Api().run(run_path)
        _check_activation(run, run_path)
        archive = _find_archive(run, run_path, best=best)
        archive.download(root=str(folder)).close()
    except UsageError:
        raise
    except Exception as error:  # The client's errors, such as `WandbApiFailedError`, share no base.
        raise RunError(
            f"the run {run_path} could not be fetched from Weights & Biases: {error}\n"
            "Check the path, the network, and that `wandb login` has been run."
        ) from error
    return folder / str(archive.name)


def _check_activation(run: Any, run_path: str) -> None:
    """Raise unless the run's config says ReLU. The weights alone don't show the activation."""
    activation = (run.config.get("policy_hyperparams") or {}).get("activation_fn", "tanh")
    if activation != "relu":
        raise UsageError(
            f"{run_path} is not an rl-algo-impls run with activation_fn = relu: import needs one"
        )


def _find_archive(run: Any, run_path: str, *, best: bool) -> Any:
    """The run's archive of its last model, NAME.zip, or of its best, NAME-best.zip."""
    archives = [file for file in run.files() if re.fullmatch(r"[^/]+\.zip", file.name)]
    wanted = [file for file in archives if file.name.endswith("-best.zip") == best]
    if len(wanted) != 1:
        names = ", ".join(file.name for file in archives) or "none"
        raise UsageError(
            f"the run {run_path} has {len(wanted)} archives of its {'best' if best else 'last'} "
            f"model, not one; its archives: {names}.\n"
            f"Try {'without' if best else 'with'} --best, or download one and import the file."
        )
    return wanted[0]
