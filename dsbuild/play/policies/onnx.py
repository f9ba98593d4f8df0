"""Plays an ONNX network. `docs/policies.md` gives the contract for its input and output."""

import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from dsbuild.format.document import POINTER_START
from dsbuild.play.policies.interface import EpisodeContext, PolicyContext
from dsbuild.spec.environment import Actions, Frames
from dsbuild.system.errors import UsageError

_MAX_HISTORY = 256
_SUM_TOLERANCE = 0.01  # for networks that compute in 16 bits


class _NetworkState(NamedTuple):
    rng: np.random.Generator
    history: deque[Frames]


class OnnxPolicy:
    """An ONNX network, run on full batches and one thread so that every episode rounds alike."""

    def __init__(self, path: Path, context: PolicyContext) -> None:
        self.batch_size, self._info = context.n_envs, context.info
        self._session = _open_session(path)
        try:
            shape = _input_shape(self._session, context)
            self._history = shape[1] if len(shape) == 5 else 1
            self._frames = np.zeros((shape[0], self._history, *shape[-3:]), np.uint8)
            self._feed = {self._session.get_inputs()[0].name: self._frames.reshape(shape)}
            self._output = [self._session.get_outputs()[0].name]
            self._check_output()
        except UsageError as error:
            raise UsageError(f"{path} can't play {context.env}: {error}") from error
        self._gives_probabilities = not self._info.continuous and self._sums_to_one()

    def start(self, episode: EpisodeContext) -> _NetworkState:
        return _NetworkState(episode.rng, deque(maxlen=self._history))

    def act(self, frames: Frames, states: Sequence[_NetworkState]) -> Actions:
        if self._history == 1:
            self._frames[: len(states), 0] = frames
        else:
            for stack, frame, (_, history) in zip(self._frames, frames, states, strict=False):
                history.extend([frame] * (1 if history else self._history))
                for age, past in enumerate(history):
                    stack[age] = past
        outputs = self._run()[: len(states)]
        if self._info.continuous:  # A Gaussian policy's means can exceed the bounds.
            clipped = np.clip(outputs, self._info.action_low, self._info.action_high)
            return np.asarray(clipped, np.float32)
        if self._gives_probabilities:
            outputs = _logits(outputs)
        return _sample(outputs, np.array([state.rng.random() for state in states]))

    def _run(self) -> Any:
        return self._session.run(self._output, self._feed)[0]

    def _sums_to_one(self) -> bool:
        """Whether the output is probabilities, on trial frames that no batch size changes."""
        noise = np.random.Generator(np.random.PCG64(0)).random(self._info.frame_shape) * 256
        for frame in (noise, 0, 255):
            self._frames[0] = frame
            if not _are_probabilities(self._run()[:1]):
                return False
        return True

    def _check_output(self) -> None:
        """Check the output on trial batches, because declared shapes may be vague or wrong."""
        try:
            outputs = self._run()
            self._frames[1:] = np.random.default_rng(0).integers(256, size=self._info.frame_shape)
            among_others = self._run()
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise UsageError(f"it fails on a batch of {self.batch_size}: {error}") from error
        width = self._info.num_actions or len(self._info.action_low)
        found = self._session.get_outputs()[0].type
        if isinstance(outputs, np.ndarray):
            found = f"{outputs.dtype} {list(outputs.shape)}"
        if found not in (f"float{bits} {[self.batch_size, width]}" for bits in (16, 32, 64)):
            meaning = "actions" if self._info.continuous else "logits"
            raise UsageError(
                f"its first output must be float {meaning} [N, {width}], "
                f"but for N = {self.batch_size} it is {found}"
            )
        if not np.array_equal(outputs[0], among_others[0], equal_nan=True):
            raise UsageError(
                "its output for one episode is random, or depends on the rest of the batch. "
                "Export logits in evaluation mode, without sampling or dynamic quantisation."
            )


def read_metadata(path: Path) -> dict[str, str]:
    """The model's `metadata_props`."""
    return dict(_open_session(path).get_modelmeta().custom_metadata_map)


def _open_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Errors are raised, so logging would show them twice.
    try:
        model = path.read_bytes()
    except OSError as error:
        raise UsageError(f"the policy file {path} can't be read: {error.strerror}") from error
    if model.startswith(POINTER_START):
        raise UsageError(f"{path} is a Git LFS pointer; `git lfs pull` fetches the file itself")
    # The policy's hash would not cover weights in a second file, so a copy is loaded on its own.
    with tempfile.TemporaryDirectory(prefix="dsbuild-") as folder:
        (copy := Path(folder, "model.onnx")).write_bytes(model)
        try:
            return onnxruntime.InferenceSession(copy, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise UsageError(
                f"{path} is not a self-contained ONNX model that ONNX Runtime can load: "
                f"{str(error).replace(folder + '/', '')}\n"
                "Convert a PyTorch checkpoint with `dsbuild policy import`. If the weights are in "
                "a second file, export again with `external_data=False`."
            ) from error


def _input_shape(session: Any, context: PolicyContext) -> tuple[int, ...]:
    frame_shape = context.info.frame_shape
    sizes = ", ".join(map(str, frame_shape))
    inputs = session.get_inputs()
    found = " and ".join(f"{each.type} {each.shape}" for each in inputs) or "nothing"
    mismatch = UsageError(
        f"it must take one uint8 input, [N, {sizes}] or [N, K, {sizes}] with a fixed K "
        f"of at most {_MAX_HISTORY}, but it takes {found}"
    )
    if len(inputs) != 1 or inputs[0].type != "tensor(uint8)" or len(inputs[0].shape) not in (4, 5):
        raise mismatch
    batch, *history = inputs[0].shape[:-3]
    sides = zip(inputs[0].shape[-3:], frame_shape, strict=True)
    if any(isinstance(declared, int) and declared != real for declared, real in sides):
        raise mismatch
    if history and history[0] not in range(1, _MAX_HISTORY + 1):
        raise mismatch
    if isinstance(batch, int) and batch != context.n_envs:
        raise UsageError(
            f"its batch size is fixed at {batch}, and n_envs is {context.n_envs}. "
            f"Pass `--n-envs {batch}`, or export it with a dynamic first axis."
        )
    return (context.n_envs, *history, *frame_shape)


def _are_probabilities(outputs: NDArray[Any]) -> bool:
    sums = outputs.astype(np.float64).sum(axis=1)
    return bool(np.all(outputs >= 0) and np.allclose(sums, 1, atol=_SUM_TOLERANCE))


def _logits(probabilities: NDArray[Any]) -> NDArray[np.float64]:
    if not _are_probabilities(probabilities):
        raise ValueError("the network gave probabilities on trial frames, and now it does not")
    with np.errstate(divide="ignore"):
        return np.log(probabilities.astype(np.float64))


def _sample(logits: NDArray[Any], uniform: NDArray[np.float64]) -> Actions:
    top = logits.max(axis=1, keepdims=True).astype(np.float64)
    if not np.isfinite(top).all():
        raise ValueError("the network's logits hold NaN or +inf, or are all -inf")
    cumulative = np.exp(logits - top).cumsum(axis=1)
    actions: Actions = (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(axis=1)
    return actions
