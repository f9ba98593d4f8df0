"""The two batch scripts. They stand alone, so that people can edit and submit them by hand."""

import contextlib
import json
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsbuild.building.executors.slurm.settings import Options, SlurmSettings
from dsbuild.building.logs import task_log
from dsbuild.building.plan import Plan, Workload
from dsbuild.format.layout import LOGS
from dsbuild.spec import PolicySpec
from dsbuild.spec.values import as_flags
from dsbuild.spec.worker_ids import format_ids
from dsbuild.system.errors import UsageError

MERGE_JOB_NAME = "dsbuild-merge"
MERGE_SUCCEEDED = "The dataset is merged and valid."

# With `python -P`, no file in the working folder can shadow a library.
_BUILD = """\
max_requeues={max_requeues}
requeues=${{SLURM_RESTART_COUNT:-0}}
task=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID
build_pid=

stop() {{
  trap '' USR1 TERM ERR
  unset SLURM_CLUSTERS  # Our job is on this node's cluster.
  [[ $build_pid ]] && kill "$build_pid" 2>/dev/null && wait "$build_pid"
}}
give_up() {{
  echo "error: out of requeues (max_requeues is $max_requeues); submit again to go on" >&2
  exit 1
}}
requeue() {{
  ((requeues < max_requeues)) || give_up
  scontrol requeue "$task"
}}
was_preempted() {{
  [[ $(squeue --noheader --states=all --jobs="$task" --Format=PreemptTime) == *[0-9]* ]]
}}
# USR1 says that the time limit is near. TERM is a preemption, or scancel.
trap 'stop; requeue; exit 1' USR1
trap 'stop; was_preempted && requeue; exit 143' TERM
((requeues <= max_requeues)) || give_up  # Slurm requeues by itself, too.

{setup}

# In the background, because bash runs no trap while it waits for a foreground command.
{python} -P -m dsbuild {command} \\
{flags}
  --node-rank="$SLURM_ARRAY_TASK_ID" --num-nodes={num_tasks} &
build_pid=$!
wait "$build_pid"
exit
"""

_MERGE = """\
{setup}

{python} -P -m dsbuild merge {folder} || exit
{python} -P -m dsbuild validate {folder} || exit
echo {succeeded}
"""

_SETUP = """\
trap 'echo "error: this failed: $BASH_COMMAND" >&2; exit 1' ERR
{lines}
trap - ERR"""


@dataclass(frozen=True)
class Script:
    purpose: str
    options: Options
    body: str

    def __str__(self) -> str:
        comment = [f"# {line}" for line in self.purpose.splitlines()]
        directives = [_directive(key, value) for key, value in self.options.items()]
        return "\n".join(["#!/bin/bash", *comment, *directives, "", self.body])


def logs_folder(workload: Workload) -> Path:
    """The logs' folder, and the jobs' working folder, by which they are found in the queue."""
    return workload.folder.path / LOGS


def merge_log(job_id: int | str) -> str:
    return f"merge_{job_id}.log"


def build_script(
    workload: Workload,
    worker_ids: Sequence[int],
    num_tasks: int,
    settings: SlurmSettings,
    jobs: int | None,
) -> Script:
    folder = str(workload.folder.resolved())
    words = [_word(folder if workload.extension else f"--output-dir={folder}")]
    words += _spec_words(workload)
    if len(worker_ids) < len(workload.worker_ids):
        words.append(f"--worker-id={format_ids(worker_ids)}")
    if jobs:
        words.append(f"--jobs={jobs}")
    throttle = f"%{settings.max_running}" if settings.max_running else ""
    return Script(
        "Builds the dataset. The tasks share the workers; any of them can be run again alone.\n"
        "To submit this by hand, first make the folder that --chdir names.",
        {
            "job-name": "dsbuild",
            **settings.sbatch_options,
            "array": format_ids(range(num_tasks)) + throttle,
            **_shared_options(workload, task_log("%A", "%a")),
            "signal": "B:USR1@30",
        },
        _BUILD.format(
            max_requeues=settings.max_requeues,
            setup=_setup(settings),
            python=_word(sys.executable),
            command="extend" if workload.extension else "build",
            flags="\n".join(f"  {word} \\" for word in words),
            num_tasks=num_tasks,
        ),
    )


