"""What workers run: a plan for each dataset, and the workload of one command."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import SPEC
from dsbuild.locations.advice import required_flags, resume_call, resume_command, with_full_paths
from dsbuild.locations.members import Member
from dsbuild.spec import PolicySpec, Spec


@dataclass(frozen=True)
class Plan:
    """All that a worker needs, settled before any starts. Without a live policy, it pickles."""

    folder: Folder
    name: str
    """The name of the member that it builds."""
    frozen: FrozenSpec
    policies: tuple[PolicySpec, ...]
    """The policies as the user names them: with paths, and weights that may be in frames."""

    @classmethod
    def of(cls, member: Member, frozen: FrozenSpec, policies: Sequence[PolicySpec]) -> Self:
        return cls(member.folder, member.name, frozen, with_full_paths(policies))

    @property
    def member(self) -> Member:
        """The dataset as it is now."""
        return Member(self.folder, self.name)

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
        return Workload(self.member.location, (self,)).resume_command


class Task(NamedTuple):
    """One worker of one dataset."""

    plan: Plan
    worker_id: int

    def __str__(self) -> str:
        return f"worker {self.worker_id}" + (f" of {self.plan.name}" if self.plan.name else "")


@dataclass(frozen=True)
class Workload:
    """The plans of one command. A worker id stands for that worker of every plan."""

    folder: Folder
    plans: tuple[Plan, ...]
    extension: Mapping[str, Any] = field(default_factory=dict)
    """The totals and the number of new workers, if the command adds an extension."""

    @property
    def games(self) -> tuple[str, ...]:
        """The games of a collection that it builds. Empty for a single dataset."""
        return tuple(plan.name for plan in self.plans if plan.name)

    @property
    def is_live(self) -> bool:
        return any(plan.spec.has_live_policy for plan in self.plans)

    @property
    def worker_ids(self) -> range:
        return max((plan.frozen.worker_ids for plan in self.plans), key=len)

    @property
    def unfinished_workers(self) -> list[int]:
        return sorted({worker_id for plan in self.plans for worker_id in plan.unfinished_workers})

    def tasks(self, worker_ids: Iterable[int]) -> list[Task]:
        """The tasks of these workers that are unfinished now, plan by plan."""
        wanted = set(worker_ids)
        return [Task(p, w) for p in self.plans for w in p.unfinished_workers if w in wanted]

    @property
    def resume_command(self) -> str:
        call = resume_call(self.folder, {plan.name: plan.spec for plan in self.plans})
        return call or resume_command(self.folder, {p.name: p.required_flags for p in self.plans})
