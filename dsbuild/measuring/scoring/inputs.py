"""The arrays that a metric can take: a case's truth, and a prediction for it.

T is the horizon, and F the number of branches. Frames are `(T, H, W, 3)` float32, from 0 to 1.

    true, predicted                     the recorded future, and the prediction for its actions
    if_earlier, if_later, if_random     predictions for the other rows of the case's actions
    true_branches, branches             `(F, T, H, W, 3)`
    pixel_errors                        `(T, H, W)`: squared errors, as the mean over the channels
    changed, unseen, mask               `(T, H, W)`, and `classes` names the numbers in `mask`
    true_rewards, rewards               `(T,)`, but shorter if the episode ends; `smallest_reward`
    true_terminated, terminated         the same
"""

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.measuring.cases.case import (
    EARLIER,
    FIRST_BRANCH,
    LATER,
    RANDOM,
    RECORDED,
    Case,
    Description,
)

Floats: TypeAlias = NDArray[np.floating[Any]]
Inputs: TypeAlias = dict[str, Any]

_CHANNEL_MEAN = np.full(3, 1 / 3, np.float32)
_OTHER_ACTIONS = {"if_earlier": EARLIER, "if_later": LATER, "if_random": RANDOM}
_KEYS_IN_ABSENT = {
    "if_random": "delta_psnr",
    "true_branches": "branch_accuracy",
    "mask": "class_mse",
    "unseen": "unseen_mse",
    "true_rewards": "reward_recall",
    "true_terminated": "ending_recall",
}


def inputs_of(case: Case, prediction: Arrays, description: Description) -> tuple[Inputs, Inputs]:
    """The inputs that can be had for the model, and for copying the context's last frame."""
    model: Inputs = {"smallest_reward": description.smallest_reward or None}
    for key, true in (("rewards", case.rewards), ("terminated", case.terminated)):
        if true is not None and key in prediction:
            model |= {f"true_{key}": true, key: prediction[key][RECORDED, : len(true)]}
    if case.frames is None:
        return model, {}

    frames, rollouts = _as_floats(case.frames), _as_floats(prediction["frames"])
    still = _as_floats(case.context[-1:]).repeat(len(frames), axis=0)
    copying = _compared(still, frames)
    truth = {"true": frames, "changed": copying["pixel_errors"] > 0, "unseen": case.unseen}
    truth |= {"mask": case.mask, "classes": description.classes}
    model |= _compared(rollouts[RECORDED], frames)
    model |= {name: rollouts[row] for name, row in _OTHER_ACTIONS.items() if row < len(rollouts)}
    if branches := list(case.branches):
        model["true_branches"] = _as_floats(np.stack(branches))
        model["branches"] = rollouts[FIRST_BRANCH:]
    return model | truth, copying | truth


def missing_inputs(description: Description, returned: Collection[str]) -> dict[str, str]:
    """The reason for each input that no case had, given the keys that the model `returned`."""
    absent = description.absent
    reasons = {name: absent[key] for name, key in _KEYS_IN_ABSENT.items() if key in absent}
    for key in ("rewards", "terminated"):
        if key not in returned:
            reasons[key] = f"the model returned no `{key}`"
    if not description.smallest_reward:
        reasons["smallest_reward"] = no_event("reward")
    return reasons


def no_event(kind: str) -> str:
    return f"no {kind} follows a whole context in these episodes"


def _compared(predicted: Floats, true: Floats) -> Inputs:
    return {"predicted": predicted, "pixel_errors": np.square(predicted - true) @ _CHANNEL_MEAN}


def _as_floats(frames: NDArray[Any]) -> Floats:
    return frames / np.float32(255) if frames.dtype == np.uint8 else frames
