"""`dsbuild validate`."""

import itertools
import json
import sys
from collections import Counter
from typing import Any

import click

from dsbuild.checking.validation import validate
from dsbuild.cli.flags import (
    allow_import_option,
    depth_option,
    folder_argument,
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
@folder_argument
@depth_option(DEPTHS, "How far to go. Each depth includes the ones before it.")
@click.option("--sample", type=click.IntRange(min=1), metavar="N", help="Replay only N episodes.")
@click.option("--seed", type=int, default=0, metavar="N", help="Chooses the sample. Default: 0.")
@allow_import_option
@jobs_option()
@json_option
def command(path: str, depth: Depth, sample: int | None, as_json: bool, **options: Any) -> None:
    """Prove that a dataset is sound, or audit one that another tool wrote.

    \b
    dsbuild validate data/mine --depth records

    \b
    files    the JSON files agree, and every shard is there with its size
    hashes   every shard has its SHA-256
    records  every record holds what the receipts say
    replay   the stored actions, played again, give the stored frames and rewards

    It writes nothing, and exits with status 1 if it finds damage.
    """
    folder = Folder.at(path)
    with show_progress():
        report = validate(path, depth=depth, sample=sample, **options)
    games = {
        game: Report(tuple(f for f in report.findings if f.path.startswith(f"{game}/")))
        for game in (member.name for member in members_of(folder).present if member.name)
    }
    if as_json:
        findings = [{key: getattr(found, key) for key in _JSON_KEYS} for found in report.findings]
        by_game = {"games": {game: {"ok": own.ok} for game, own in games.items()}} if games else {}
        click.echo(json.dumps({"ok": report.ok, **by_game, "findings": findings}, indent=2))
    else:
        _print_findings(report)
        for game, own in games.items():
            click.echo(f"{game:<10} {_verdict(own)}{_totals(own)}")
        sampled = f", on a sample of {counted(sample, 'episode')}" if sample else ""
        verdict = _verdict(report)
        click.echo(printable(f"{folder}: {verdict} at depth {depth}{sampled}{_totals(report)}"))
    if not report.ok:
        sys.exit(1)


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
