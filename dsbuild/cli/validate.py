"""`dsbuild validate`."""

import itertools
import json
import sys
from collections import Counter
from typing import Any

import click

from dsbuild.checking.validation import validate
from dsbuild.cli import completion
from dsbuild.cli.flags import (
    allow_import_option,
    depth_option,
    jobs_option,
    json_option,
)
from dsbuild.format.folder import Folder
from dsbuild.locations.findings import DEPTHS, Depth, Report
from dsbuild.locations.members import members_of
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
    # A finding's path starts with its folder only if there are several.
    folders = {f"{folder}/" * (len(paths) > 1): folder for folder in map(Folder.at, paths)}
    games = {
        prefix + game: _within(f"{prefix}{game}/", report)
        for prefix, folder in folders.items()
        for game in members_of(folder).games
    }
    if as_json:
        findings = [{key: getattr(found, key) for key in _JSON_KEYS} for found in report.findings]
        by_game = {"games": {game: {"ok": own.ok} for game, own in games.items()}} if games else {}
        click.echo(json.dumps({"ok": report.ok, **by_game, "findings": findings}, indent=2))
    else:
        _print_findings(report)
        for game, own in games.items():
            click.echo(printable(f"{game:<10} {_verdict(own)}{_totals(own)}"))
        sampled = f", on a sample of {counted(sample, 'episode')}" if sample else ""
        for prefix, folder in folders.items():
            own = _within(prefix, report)
            click.echo(
                printable(f"{folder}: {_verdict(own)} at depth {depth}{sampled}{_totals(own)}")
            )
    if not report.ok:
        sys.exit(1)


def _within(prefix: str, report: Report) -> Report:
    return Report(tuple(found for found in report.findings if found.path.startswith(prefix)))


def _print_findings(report: Report) -> None:
    for fix, findings in itertools.groupby(report.findings, lambda finding: finding.fix):
        for found in findings:
            click.echo(printable(f"{found.severity} [{found.code}] {found.path}: {found.problem}"))
        if fix:
            click.echo(printable(f"  {fix}"))


def _verdict(report: Report) -> str:
    return "ok" if report.ok else "NOT ok"


def _totals(report: Report) -> str:
    found = Counter(finding.severity for finding in report.findings)
    parts = [counted(found[kind], kind) for kind in ("error", "warning") if found[kind]]
    return f" ({', '.join(parts)})" if parts else ""
