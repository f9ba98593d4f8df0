"""Going on with a dataset that was started: the request, the engine and the policies must fit."""

import contextlib
import json
import shlex
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from dsbuild.building.freeze import as_stored, policy_origin
from dsbuild.building.plan import Plan
from dsbuild.building.requests import SETTLED, decided_by, require_follows_spec, require_named_code
from dsbuild.engines.backends import backend
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import SPEC
from dsbuild.locations.advice import Fixes, last_seen_policies, stored_flags
from dsbuild.locations.members import Member
from dsbuild.play.playback import environment_changes
from dsbuild.play.policies.loading import load_policy
from dsbuild.play.policy_checks import require_same_agent
from dsbuild.spec import Spec
from dsbuild.spec.model import OTHER_TOTAL
from dsbuild.spec.recipe import overridden
from dsbuild.spec.values import as_flags
from dsbuild.system.errors import DataError, UsageError


def resume(member: Member, given: Mapping[str, Any]) -> Plan:
    """The plan that goes on with the member's spec, provided that `given` agrees with it."""
    folder, frozen = member.folder, member.frozen
    if member.unfinished_workers or given.keys() & OTHER_TOTAL or not frozen.can_replay:
        require_follows_spec(folder, frozen, "building in")
    spec = _agreeing_spec(member, given)
    _require_shards(member)
    policies = spec.policy if "policy" in given else last_seen_policies(folder, frozen)
    plan = Plan.of(member, frozen, policies)
    if member.unfinished_workers:
        require_playable(plan, given)
    elif "policy" in given:
        require_same_policy_files(plan)
        if spec.has_live_policy:  # Or an earlier model's episodes would pass for this one's.
            _require_same_agents(plan)
    return plan


def require_playable(plan: Plan, given: Mapping[str, Any]) -> None:
    """Raises unless the user has named the plan's code, and it plays as it did at the start."""
    command = plan.resume_command if plan.unfinished_workers else None
    require_named_code(plan.folder, plan.required_flags, given, resume_with=command)
    _require_same_engine(plan.frozen)
    require_same_policy_files(plan)
    _require_same_agents(plan)


def _require_same_agents(plan: Plan) -> None:
    for label, policy in zip(plan.spec.policies, plan.policies, strict=True):
        if plan.frozen.provenance.policies[label].fingerprint:
            loaded = load_policy(policy, plan.spec, backend(plan.spec).describe(plan.spec))
            require_same_agent(plan.frozen, label, loaded)


def require_recognisable(plan: Plan, only_warn: bool = False) -> None:
    """Raises if a live policy has no fingerprint, so that another model could pass for it."""
    for label, policy in zip(plan.spec.policies, plan.policies, strict=True):
        if policy.live is None or plan.frozen.provenance.policies[label].fingerprint:
            continue
        problem = (
            f"nothing shows that policy {label} is the one that started {plan.folder}, since its "
            "trial episodes could not be repeated."
        )
        if not only_warn:
            raise UsageError(f"{problem}\nBuild more in a new folder, with another seed.")
        warnings.warn(f"{problem} If it is another, build in a new folder.", stacklevel=1)


def _require_same_engine(frozen: FrozenSpec) -> None:
    """Raises unless what plays the spec here would go on with the same kind of episodes."""
    spec = frozen.spec
    if keys := environment_changes(frozen):
        raise UsageError(
            f"{spec.env} has another {', '.join(keys)} than when this dataset was started.\n"
            "Install the versions that the provenance in its spec.json lists."
        )
    if spec.capabilities.releases_draw_differently:
        name, there = frozen.provenance.engine, frozen.provenance.engine_version
        if there != (here := backend(spec).versions(spec)[name]):
            raise UsageError(
                "this dataset was started with another engine, which may draw other pixels\n"
                f"  {name}: {there!r} there, {here!r} here\n"
                "Install that version, or choose another folder."
            )


def require_same_policy_files(plan: Plan) -> None:
    hashes = {}
    for label, policy in zip(plan.spec.policies, plan.policies, strict=True):
        if policy.path and not policy.path.is_file():
            raise UsageError(
                f"the policy file {policy.path} does not exist; say where it is now with --policy"
            )
        frozen_hash = plan.frozen.provenance.policies[label].sha256
        hashes[f"SHA-256 of {label}"] = (frozen_hash, policy_origin(policy, plan.spec).sha256)
    _refuse_differences(plan.member, "a different policy file", hashes)


def describe_inherited(plan: Plan, given: Mapping[str, Any]) -> str | None:
    """Names the values that come from the folder, where a new one would have taken the default."""
    default, spec = Spec(), plan.frozen.requested
    known = {*decided_by(given), *SETTLED}
    known |= {f"total_episodes_{split}" for split in spec.total_frames}
    values = [
        f"{key} = {_show(spec, key)}"
        for key, value in spec
        if value != getattr(default, key) and key not in known
    ]
    return f"taking from {plan.folder.where(SPEC)}: {', '.join(values)}" if values else None


def _agreeing_spec(member: Member, given: Mapping[str, Any]) -> Spec:
    """The stored spec with the given fields, which may only say where its policy files are."""
    frozen = member.frozen
    stored = frozen.requested.model_copy(update={"max_episode_length": frozen.spec.length_limit})
    # The stored engine and options would only obscure that the game is another.
    is_same_game = "env" not in given or Spec.parse({"env": given["env"]}).env == stored.env
    spec = Spec.parse(overridden(stored.model_dump(), given) if is_same_game else given)
    keys = [key for key, _ in spec if key in given]
    if spec.num_workers in [size.num_workers for size in frozen.earlier_sizes]:
        keys.remove("num_workers")  # A recipe need not follow what extensions have added.
    pairs = {key: (_show(stored, key), _show(as_stored(spec), key)) for key in keys}
    _refuse_differences(member, "a different spec", pairs, _advise_extending(member, spec, keys))
    return spec


def _advise_extending(member: Member, spec: Spec, keys: Iterable[str]) -> str:
    totals, stored = [key for key in keys if key in OTHER_TOTAL], member.frozen.requested
    larger = [key for key in totals if getattr(spec, key) > (getattr(stored, key) or 0)]
    if not larger:
        return ""
    sizes = as_flags({key: getattr(spec, key) for key in larger})
    flags = shlex.join([*sizes, *stored_flags(member.folder, member.frozen)])
    return f"\nTo add episodes, run `dsbuild extend {member.location.quoted} {flags}`."


def _refuse_differences(
    member: Member, what: str, pairs: Mapping[str, tuple[Any, Any]], advice: str = ""
) -> None:
    if lines := [f"  {key}: {a} there, {b} here\n" for key, (a, b) in pairs.items() if a != b]:
        raise UsageError(
            f"{member.folder} was started with {what}\n{''.join(lines)}"
            f"Resume it with `{Fixes(member.folder, member.frozen).resume_command}`, "
            f"or choose another folder.{advice}"
        )


def _require_shards(member: Member) -> None:
    """Raises if the member is a light copy, which could be played but never merged."""
    folder, is_light = member.folder, False
    with contextlib.suppress(DataError):  # A damaged manifest is for the merge to judge.
        is_light = bool(member.left_out) and member.state in ("light", "extending")
    if is_light:
        raise DataError(
            f"{folder} lacks the shards of {', '.join(member.left_out)}, so nothing was built.\n"
            f"They must be rebuilt first. {Fixes(folder, member.frozen).repair()}"
        )


def _show(spec: Spec, key: str) -> str:
    if key == "policy":
        return " + ".join(map(str, spec.policy))
    value = getattr(spec, key)
    return value if isinstance(value, str) else json.dumps(value)
