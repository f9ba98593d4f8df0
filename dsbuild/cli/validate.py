"""`dsbuild validate`."""

import itertools
import json
import sys
from collections import Counter
from typing import Any

import click

from dsbuild.checking.validation import validate
from dsbuild.cli import completion
from dsbuild.cli.flags import allow_import_option, depth_option, jobs_option, json_option
from dsbuild.format.folder import Folder
from dsbuild.locations.findings import DEPTHS, Depth, Report
from dsbuild.system.bar import show_progress
from dsbuild.system.errors import counted, printable

_JSON_KEYS = ("code", "severity", "path", "message")


@click.command("validate")
@click.argument(
    "paths", metavar="DIR...", nargs=-1, required=True, shell_complete=completion.folders
)
@depth_option(DEPTHS, "How far to go. Each depth includes the ones before it.")
@click.option("--sample", type=click.IntRange(min=1), metavar="N", help="Replay only N episodes.")
@click.option("--seed", type=int, default=0, metavar="N", help="Chooses the sample. Default: 0.")
@allow_import_option
@jobs_option()
@json_option
def command(
    paths: tuple[str, ...], depth: Depth, sample: int | None, as_json: bool, **options: Any
) -> None:
    """Prove that datasets are sound, or audit those that another tool wrote.

    \b
    dsbuild validate data/mine --depth records

    \b
    files    the JSON files agree, and every shard is there with its size
    hashes   every shard has its SHA-256
    records  every record holds what the receipts say
    replay   the stored actions, played again, give the stored frames and rewards

    It writes nothing, and exits with status 1 if it finds damage.
    """
    with show_progress():
        report = validate(paths, depth=depth, sample=sample, **options)
    if as_json:
        findings = [{key: getattr(found, key) for key in _JSON_KEYS} for found in report.findings]
        click.echo(json.dumps({"ok": report.ok, "findings": findings}, indent=2))
    else:
        _print_findings(report)
        sampled = f", on a sample of {counted(sample, 'episode')}" if sample else ""
        for folder in map(Folder.at, paths):
            prefix = f"{folder}/" if len(paths) > 1 else ""
            own = Counter(f.severity for f in report.findings if f.path.startswith(prefix))
            counts = ", ".join(counted(own[k], k) for k in ("error", "warning") if own[k])
            verdict = f"{'NOT ok' if own['error'] else 'ok'} at depth {depth}{sampled}"
            click.echo(printable(f"{folder}: {verdict}" + (f" ({counts})" if counts else "")))
    if not report.ok:
        sys.exit(1)


def _print_findings(report: Report) -> None:
    for fix, findings in itertools.groupby(report.findings, lambda finding: finding.fix):
        for found in findings:
            click.echo(printable(f"{found.severity} [{found.code}] {found.path}: {found.problem}"))
        if fix:
            click.echo(printable(f"  {fix}"))
