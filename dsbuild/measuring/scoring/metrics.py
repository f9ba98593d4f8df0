"""The metrics. Each is a pure function of one case's arrays, and is declared only once.

The attributes of `Scores`, the table and the report all follow from `METRICS`. A metric's
parameters name the inputs that it takes, and a case that lacks one of them is left out. Those of
this file are described in `inputs.py`.
"""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsbuild.format.document import Stored
from dsbuild.spec.environment import Frames

Floats: TypeAlias = NDArray[np.floating[Any]]
Inputs: TypeAlias = dict[str, Any]

MODEL, COPY, RECONSTRUCTION = "", "copy_", "reconstruction/"
"""The prefixes of the figures of the prediction, of copying the last frame, and of a tokenizer."""
PSNR_CAP = 60
"""In dB. Rounding a frame to bytes leaves 58.9, so nothing above this says more about a model."""
_SSIM_RADIUS, _SSIM_SIGMA, _SSIM_C1, _SSIM_C2 = 5, 1.5, 0.01**2, 0.03**2

NO_EVENT = "no {} follows a whole context in these episodes"

CLOSENESS = "How close is it to the recorded future?"
OBJECTS = "Are the objects still there?"
REALISM = "Does it look real?"
CONTROL = "Does it obey its actions?"
LATENTS = "Do its latent actions mean the real ones?"
PLANNING = "Can one plan with it?"
MISTAKES = "What does it get wrong?"
SURPRISES = "What could it not have known?"
RULES = "Does it know the rules?"
QUESTIONS = (CLOSENESS, OBJECTS, REALISM, CONTROL, LATENTS, PLANNING, MISTAKES, SURPRISES, RULES)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def as_floats(frames: NDArray[Any]) -> Floats:
    return frames / np.float32(255) if frames.dtype == np.uint8 else frames


def as_bytes(frames: Floats) -> Frames:
    rounded = cv2.convertScaleAbs(frames.reshape(len(frames), -1), alpha=255)
    return np.asarray(rounded, np.uint8).reshape(frames.shape)


class Ratio(NamedTuple):
    """What one case adds to the two sums of a figure."""

    numerator: float
    denominator: float


class Measure(Stored):
    """How a metric's figures are shown. Saved scores hold this much of it."""

    name: str
    question: str
    """The heading that it stands under. Without one, it only serves a warning."""
    label: str
    per: Literal["case", "step", "region", "class"] = "case"
    """What the function returns: a `Ratio`; a value for each step; a `Ratio` of errors to a
    region's pixels; or one of those for each class, by name."""
    with_copying: bool = False
    """Whether copying the context's last frame is measured too, and a reconstruction."""
    by_area: bool = True
    """Whether a region's or a class's denominator is its pixels, whose share is a figure too."""
    lower_is_better: bool | None = False
    decimals: int = Field(default=3, ge=0, le=17)
    charted_from_zero: bool = True


class Metric(Measure):
    function: Callable[..., Any]
    takes: Sequence[str]
    if_absent: str = ""
    """The reason for having no figure although no input is missing."""

    def values(self, inputs: Inputs) -> Iterator[tuple[str, Ratio]]:
        """One case's value for each of the metric's figures."""
        arguments = [inputs.get(name) for name in self.takes]
        if any(argument is None for argument in arguments):
            return
        value = self.function(*arguments)
        if self.per == "step":
            for step, one in [*enumerate(value.tolist(), 1), ("mean", value.mean())]:
                yield f"{self.name}/{step}", Ratio(one, 1)
        elif self.per == "class":
            yield from ((f"{self.name}/{name}", ratio) for name, ratio in value.items())
        else:
            yield self.name, value


METRICS: dict[str, Metric] = {}


def values_of(
    inputs: Inputs, prefix: str = MODEL, metrics: Iterable[Metric] = METRICS.values()
) -> Iterator[tuple[str, Ratio]]:
    """One case's value for every figure that these inputs give."""
    for each in metrics:
        for name, ratio in each.values(inputs) if each.with_copying or prefix == MODEL else ():
            yield prefix + name, ratio
            # Copying is measured even without a model, so the areas come with it.
            if each.per in ("region", "class") and each.by_area and prefix != MODEL:
                area = Ratio(ratio.denominator, inputs["pixel_errors"].size)
                yield prefix.removeprefix(COPY) + area_name(name), area


def metric_name(figure: str) -> str:
    """`psnr`, for a figure like `copy_psnr/4`."""
    return figure.removeprefix(RECONSTRUCTION).removeprefix(COPY).partition("/")[0]


def area_name(figure: str) -> str:
    """The name of the figure for the fraction of all pixels that a region or a class covers."""
    name, slash, detail = figure.partition("/")
    return f"{name.rpartition('_')[0]}_share{slash}{detail}"


def metric(question: str = "", label: str = "", **fields: Any) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        name, takes = function.__name__, list(inspect.signature(function).parameters)
        METRICS[name] = Metric(
            name=name, function=function, takes=takes, question=question, label=label, **fields
        )
        return function

    return declare


_ERROR = {"with_copying": True, "decimals": 5, "lower_is_better": True}


@metric(CLOSENESS, "squared error", per="step", **_ERROR)
def mse(predicted: Floats, true: Floats) -> Floats:
    sums = [cv2.norm(*pair, cv2.NORM_L2SQR) for pair in zip(predicted, true, strict=True)]
    # OpenCV's last bits can depend on where an array lies in memory, and rounding removes them.
    return np.asarray(np.array(sums, np.float32).astype(np.float64) / true[0].size)


@metric(CLOSENESS, "PSNR", per="step", with_copying=True, decimals=2, charted_from_zero=False)
def psnr(predicted: Floats, true: Floats) -> Floats:
    return np.asarray(-10 * np.log10(np.maximum(mse(predicted, true), 10 ** (-PSNR_CAP / 10))))


