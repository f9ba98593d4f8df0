"""A finished dataset, in a few lines of text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import click
from tqdm import tqdm

from dsbuild.format.folder import Folder
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.manifest import Manifest
from dsbuild.format.tally import ratio
from dsbuild.format.totals import PolicyReturns, Totals, count_frames, read_totals
from dsbuild.locations.members import Member, members_of
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.level_sets import LEVEL_RANGES
from dsbuild.spec.model import describe_env
from dsbuild.system.errors import DataError, counted, printable
from dsbuild.system.tables import table

_Rows: TypeAlias = list[list[object]]

_MAX_RECEIPTS = 500
"""A summary reads no more than these, so that it is quick on a dataset of any size."""
_LAST_FRAMES = {
    "real": "every episode ends on its own last frame",
    "repeated": "an episode's last row may repeat the frame before, since its own is not known",
}


def print_finished(folder: Folder) -> None:
    """Print the summary of a dataset or a collection, from its files."""
    print_members(members_of(folder).published())


def print_members(members: Sequence[Member]) -> None:
    """Print a heading, the sizes, the returns and other facts. Each member has its manifest."""
    first = members[0]
    heading, sizes = _collection_table(members) if first.name else _dataset_table(first.manifest)
    click.echo(printable(f"{first.location}: {heading}") + f"\n\n{table(sizes)}\n")
    facts = [] if first.name else list(_facts(first.manifest))
    found = {member: quick_totals(member, member.manifest, len(members)) for member in members}
    totals = {member: own for member, own in found.items() if own}
    _print_returns(totals)
    if _has_endings(first.manifest) and len(totals) == len(members):
        facts.insert(0, ("frames", _describe_frames(list(totals.values()))))
    for label, text in facts:
        click.echo(f"{label:<16}" + text.replace("\n", "\n" + " " * 16))


def _dataset_table(manifest: Manifest) -> tuple[str, _Rows]:
    """The heading, and a row for each split, without the columns that the data knows nothing of."""
    spec, (height, width, _) = manifest.spec, manifest.frame_shape
    outcomes = list(manifest.outcomes)
    if was_played := spec.capabilities.can("play"):
        env, policies = describe_env(spec), " + ".join(spec.policies)
        heading = f"{env} on the {spec.engine} engine, {height}x{width}, played by {policies}"
    else:
        env = "adopted from another tool" if manifest.adopted else describe_env(spec)
        heading = f"{env}, {height}x{width}"
        outcomes = [o for o in outcomes if manifest.outcomes[o] and _has_endings(manifest)]
    rows: _Rows = [["split", "episodes", "frames", "chunks", "shards", "size", *outcomes]]
    for name, split in manifest.splits.items():
        counts = split.num_episodes, split.num_frames, split.num_chunks, len(split.files)
        size = format_bytes(sum(file.size_bytes for file in split.files))
        rows.append([name, *counts, size, *(split.outcomes.get(o, 0) for o in outcomes)])
    if was_played or manifest.success_rate is not None:
        rows[0].append("success rate")
        for row, split in zip(rows[1:], manifest.splits.values(), strict=True):
            has_rate = split.num_episodes and split.success_rate is not None
            row.append(f"{split.success_rate:.1f}%" if has_rate else "-")
    return heading, rows


def _has_endings(manifest: Manifest) -> bool:
    return any(count for outcome, count in manifest.outcomes.items() if outcome != "unknown")


def _collection_table(members: Sequence[Member]) -> tuple[str, _Rows]:
    rows: _Rows = [
        ["game", "mode", "episodes", "frames", "shards", "size", "success rate", "content"]
    ]
    for member in members:
        spec, content = member.manifest.spec, member.manifest.content_sha256
        mode = spec.distribution_mode if spec.game else "-"
        rows.append([member.name, mode, *_totals([member]), content[:12]])
    rows.append(["all", "", *_totals(members), ""])
    return f"a collection of {counted(len(members), 'game')}", rows


def _totals(members: Sequence[Member]) -> list[object]:
    splits = [split for member in members for split in member.manifest.splits.values()]
    files = [file for split in splits for file in split.files]
    episodes = sum(split.num_episodes for split in splits)
    wins = sum(split.outcomes.get("success", 0) for split in splits)
    frames, size = sum(split.num_frames for split in splits), sum(file.size_bytes for file in files)
    has_rate = all(member.manifest.success_rate is not None for member in members)
    rate = f"{ratio(wins, episodes):.1%}" if has_rate else "-"
    return [episodes, frames, len(files), format_bytes(size), rate]


def quick_totals(member: Member, manifest: Manifest, datasets: int = 1) -> Totals | None:
    """The totals of one of so many datasets. None if it is damaged, which `validate` explains."""
    if manifest.lacks_receipts:
        return None
    receipts = max(1, _MAX_RECEIPTS // datasets // len(SPLITS))
    try:
        return read_totals(member.folder, member.frozen, manifest, receipts)
    except DataError:
        return None


def _print_returns(members: Mapping[Member, Totals]) -> None:
    """A row for each game and policy."""
    rows = []
    for member, totals in members.items():
        found = list(totals.returns()) if member.frozen.environment.has("rewards") else []
        for policy in totals.spec.policies:
            if own := {part.split: part for part in found if part.policy == policy}:
                repeats = sum(part.num_repeats for part in own.values())
                fraction = repeats / sum(part.num_episodes for part in own.values())
                label = printable(f"{member.name} {policy}".lstrip())
                rows.append([label, *map(_format_return, map(own.get, SPLITS)), f"{fraction:.1%}"])
    if rows:
        click.echo(table([["mean return (normalised)", *SPLITS, "repeated episodes"], *rows]))
        sampled = "These are from a sample of the episodes, which misses some repeats.\n"
        click.echo(sampled if any(totals.sampled for totals in members.values()) else "")
        if any(m.manifest.schema_version < 4 and not m.manifest.spec.game for m in members):
            click.echo(
                "This format's receipts don't show repeats on other level seeds. "
                "`dsbuild validate --depth records` finds them.\n"
            )


def _format_return(part: PolicyReturns | None) -> str:
    if part is None:
        return "-"
    scaled = "" if part.normalized_return is None else f" ({part.normalized_return:.2f})"
    return f"{part.mean_return:.2f}{scaled}"


def _describe_frames(datasets: Sequence[Totals]) -> str:
    about = "about " if any(totals.sampled for totals in datasets) else ""
    lines = []
    for kind, frames in count_frames(datasets).items():
        parts = [f"{k} {about}{n:,} ({n / frames.total():.1%})" for k, n in frames.items() if n]
        lines.append(printable(f"by {kind}: {', '.join(parts) or 'none'}"))
    return "\n".join(lines)


def _facts(manifest: Manifest) -> Iterator[tuple[str, str]]:
    spec, splits = manifest.spec, manifest.splits.values()
    was_played = spec.capabilities.can("play")
    if len(spec.policy) > 1:
        lines = []
        for label in spec.policies:
            parts = [split.policies[label] for split in splits if label in split.policies]
            episodes = sum(part.num_episodes for part in parts)
            wins = sum(part.outcomes.get("success", 0) for part in parts)
            rate = "" if manifest.success_rate is None else f", {ratio(wins, episodes):.1%} success"
            lines.append(f"{printable(label)}: {counted(episodes, 'episode')}{rate}")
        yield "policies", "\n".join(lines)
    if was_played and any(spec.levels(split).ranges != (LEVEL_RANGES[split],) for split in SPLITS):
        yield "levels", "; ".join(f"{s} {spec.levels(s).brief() or 'none'}" for s in SPLITS)
    rejected = sum((Counter(dict(split.rejections)) for split in splits), Counter[str]())
    if was_played:
        reasons = ", ".join(f"{n:,} for their {why}" for why, n in rejected.items())
        yield "rejected", reasons or "none"
    lost = sum((Counter(dict(split.dropped)) for split in splits), Counter[str]())
    dropped = (
        f"{lost['frames']:,} frames and {lost['rewards']:,} rewards by tail drop, "
        f"which left {lost['episodes']:,} episodes without a record"
    )
    if was_played or lost:
        yield "dropped", dropped if lost else "nothing"
    if truth := manifest.ground_truth:
        yield "ground truth", f"{', '.join(truth.kinds)} of {', '.join(truth.classes)}"
        if omitted := sum(split.omitted_entities for split in splits):
            yield "omitted", f"{omitted:,} entities, beyond the {truth.max_entities} of a row"
    if spec.observations:
        yield "observations", printable(", ".join(spec.observations))
    tail = "" if manifest.adopted else f", tail {spec.tail}"
    yield "chunks", f"of up to {spec.chunk_size} rows{tail}"
    indexing = INDEXINGS[spec.indexing]
    yield "indexing", f"{spec.indexing}: {indexing.meaning}.\n{indexing.warning}".rstrip()
    if (last := manifest.terminal_frame) != "real" or was_played:
        yield "terminal_frame", f"{last}: {_LAST_FRAMES[last]}"
    for flaw in manifest.provenance.not_reproducible:
        yield "reproducible", f"no: {printable(flaw)}"
    yield "content_sha256", manifest.content_sha256


def format_bytes(size: float) -> str:
    return f"{size:.0f}B" if size < 1000 else str(tqdm.format_sizeof(size, "B"))
