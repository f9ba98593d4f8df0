"""The arrays that the metrics take, from a case and a model's outputs for it.

T is the horizon, and F the number of branches. Frames are `(T, H, W, 3)` float32, from 0 to 1.

    true, predicted                     the recorded future, and what stands in for it
    reconstructed                       the tokenizer's, beside the model's `predicted`
    if_earlier, if_later, if_random     predictions for the other rows of the case's actions
    true_branches, branches             `(F, T, H, W, 3)`
    pixel_errors                        `(T, H, W)`: squared errors, as the mean over the channels
    changed, unseen, mask               `(T, H, W)`, and `classes` names the numbers in `mask`
    kept                                for each class, the objects that are kept and all of them
    true_rewards, rewards               `(T,)`, but shorter if the episode ends; `smallest_reward`
    true_terminated, terminated         the same
"""

import numpy as np

from dsbuild.format.columns import Arrays
from dsbuild.measuring.cases.case import FIRST_BRANCH, OTHER_ACTIONS, RECORDED, Case, Description
from dsbuild.measuring.scoring.metrics import COPY, MODEL, RECONSTRUCTION, Floats, Inputs, as_floats
from dsbuild.measuring.scoring.objects import kept_objects

_CHANNEL_MEAN = np.full(3, 1 / 3, np.float32)


def inputs_of(case: Case, outputs: Arrays, description: Description) -> dict[str, Inputs]:
    """The inputs that can be had, by the prefix of the figures that they give."""
    model: Inputs = {"smallest_reward": description.smallest_reward or None}
    for key, true in (("rewards", case.rewards), ("terminated", case.terminated)):
        if true is not None and key in outputs:
            model |= {f"true_{key}": true, key: outputs[key][RECORDED, : len(true)]}
    if case.frames is None:
        return {MODEL: model}

    truth: Inputs = {"true": as_floats(case.frames), "unseen": case.unseen}
    truth |= {"mask": case.mask, "objects": case.objects, "classes": description.classes}
    still = as_floats(case.context[-1:]).repeat(len(case.frames), axis=0)
    inputs = {MODEL: model, COPY: _compared(still, truth)}
    truth["changed"] = inputs[COPY]["pixel_errors"] > 0
    if "reconstruction" in outputs:
        model["reconstructed"] = as_floats(outputs["reconstruction"][0])
        inputs[RECONSTRUCTION] = _compared(model["reconstructed"], truth)
    if "frames" in outputs:
        rollouts = as_floats(outputs["frames"])
        model |= _compared(rollouts[RECORDED], truth)
        model |= {name: rollouts[row] for name, row in OTHER_ACTIONS.items() if row < len(rollouts)}
        if branches := list(case.branches):
            model["true_branches"] = as_floats(np.stack(branches))
            model["branches"] = rollouts[FIRST_BRANCH:]
    return {prefix: own | truth for prefix, own in inputs.items()}


def _compared(predicted: Floats, truth: Inputs) -> Inputs:
    """What several metrics take, so that it is worked out once."""
    errors = np.square(predicted - truth["true"]) @ _CHANNEL_MEAN
    inputs: Inputs = {"predicted": predicted, "pixel_errors": errors}
    if truth["objects"] is not None:
        inputs["kept"] = kept_objects(predicted, truth["true"], truth["objects"], truth["classes"])
    return inputs