def merge_script(
    workload: Workload, array_ids: Sequence[int | str], settings: SlurmSettings
) -> Script:
    return Script(
        "A second job. It runs however the array ends, and fails if a worker is unfinished.",
        {
            **settings.sbatch_options,
            "job-name": MERGE_JOB_NAME,
            **({"dependency": ":".join(map(str, ["afterany", *array_ids]))} if array_ids else {}),
            **_shared_options(workload, merge_log("%j")),
        },
        _MERGE.format(
            setup=_setup(settings),
            python=_word(sys.executable),
            folder=_word(str(workload.folder.resolved())),
            succeeded=_word(MERGE_SUCCEEDED),
        ),
    )


def _shared_options(workload: Workload, log: str) -> Options:
    folder = str(logs_folder(workload))
    if "\\" in folder:  # In --output, any backslash is dropped, and turns off %j and its kin.
        raise UsageError(f"Slurm can't write logs to {folder}: choose a path without a backslash")
    return {
        "nodes": "1",  # A site's defaults may be larger.
        "ntasks": "1",
        "chdir": folder,
        # sbatch would put --chdir before a relative name, and expand any % in that too.
        "output": f"{folder.replace('%', '%%')}/{log}",
        "open-mode": "append",
        "requeue": True,
        "kill-on-invalid-dep": "yes",
    }


def _setup(settings: SlurmSettings) -> str:
    lines = [line for text in settings.setup for line in text.splitlines()]
    for line in lines:
        _require_one_line(line.expandtabs())
    return _SETUP.format(lines="\n".join([f"cd {_word(str(Path.cwd()))}", *lines]))


def _spec_words(workload: Workload) -> Iterator[str]:
    """The whole spec: a dry run leaves no spec.json, and code runs only where it is named."""
    specs = {plan.spec.env: _fields(workload, plan) for plan in workload.plans}
    first = next(iter(specs.values()))
    common = {k: v for k, v in first.items() if all(own.get(k) == v for own in specs.values())}
    if workload.games:
        games = ",".join(specs)
        common["env"] = games if len(specs) > 1 else f"{games},"  # The comma makes it a list.
    yield from map(_word, as_flags(common))
    lines = [
        line
        for game, fields in specs.items()
        for name, value in fields.items()
        if name not in common
        for line in _toml(f"games.{game}.{name}", value)
    ]
    if lines:  # Flags can't say how games differ, so a recipe does.
        yield " \\\n    ".join(["<(printf '%s\\n'", *map(_word, lines)]) + ")"


def _fields(workload: Workload, plan: Plan) -> dict[str, Any]:
    if workload.extension:
        names = ["env", "policy"] if plan.required_flags else []
        fields = {name: getattr(plan.spec, name) for name in names} | dict(workload.extension)
    else:  # Defaults too: a new game would take what is left out from the collection's others.
        fields = plan.frozen.requested.model_dump(exclude_none=True)
    if "policy" in fields:
        fields["policy"] = tuple(map(_policy_text, plan.policies))
    return fields


def _toml(key: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [line for name, item in value.items() for line in _toml(f"{key}.{name}", item)]
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}"]


def _policy_text(policy: PolicySpec) -> str:
    with contextlib.suppress(ValueError):
        if PolicySpec.model_validate(str(policy)) == policy:
            return str(policy)
    raise UsageError(f"the policy {str(policy)!r} can't be written as a flag; rename it")


def _word(text: str) -> str:
    _require_one_line(text)
    return shlex.quote(text)


def _directive(key: str, value: str | bool) -> str:
    """An `#SBATCH` line. sbatch expands nothing, and obeys a backslash inside any quotes."""
    if isinstance(value, bool):
        return f"#SBATCH --{key}"
    _require_one_line(value)
    if not re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII):
        value = '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", value))
    return f"#SBATCH --{key}={value}"


def _require_one_line(text: str) -> None:
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise UsageError(
            f"{text!r} can't go into a batch script: it holds a line break, another control "
            f"character, or bytes that are not UTF-8"
        )
