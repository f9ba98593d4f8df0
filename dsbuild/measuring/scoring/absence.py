"""The reason for each figure that was asked for and could not be had."""

from dsbuild.measuring.scoring.metrics import LATENTS, NO_EVENT, PLANNING
from dsbuild.measuring.scoring.model import Model
from dsbuild.measuring.scoring.results import Measured

_KEY_IN_ABSENT = {
    "if_random": "delta_psnr",
    "true_branches": "branch_accuracy",
    "mask": "class_mse",
    "kept": "object_recall",
    "unseen": "unseen_mse",
    "true_rewards": "reward_recall",
    "true_terminated": "ending_recall",
}
"""For each input that cases may lack, the key under which their description gives the reason."""
_NO_GAME = "exported cases hold neither the game nor its train split; pass the dataset"
_NO_PREDICT = "there is no `predict`"


def absent_of(
    measured: Measured, model: Model, plan: bool = False, is_exported: bool = False
) -> dict[str, str]:
    """Why each metric has no figure, if it turns out to have none.

    That is the reason for an input that is missing, or else the metric's own.
    """
    description = measured.description
    reasons = description.absent
    missing = {name: reasons[key] for name, key in _KEY_IN_ABSENT.items() if key in reasons}
    for key in {"rewards", "terminated"} - model.returned:
        missing[key] = f"the model returned no `{key}`"
    if not description.smallest_reward:
        missing["smallest_reward"] = NO_EVENT.format("reward")
    missing |= measured.missing
    is_asked = {LATENTS: model.has("infer_actions"), PLANNING: plan}
    is_asked["frechet_distance"] = model.has("features")
    absent = {}
    for name, metric in measured.metrics.items():
        if not (metric.question and is_asked.get(metric.question, is_asked.get(name, True))):
            continue
        own = reasons.get(name) or metric.if_absent.format(futures=description.futures)
        absent[name] = next((why for key, why in missing.items() if key in metric.takes), own)
        if not model.returned and metric.question != LATENTS and name not in reasons:
            absent[name] = _NO_PREDICT
        if is_exported and metric.question == PLANNING:
            absent[name] = _NO_GAME
    return absent
