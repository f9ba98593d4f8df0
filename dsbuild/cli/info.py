"""`dsbuild info`."""

import dataclasses
import json
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import click

from dsbuild.building.logs import WorkerStatus, unfinished_statuses
from dsbuild.cli.flags import folder_argument, json_option
from dsbuild.cli.stats import print_stats, read_stats, stats_options
from dsbuild.cli.summary import print_members, quick_totals
from dsbuild.format.folder import Folder
from dsbuild.format.layout import COLLECTION
from dsbuild.format.manifest import Manifest
from dsbuild.format.totals import count_frames
from dsbuild.locations.advice import (
    cancel_advice,
    give_up_advice,
    stopped_early,
    unclosed_writer,
    warn_of_contents,
)
from dsbuild.locations.derived_columns import (
    columns_folder,
    num_missing,
    parts_within,
    published_columns,
)
from dsbuild.locations.members import Member, Members, members_of
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.worker_ids import format_ids, name_workers
from dsbuild.system.errors import DataError, UsageError, counted, printable
from dsbuild.system.tables import table


@click.command("info")
@folder_argument
@click.option("--episodes", is_flag=True, help="Print a row for each episode, as CSV.")
@stats_options
@json_option
def command(path: str, as_json: bool, episodes: bool, **options: Any) -> None:
    """Show what a folder holds, and which workers are unfinished.

    \b
    dsbuild info data/mine
    dsbuild info data/mine --stats
    dsbuild info data/mine --episodes > episodes.csv

    Without --stats it opens no shard. `dsbuild validate` proves that they are sound.
    """
    if episodes:
        split = options.pop("split")
        if as_json or any(options.values()):
            raise UsageError(
                "--episodes prints CSV alone: of the other flags, it takes only --split"
            )
        _print_episodes(path, [split] if split else SPLITS)
        return
    members, stats = members_of(path), read_stats(path, **options)
    state = members.state
    if as_json:
        games = {member.name: _as_json(member) for member in members}
        fields = games.get("") or {"state": state, "collection": True, "games": games}
        click.echo(json.dumps(fields | ({"stats": stats} if stats else {}), indent=2))
        return
    if state in ("finished", "light"):
        print_members(list(members))
        warn_of_contents([member.manifest for member in members])
    elif members.is_collection:
        _print_games(members)
    else:
        _print_member(*members)
    _print_columns(members)
    if advice := _advise(members):
        click.echo(f"\n{advice}")
    if stats:
        print_stats(stats)


def _print_episodes(path: str, splits: Sequence[str]) -> None:
    # Plain `info` should stay quick.
    from dsbuild.exporting.episode_file import write_tables
    from dsbuild.reading.dataset import Dataset

    dataset = Dataset(path)
    write_tables({split: dataset[split].table() for split in splits}, sys.stdout)


def _advise(members: Members) -> str:
    """The state in a sentence, and the way out of it."""
    folder = members.folder
    match members.state:
        case "damaged":
            lost = [m.prefix + n for m in members for n in (*m.missing_files, *m.damaged_shards)]
            problem = (
                f"Damaged: {len(lost):,} of the files, such as {printable(lost[0])}, went missing "
                f"or changed size."
                if lost
                else f"Damaged: {COLLECTION} does not describe these games."
            )
            return f"{problem} See `dsbuild validate {folder.quoted}`."
        case "extending" | "unfinished" if any(member.is_being_written for member in members):
            return unclosed_writer(folder)
        case "extending":
            problem = "An extension is under way; readers get the data as it was."
            return f"{problem} {_advise_resuming(members)}\n{cancel_advice(folder)}"
        case "unfinished" if members.unstarted:
            return f"It is unfinished: {stopped_early(members.folder)}"
        case "unfinished":
            ways_back = (give_up_advice(member.folder) for member in members.being_added)
            return "\n".join([f"It is unfinished. {_advise_resuming(members)}", *ways_back])
        case "unmerged":
            return f"Only merging is left. Run `dsbuild merge {folder.quoted}`."
        case "light":
            return _describe_left_out(members)
        case "finished" if any(member.manifest.provenance.sources for member in members):
            return "It was exported from the datasets that the manifest's `provenance` names."
        case "finished":
            return ""


def _advise_resuming(members: Members) -> str:
    again = "If a push or a pull was cut short, run it again."
    if any(m.left_out or (m.is_started and m.frozen.is_listed) for m in members):
        return again
    here = printable(members.resume_command)
    return f"If nothing is running or queued, run its command again, or `{here}` to resume it here."


def _describe_left_out(members: Members) -> str:
    splits = [split for split in SPLITS if any(split in member.left_out for member in members)]
    problem, quoted = f"This copy lacks the shards of {', '.join(splits)}.", members.folder.quoted
    if not all(member.manifest.spec.capabilities.can("play") for member in members):
        return f"{problem} Pull them from where the copy was made."
    return (
        f"{problem} `dsbuild.open` reads it with `replay=True`. `dsbuild repair {quoted}` rebuilds "
        f"the shards, and `dsbuild pull {quoted} DIR` makes a whole copy elsewhere."
    )


def _print_games(members: Members) -> None:
    rows: list[list[object]] = [["game", "state", "episodes", "planned", "unfinished workers"]]
    for member in members:
        stored = sum(_stored_episodes(member, _unfinished(member)).values())
        total = sum(map(member.frozen.spec.total_episodes, SPLITS)) if member.is_started else 0
        planned = "-" if member.is_being_written else total
        waiting = format_ids(member.unfinished_workers)
        rows.append([member.name, member.state, stored, planned, waiting or "-"])
    games = counted(len(members.by_name), "game")
    click.echo(f"{members.folder}: a collection of {games}\n\n{table(rows)}")


