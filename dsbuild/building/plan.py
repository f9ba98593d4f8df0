"""From what the user gave, and what the folder already holds, to a plan that workers can run."""

import contextlib
import json
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from dsbuild.building.freeze import as_stored, freeze, policy_origin, require_same_engine
from dsbuild.building.pilot import in_episodes, needs_pilot, without_frames
from dsbuild.engines.backends import backend
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import LOGS, MANIFEST, SPEC
from dsbuild.locations.advice import (
    EXPORT_AGAIN,
    Fixes,
    collection_resume_command,
    give_up_advice,
    last_seen_policies,
    required_flags,
    resume_command,
    stored_flags,
    with_full_paths,
)
from dsbuild.locations.members import Member
from dsbuild.locations.publishing import publish_spec
from dsbuild.play.policies.loading import load_policy
from dsbuild.play.policy_checks import require_same_agent
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.flags import as_flags
from dsbuild.spec.model import OTHER_TOTAL
from dsbuild.spec.recipe import overlay
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import DataError, UsageError
from dsbuild.writing.starting import writing_to

Requests: TypeAlias = Mapping[Folder, Mapping[str, Any]]
"""The spec fields that the user gave, for each dataset."""


@dataclass(frozen=True)
class Plan:
    """All that a worker needs, settled before any starts. It can be pickled."""

    folder: Folder
    frozen: FrozenSpec
    policies: tuple[PolicySpec, ...]
    """The policies as the user names them: with paths, and weights that may be in frames."""
    collection: Folder | None = None
    """The collection that it is built as a part of."""

    @property
    def spec(self) -> Spec:
        return self.frozen.spec

    @property
    def required_flags(self) -> list[str]:
        """Flags that name the code which this plan runs. spec.json alone never makes code run."""
        return required_flags(self.spec, self.policies)

    @property
    def is_claimed(self) -> bool:
        """Whether the folder's spec.json is this plan's."""
        return self.folder.storage.exists(SPEC) and self.folder.frozen_spec() == self.frozen

    @property
    def unfinished_workers(self) -> list[int]:
        return self.folder.unfinished_workers(self.frozen)

    @property
    def resume_command(self) -> str:
        if self.collection is None:
            return resume_command(self.folder, self.frozen, self.policies)
        return collection_resume_command(self.collection, {self.spec.env: self.required_flags})

    def name_worker(self, worker_id: int) -> str:
        return (
            f"worker {worker_id} of {self.spec.env}" if self.collection else f"worker {worker_id}"
        )


def plan_build(given: Mapping[str, Any], folder: Folder) -> Plan:
    """Check a build and settle it, writing nothing. `given` has only what the user gave."""
    return plan_builds({folder: given}, lambda _: usable_cpus(), jobs=1)[0]


def plan_builds(
    requests: Requests,
    default_workers: Callable[[Spec], int],
    jobs: int,
    collection: Folder | None = None,
    before_pilots: Callable[[], None] = lambda: None,
) -> list[Plan]:
    """A plan for each request. All are checked before the pilots, which get `jobs` processes."""
    plans, new = {}, {}
    for folder, given in requests.items():
        if _is_started(folder):
            plans[folder] = resume(given, folder, (member := Member(folder)).frozen, collection)
            require_shards(member)
        else:
            asked = Spec.parse(given)
            frozen = freeze(without_frames(asked), folder.path)
            limit = {"max_episode_length": frozen.spec.max_episode_length}
            new[folder] = spec = asked.model_copy(update=limit)
            plans[folder] = Plan(folder, frozen, with_full_paths(spec.policy))
    if any(map(needs_pilot, new.values())):
        before_pilots()
    for folder, spec in in_episodes(new, jobs).items():
        workers = spec.num_workers or default_workers(spec)
        frozen = _settled(plans[folder].frozen, new[folder], spec, workers)
        plans[folder] = replace(plans[folder], frozen=frozen)
    return list(plans.values())


def _settled(draft: FrozenSpec, asked: Spec, spec: Spec, num_workers: int) -> FrozenSpec:
    """The draft with the sizes of `spec`, which a pilot made of the one that was asked for."""
    weights = tuple(policy.weight for policy in asked.policy) if asked.weight_by == "frames" else ()
    return draft.updated(
        spec=without_frames(as_stored(spec), engine=draft.spec.engine, num_workers=num_workers),
        total_frames=asked.total_frames,
        frame_weights=weights,
    )


def claim_folder(plan: Plan, given: Mapping[str, Any]) -> Plan:
    """Publish spec.json. If another process was first, join its dataset, provided that it fits."""
    folder = plan.folder
    folder.storage.require_safe_writes()
    with writing_to(folder):
        if not folder.storage.exists(SPEC) and folder.publish(plan.frozen, SPEC):
            return plan
        publish_spec(folder, plan.frozen)  # An extension may have been stopped just before this.
    frozen = folder.frozen_spec()
    return plan if frozen == plan.frozen else resume(given, folder, frozen)


def require_shards(member: Member) -> None:
    """Raises if the member is a light copy, which could be played but never merged."""
    folder, is_light = member.folder, False
    with contextlib.suppress(DataError):  # A damaged manifest is for the merge to judge.
        is_light = bool(member.left_out) and member.state in ("light", "extending")
    if is_light:
        raise DataError(
            f"{folder} lacks the shards of {', '.join(member.left_out)}, so nothing was built.\n"
            f"They must be rebuilt first. {Fixes(folder, member.frozen).repair()}"
        )


