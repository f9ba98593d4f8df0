"""The reason for each figure that was asked for and could not be had."""

from dsbuild.measuring.scoring.metrics import LATENTS, NO_EVENT, PLANNING, RECONSTRUCTION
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
_ONLY_RECORDED = (
    "the recorded futures have no such event, true or predicted, and with `infer_actions` no cases "
    "are added for one"
)


def absent_of(measured: Measured, model: Model, plan: bool) -> dict[str, str]:
    """Why each metric has no figure, if it turns out to have none.

    That is the reason for an input that is missing, or else the metric's own. A metric
    whose reason is empty is missed by nobody.
    """
    description = measured.description
    reasons = description.absent
    missing = {name: reasons[key] for name, key in _KEY_IN_ABSENT.items() if key in reasons}
    for key in ("rewards", "terminated"):
        if key not in model.returned:
            missing[key] = f"the model returned no `{key}`"
        elif model.has("infer_actions"):
            missing[key] = _ONLY_RECORDED
    if not description.smallest_reward:
        missing["smallest_reward"] = NO_EVENT.format("reward")
    missing |= measured.missing
    is_asked = {LATENTS: model.has("infer_actions"), PLANNING: plan}
    is_asked["frechet_distance"] = model.has("features")
    absent = {}
    for name, metric in measured.metrics.items():
        if metric.question and is_asked.get(metric.question, is_asked.get(name, True)):
            own = reasons.get(name) or metric.if_absent.format(futures=description.futures)
            why = next((why for key, why in missing.items() if key in metric.takes), own)
            is_unpredicted = not model.returned and metric.question != LATENTS
            absent[name] = reasons.get(name, "there is no `predict`") if is_unpredicted else why
            absent[RECONSTRUCTION + name] = why
    return {name: why for name, why in absent.items() if why}
