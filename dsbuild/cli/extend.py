"""`dsbuild extend`."""

from collections.abc import Mapping
from typing import Any

import click
from click.core import ParameterSource

from dsbuild.building.extension import TOTALS, cancel_extensions, plan_extension
from dsbuild.cli.flags import SectionedCommand, folder_argument
from dsbuild.cli.running import (
    EXECUTOR_SECTIONS,
    choose_executor,
    choose_workers,
    executor_flags,
    run_build,
)
from dsbuild.cli.spec_flags import given_flags, spec_flags
from dsbuild.format.folder import Folder
from dsbuild.format.manifest import describe
from dsbuild.locations.members import members_of
from dsbuild.spec import Spec
from dsbuild.spec.values import flag_name
from dsbuild.system.bar import show_progress
from dsbuild.system.errors import UsageError

_SECTIONS = {"Common options": [*TOTALS, "env", "policy", "jobs", "cancel"], **EXECUTOR_SECTIONS}


@click.command("extend", cls=SectionedCommand, sections=_SECTIONS)
@folder_argument
@spec_flags(*TOTALS, text="The new total. Default: as it is.")
@spec_flags("num_workers", text="New workers, which share the new episodes. Default: as in build.")
@spec_flags("env", text="Only these games of a collection; or your own environment, to allow it.")
@spec_flags("policy", text="The dataset's policies, if one is your own code or has moved.")
@click.option(
    "--cancel", is_flag=True, help="Give up an unfinished extension, and delete its shards."
)
@executor_flags
def command(path: str, cancel: bool, **flags: Any) -> None:
    """Grow a dataset or a collection to larger totals, playing only the new episodes.

    \b
    dsbuild extend data/mine --total-episodes-train 5000

    No shard changes, and the records are those of a direct build. Until it is complete, readers
    get the data as it was. Run it again to resume, or --cancel it, which also stops its workers.
    """
    given = given_flags({name: flags[name] for name in flags if name in Spec.model_fields})
    if cancel:
        _cancel(path, given, flags)
        return
    executor, choice = choose_executor(flags, {}), choose_workers(flags)
    with show_progress():
        build = plan_extension(given, Folder.at(path), executor, choice)
    run_build(build, flags)


def _cancel(path: str, given: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
    source = click.get_current_context().get_parameter_source
    for name in flags:
        if name not in ("env", "jobs") and source(name) != ParameterSource.DEFAULT:
            raise UsageError(f"--cancel runs no worker, so it takes no {flag_name(name)}")
    manifests = cancel_extensions(given, members_of(path))
    click.echo(f"{Folder.at(path)} has its finished size: {describe([*manifests.values()])}")