@metric(CLOSENESS, "SSIM", per="step", with_copying=True, charted_from_zero=False)
def ssim(predicted: Floats, true: Floats) -> Floats:
    """SSIM as Wang et al. (2004) define it, over all windows that lie within the frame."""
    _, height, width, _ = true.shape
    radius = min(_SSIM_RADIUS, (min(height, width) - 1) // 2)
    kernel = cv2.getGaussianKernel(2 * radius + 1, _SSIM_SIGMA, cv2.CV_32F)

    def local_mean(frame: Floats) -> Any:
        return cv2.sepFilter2D(frame, -1, kernel, kernel)[radius : height - radius]

    def similarity(one: Floats, other: Floats) -> float:
        x, y = local_mean(one), local_mean(other)
        product, squares = 2 * x * y, x * x + y * y
        covariance = 2 * local_mean(one * other) - product
        variances = local_mean(one * one + other * other) - squares
        values = (product + _SSIM_C1) * (covariance + _SSIM_C2)
        values /= (squares + _SSIM_C1) * (variances + _SSIM_C2)
        return sum(cv2.mean(values[:, radius : width - radius])) / 3

    return np.array(list(map(similarity, predicted, true)))


@metric(CONTROL, "delta PSNR", per="step", decimals=2)
def delta_psnr(predicted: Floats, if_random: Floats, true: Floats) -> Floats:
    return psnr(predicted, true) - psnr(if_random, true)


@metric(
    CONTROL,
    "branch accuracy",
    if_absent="no context had {futures} futures that last and differ; lower futures, or change "
    "horizon",
)
def branch_accuracy(branches: Floats, true_branches: Floats) -> Ratio:
    # Futures that differ on plain frames may look alike in another drawing. No model could tell.
    if any(np.array_equal(*pair) for pair in itertools.combinations(true_branches, 2)):
        return Ratio(0, 0)
    return Ratio(nearest_futures(branches, true_branches).trace(), len(branches))


@metric()
def gain_if_earlier(predicted: Floats, if_earlier: Floats, true: Floats) -> Ratio:
    """The fraction of the squared error that goes away when the actions are shifted."""
    errors = mse(predicted, true)
    return Ratio((errors - mse(if_earlier, true)).mean(), errors.mean())


@metric()
def gain_if_later(predicted: Floats, if_later: Floats, true: Floats) -> Ratio:
    return gain_if_earlier(predicted, if_later, true)


@metric(MISTAKES, "what changed", per="region", if_absent="no pixel changed", **_ERROR)
def changed_mse(pixel_errors: Floats, changed: NDArray[np.bool_]) -> Ratio:
    return _pooled(pixel_errors, changed)


@metric(MISTAKES, "each class", per="class", **_ERROR)
def class_mse(pixel_errors: Floats, mask: NDArray[Any], classes: Sequence[str]) -> dict[str, Ratio]:
    return {name: _pooled(pixel_errors, mask == number) for number, name in enumerate(classes)}


@metric(SURPRISES, "what was shown", per="region", if_absent="nothing stayed in view", **_ERROR)
def seen_mse(pixel_errors: Floats, unseen: NDArray[np.bool_]) -> Ratio:
    return _pooled(pixel_errors, ~unseen)


@metric(
    SURPRISES, "what came into view", per="region", if_absent="nothing came into view", **_ERROR
)
def unseen_mse(pixel_errors: Floats, unseen: NDArray[np.bool_]) -> Ratio:
    return _pooled(pixel_errors, unseen)


@metric(RULES, "reward precision", if_absent="the model predicted no reward")
def reward_precision(rewards: Floats, true_rewards: Floats, smallest_reward: float) -> Ratio:
    """A prediction counts above half of the smallest reward, and is right within half the true."""
    claimed = np.abs(rewards) > smallest_reward / 2
    right = claimed & (np.abs(rewards - true_rewards) < np.abs(true_rewards) / 2)
    return Ratio(right.sum(), claimed.sum())


@metric(RULES, "reward recall", if_absent=NO_EVENT.format("reward"))
def reward_recall(rewards: Floats, true_rewards: Floats, smallest_reward: float) -> Ratio:
    right, _ = reward_precision(rewards, true_rewards, smallest_reward)
    return Ratio(right, int(np.count_nonzero(true_rewards)))


@metric(RULES, "ending precision", if_absent="the model predicted no ending")
def ending_precision(terminated: Floats, true_terminated: NDArray[np.bool_]) -> Ratio:
    """A predicted future ends at its first probability above a half."""
    claimed = np.flatnonzero(terminated > 0.5)[:1]
    return Ratio(true_terminated[claimed].sum(), len(claimed))


@metric(RULES, "ending recall", if_absent=NO_EVENT.format("ending"))
def ending_recall(terminated: Floats, true_terminated: NDArray[np.bool_]) -> Ratio:
    right, _ = ending_precision(terminated, true_terminated)
    return Ratio(right, true_terminated.sum())


def nearest_futures(predicted: Floats, true: Floats) -> Floats:
    """`(F, F)`: 1 in row i for the true future that prediction i is nearest to. Ties divide it."""
    distances = np.array([[mse(one, other).sum() for other in true] for one in predicted])
    nearest = distances == distances.min(axis=1, keepdims=True)
    return np.asarray(nearest / nearest.sum(axis=1, keepdims=True))


def _pooled(errors: Floats, region: NDArray[np.bool_]) -> Ratio:
    """A region's errors over its pixels. A class has many in one frame, and none in another."""
    pixels = int(np.count_nonzero(region))
    return Ratio(float((errors * region).sum()) if pixels else 0, pixels)