def _print_member(member: Member) -> None:
    if _current_manifest(member):
        print_members([member])
        return
    folder, spec = member.folder, member.frozen.spec
    workers, unfinished = len(member.frozen.worker_ids), _unfinished(member)
    stored = _stored_episodes(member, unfinished)
    if member.is_being_written:  # Nobody knows how many more will come.
        click.echo(
            printable(f"{folder}: {spec.env}, with these episodes in finished shards") + "\n"
        )
        click.echo(table([["split", "episodes"], *stored.items()]))
        return
    click.echo(
        printable(f"{folder}: {spec.env}, played by {' + '.join(spec.policies)}; ")
        + f"{workers - len(unfinished):,} of {workers:,} workers have finished\n"
    )
    rows = [[split, stored[split], spec.total_episodes(split)] for split in SPLITS]
    click.echo(table([["split", "episodes", "planned"], *rows]))
    if member.is_extending:
        before = member.published_spec.size.total_episodes
        sizes = ", ".join(f"{episodes:,} in {split}" for split, episodes in before.items())
        click.echo(f"\nReaders still get the episodes as before: {sizes}.")
    if unfinished:
        click.echo(f"\n{_describe_workers(folder, unfinished)}")
        click.echo(f"{name_workers(member.unfinished_workers, 'has', 'have')} not finished.")


def _current_manifest(member: Member) -> Manifest | None:
    """The manifest, unless workers have yet to add to what it describes."""
    return None if member.unfinished_workers or member.is_extending else member.own_manifest


def _unfinished(member: Member) -> list[WorkerStatus]:
    return [*unfinished_statuses(member.folder, member.frozen)] if member.unfinished_workers else []


def _stored_episodes(member: Member, unfinished: Sequence[WorkerStatus]) -> dict[Split, int]:
    if not member.is_started:
        return dict.fromkeys(SPLITS, 0)
    frozen = member.frozen
    return {
        split: frozen.spec.total_episodes(split)
        - sum(len(frozen.share(split, w.worker_id)) - w.stored_episodes[split] for w in unfinished)
        for split in SPLITS
    }


def _describe_workers(folder: Folder, workers: Sequence[WorkerStatus]) -> str:
    """Each worker's progress, log and last error. Those with nothing to show share one line."""
    lines, idle = [], defaultdict(list)
    for worker in workers:
        stored = sum(worker.stored_episodes.values())
        if not (stored or worker.log or worker.last_error):
            idle[worker.total_episodes].append(worker.worker_id)
            continue
        log = f", log {folder.local.where(worker.log)}" if worker.log else ""
        lines.append(
            f"worker {worker.worker_id}: {stored:,} of {worker.total_episodes:,} episodes{log}"
        )
        if worker.last_error:
            lines.append(textwrap.indent(f"last error: {worker.last_error}", "  "))
    lines += [
        f"{name_workers(ids)}: 0 of {total:,} episodes{' each' * (len(ids) > 1)}"
        for total, ids in idle.items()
    ]
    return "\n".join(map(printable, "\n".join(lines).split("\n")))


def _as_json(member: Member) -> dict[str, Any]:
    manifest, unfinished = _current_manifest(member), _unfinished(member)
    frames, returns = None, manifest and list[Any]()
    if manifest and (totals := quick_totals(member, manifest)):
        counts = {f"by_{kind}": own for kind, own in count_frames([totals]).items()}
        frames = {**counts, "exact": not totals.sampled}
        if member.frozen.environment.has("rewards"):
            returns = [row._asdict() for row in totals.returns()]
    spec = manifest.spec if manifest else member.frozen.spec if member.is_started else None
    splits = (
        {split: _split_as_json(manifest, split) for split in SPLITS}
        if manifest
        else {s: {"num_episodes": n} for s, n in _stored_episodes(member, unfinished).items()}
    )
    return {
        "state": member.state,
        "adopted": bool(manifest and manifest.adopted),
        "spec": spec and spec.model_dump(mode="json"),
        "root_sha256": manifest and manifest.root_sha256,
        "content_sha256": manifest and manifest.content_sha256,
        "splits": splits,
        "frames": frames,
        "returns": returns,
        "columns": _describe_columns(member),
        "unfinished_workers": [dataclasses.asdict(worker) for worker in unfinished],
        "left_out_splits": member.left_out,
        "damaged_shards": member.damaged_shards,
        "missing_files": member.missing_files,
    }


def _split_as_json(manifest: Manifest, split: Split) -> dict[str, Any]:
    summary = manifest.splits[split]
    return summary.model_dump(mode="json", exclude={"files", "receipts"}) | {
        "num_shards": len(summary.files),
        "size_bytes": sum(file.size_bytes for file in summary.files),
    }


def _describe_columns(member: Member) -> dict[str, dict[str, Any]]:
    """Each column's row, size and missing episodes, by name. Empty without a published manifest."""
    try:
        return {
            folder.name: {
                "dtype": column.dtype,
                "shape": list(column.shape),
                "size_bytes": sum(
                    folder.file(column, part).size for part in parts_within(member, column)
                ),
                "missing_episodes": num_missing(member, column),
            }
            for folder, column in published_columns(columns_folder(member))
        }
    except DataError:
        return {}


def _print_columns(members: Iterable[Member]) -> None:
    rows = [
        [
            member.prefix + name,
            f"{facts['dtype']} {tuple(facts['shape'])}",
            facts["size_bytes"],
            facts["missing_episodes"],
        ]
        for member in members
        for name, facts in _describe_columns(member).items()
    ]
    if rows:
        click.echo(f"\n{table([['column', 'row', 'bytes', 'episodes to derive'], *rows])}")