def describe_inherited(plan: Plan, given: Mapping[str, Any]) -> str | None:
    """Names the values that come from the folder, where a new one would have taken the default."""
    default, spec = Spec(), plan.frozen.requested
    known = {*given, *map(OTHER_TOTAL.get, given), "engine", "num_workers"}
    known |= {f"total_episodes_{split}" for split in spec.total_frames}
    values = [
        f"{key} = {show_field(spec, key)}"
        for key, value in spec
        if value != getattr(default, key) and key not in known
    ]
    return f"taking from {plan.folder.where(SPEC)}: {', '.join(values)}" if values else None


def _is_started(folder: Folder) -> bool:
    names = folder.storage.names_in()
    if folder.storage.exists(SPEC):  # After listing: a build publishes it before any other file.
        return True
    require_empty(folder, names)
    return False


def require_empty(folder: Folder, names: Iterable[str], also_allowed: Iterable[str] = ()) -> None:
    """Raises unless a folder with these entries can be built in."""
    if folder.storage.exists("") and not folder.storage.is_folder():
        raise UsageError(f"{folder} is a file, not a folder")
    allowed = {LOGS, "lost+found", *also_allowed}
    if others := [name for name in names if name not in allowed and name[0] != "."]:
        raise UsageError(
            f"{folder} is not a dsbuild dataset, and holds other files: "
            f"{', '.join(others if len(others) <= 3 else [*others[:3], '...'])}\n"
            "Choose a new or empty folder."
        )


def resume(
    given: Mapping[str, Any], folder: Folder, frozen: FrozenSpec, collection: Folder | None = None
) -> Plan:
    """The plan that goes on with `frozen`, provided that `given` agrees with it."""
    if frozen.is_listed and (given.keys() & OTHER_TOTAL or folder.unfinished_workers(frozen)):
        raise UsageError(f"{folder} can't be built from its spec. {EXPORT_AGAIN}")
    stored = frozen.requested.model_copy(update={"max_episode_length": frozen.spec.length_limit})
    spec = Spec.parse(overlay(stored.model_dump(), given) if _same_env(given, frozen) else given)
    keys = [key for key, _ in spec if key in given]
    if spec.num_workers in [size.num_workers for size in frozen.earlier_sizes]:
        keys.remove("num_workers")  # A recipe need not follow what extensions have added.
    _refuse_differences(
        folder,
        frozen,
        "a different spec",
        {key: (show_field(stored, key), show_field(as_stored(spec), key)) for key in keys},
        _advise_extending(folder, collection, frozen, spec, keys),
    )
    policies = spec.policy if "policy" in given else last_seen_policies(folder, frozen)
    plan = Plan(folder, frozen, with_full_paths(policies))
    has_work = bool(plan.unfinished_workers)
    if has_work:
        _require_named_code(plan, given)
        require_same_engine(frozen)
    if has_work or "policy" in given:
        require_same_policy_files(plan)
    if has_work:
        _require_same_agents(plan)
    return plan


def _advise_extending(
    folder: Folder, collection: Folder | None, frozen: FrozenSpec, spec: Spec, keys: Iterable[str]
) -> str:
    totals, stored = [key for key in keys if key in OTHER_TOTAL], frozen.requested
    larger = [key for key in totals if getattr(spec, key) > (getattr(stored, key) or 0)]
    if not larger:
        is_new_game = collection and not folder.storage.exists(MANIFEST)
        return f"\n{give_up_advice(folder)}" if is_new_game else ""
    sizes = as_flags({key: getattr(spec, key) for key in larger})
    flags = shlex.join([*sizes, *stored_flags(folder, frozen)])
    if collection is None:
        return f"\nTo add episodes to it, run `dsbuild extend {folder.quoted} {flags}`."
    return (
        f"\nTo add episodes to every game, run `dsbuild extend {collection.quoted} {flags}`; "
        f"for this one alone, add `--env {spec.env}`."
    )


def _same_env(given: Mapping[str, Any], frozen: FrozenSpec) -> bool:
    """Whether the game is the same. If not, the stored engine and options only obscure that."""
    return "env" not in given or Spec.parse({"env": given["env"]}).env == frozen.spec.env


def show_field(spec: Spec, key: str) -> str:
    if key == "policy":
        return " + ".join(map(str, spec.policy))
    value = getattr(spec, key)
    return value if isinstance(value, str) else json.dumps(value)


def _refuse_differences(
    folder: Folder,
    frozen: FrozenSpec,
    what: str,
    pairs: Mapping[str, tuple[Any, Any]],
    advice: str = "",
) -> None:
    if lines := [f"  {key}: {a} there, {b} here\n" for key, (a, b) in pairs.items() if a != b]:
        raise UsageError(
            f"{folder} was started with {what}\n{''.join(lines)}"
            f"Resume it with `{resume_command(folder, frozen)}`, "
            f"or choose another folder.{advice}"
        )


def _require_named_code(plan: Plan, given: Mapping[str, Any]) -> None:
    code = [policy.name for policy in plan.policies if policy.is_code]
    unnamed = [] if "policy" in given else code
    if plan.spec.env_module and "env" not in given:
        unnamed.append(plan.spec.env_module)
    if unnamed:
        raise UsageError(
            f"continuing {plan.folder} would run {', '.join(unnamed)}, and dsbuild runs only code "
            f"that you name yourself.\nIf you trust it, resume with `{plan.resume_command}`."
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
    _refuse_differences(plan.folder, plan.frozen, "a different policy file", hashes)


def _require_same_agents(plan: Plan) -> None:
    for label, policy in zip(plan.spec.policies, plan.policies, strict=True):
        if plan.frozen.provenance.policies[label].fingerprint:
            loaded = load_policy(policy, plan.spec, backend(plan.spec).describe(plan.spec))
            require_same_agent(plan.frozen, label, loaded)
