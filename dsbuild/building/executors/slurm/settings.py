"""What the user asks of Slurm: the recipe's `[slurm]` table, and the flags that override it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dsbuild.spec import Spec
from dsbuild.spec.values import NotBool, as_list, describe_problems
from dsbuild.system.errors import UsageError

Options: TypeAlias = dict[str, str | bool]
"""sbatch's long options, without their dashes. True stands for one that takes no value."""

_Positive = Annotated[int, Field(ge=1, le=1_000_000), NotBool]
_RESERVED = {
    "array": "dsbuild makes the array; limit it with max_tasks or max_running",
    "clusters": "set SBATCH_CLUSTERS or SLURM_CLUSTERS instead",
    **dict.fromkeys(["output", "error", "chdir", "open_mode"], "logs go to the dataset's folder"),
    **dict.fromkeys(["signal", "requeue", "no_requeue"], "use max_requeues"),
    **dict.fromkeys(["nodes", "ntasks", "ntasks_per_node"], "each task is one process"),
    **dict.fromkeys(["wait", "test_only"], "use dsbuild's own --wait or --dry-run"),
    **dict.fromkeys(["wrap", "parsable", "quiet", "help", "usage", "version"], "leave it out"),
}


class SlurmSettings(BaseModel):
    """Slurm's settings. They are no part of the spec, and may change between submissions."""

    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True)

    partition: str | None = Field(default=None, description="The partition to submit to.")
    account: str | None = Field(default=None, description="The account to charge.")
    time: str | None = Field(default=None, description="Each job's limit, like 4:00:00.")
    cpus_per_task: _Positive | None = Field(
        default=None, description="CPUs of an array task, which runs that many workers at once."
    )
    mem: str | None = Field(default=None, description="Memory of an array task, like 8G.")
    setup: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        default=(), description="A shell line that each job runs first. Repeatable."
    )
    max_tasks: _Positive = Field(default=1000, description="The array's largest size.")
    max_running: _Positive | None = Field(default=None, description="Array tasks that run at once.")
    max_requeues: Annotated[int, Field(ge=0, le=10_000), NotBool] = Field(
        default=20, description="How often a task may come back after a time limit or preemption."
    )

    @classmethod
    def parse(cls, *layers: Mapping[str, Any]) -> Self:
        """The settings in these layers; later ones win. Keys that are no fields go to sbatch."""
        fields: dict[str, Any] = {}
        for layer in layers:
            fields |= {_field_name(key): _plain(key, value) for key, value in layer.items()}
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise UsageError(f"invalid Slurm setting: {describe_problems(error)}") from None

    @property
    def sbatch_options(self) -> Options:
        values = self.model_dump(exclude={"setup", "max_tasks", "max_running", "max_requeues"})
        return {
            key.replace("_", "-"): value is True or str(value)
            for key, value in values.items()
            if value is not None and value is not False
        }


def _field_name(written: str) -> str:
    key = written.strip().lower().removeprefix("--").replace("-", "_")
    if key in SlurmSettings.model_fields:
        return key
    if not re.fullmatch(r"[a-z][a-z0-9_]+", key):
        raise UsageError(f"{written!r} is not the long name of an sbatch option, like qos")
    if key in Spec.model_fields:
        raise UsageError(f"{key} is part of the spec; in a recipe, move it above [slurm]")
    for name, advice in _RESERVED.items():
        if name.startswith(key):  # sbatch takes any abbreviation
            raise UsageError(f"sbatch's --{name.replace('_', '-')} can't be set: {advice}")
    return key


def _plain(key: str, value: Any) -> Any:
    if _field_name(key) == "setup":
        return value
    if isinstance(value, Mapping):
        raise UsageError(f"the Slurm setting {key} should be a value, not a table")
    if isinstance(value, list):
        return ",".join(map(str, value))
    if value == "":
        raise UsageError(f"the Slurm setting {key} is empty; is a shell variable unset?")
    return value if isinstance(value, int) else str(value)  # TOML reads 04:00:00 as a time of day
