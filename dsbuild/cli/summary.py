"""A finished dataset, in a few lines of text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import click
from tqdm import tqdm

from dsbuild.format.folder import Folder
from dsbuild.format.frame_counts import FrameCounts, count_frames
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.manifest import AdoptedManifest, Manifest
from dsbuild.format.returns import PolicyReturns, count_returns
from dsbuild.format.tally import ratio
from dsbuild.locations.members import Member, members_of
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.level_sets import LEVEL_RANGES
from dsbuild.spec.model import describe_env
from dsbuild.system.errors import DataError, counted, printable
from dsbuild.system.tables import table

_MAX_RECEIPTS = 500
"""A summary reads no more than these, so that it is quick on a dataset of any size."""
_LAST_FRAMES = {
    "real": "every episode ends on its own last frame",
    "repeated": "an episode's last row repeats the frame before; --engine envpool has real ones",
}


def print_summary(
    folder: Folder, manifest: Manifest | AdoptedManifest | dict[str, Manifest]
) -> None:
    if isinstance(manifest, dict):
        _print_collection(folder, manifest)
        return
    height, width, _ = manifest.frame_shape
    if isinstance(manifest, AdoptedManifest):
        click.echo(f"{folder}: adopted from another tool, {height}x{width}\n")
        _print_adopted(manifest)
        return
    spec = manifest.spec
    env = describe_env(spec)
    click.echo(
        f"{folder}: {env} on the {spec.engine} engine, {height}x{width}, "
        f"played by {' + '.join(spec.policies)}\n"
    )
    _print_built(folder, manifest)


def print_finished(folder: Folder) -> None:
    """Print the summary of a dataset or a collection, from its files."""
    print_members(folder, members_of(folder).published())


def print_members(folder: Folder, members: Sequence[Member]) -> None:
    games = {m.name: m.manifest for m in members if m.name and isinstance(m.manifest, Manifest)}
    print_summary(folder, games or members[0].manifest)


def _print_collection(folder: Folder, manifests: Mapping[str, Manifest]) -> None:
    click.echo(f"{folder}: a collection of {counted(len(manifests), 'game')}\n")
    rows: list[list[object]] = [
        [game, manifest.spec.distribution_mode, *_totals([manifest]), manifest.content_sha256[:12]]
        for game, manifest in manifests.items()
    ]
    header = ["game", "mode", "episodes", "frames", "shards", "size", "success rate", "content"]
    click.echo(table([header, *rows, ["all", "", *_totals(manifests.values()), ""]]) + "\n")
    _print_returns({game: (folder / game, each) for game, each in manifests.items()})
    for label, text in _frame_facts([(folder / game, each) for game, each in manifests.items()]):
        _print_fact(label, text)


def _totals(manifests: Iterable[Manifest]) -> list[object]:
    splits = [split for manifest in manifests for split in manifest.splits.values()]
    files = [file for split in splits for file in split.files]
    episodes = sum(split.num_episodes for split in splits)
    wins = sum(split.outcomes.get("success", 0) for split in splits)
    frames, size = sum(split.num_frames for split in splits), sum(file.size_bytes for file in files)
    return [episodes, frames, len(files), format_bytes(size), f"{ratio(wins, episodes):.1%}"]


def quick_frame_counts(datasets: Sequence[tuple[Folder, Manifest]]) -> FrameCounts | None:
    """The counts, or None if a receipt is damaged, which is for `validate` to explain."""
    try:
        return count_frames(datasets, max(1, _MAX_RECEIPTS // len(datasets)))
    except DataError:
        return None


def quick_returns(folder: Folder, manifest: Manifest, datasets: int = 1) -> list[PolicyReturns]:
    """The returns of one of so many datasets. Empty if a receipt is damaged."""
    try:
        return list(count_returns(folder, manifest, max(1, _MAX_RECEIPTS // datasets // 3)))
    except DataError:
        return []


def _print_returns(datasets: Mapping[str, tuple[Folder, Manifest]]) -> None:
    """A row for each game and policy. A dataset that stands alone has the name ""."""
    rows, is_exact = [], True
    for game, (folder, manifest) in datasets.items():
        found = quick_returns(folder, manifest, len(datasets))
        is_exact &= all(part.exact for part in found)
        for policy in manifest.spec.policies:
            if own := {part.split: part for part in found if part.policy == policy}:
                repeats = sum(part.num_repeats for part in own.values())
                share = repeats / sum(part.num_episodes for part in own.values())
                cells = (_format_return(own.get(split)) for split in SPLITS)
                rows.append([printable(f"{game} {policy}".lstrip()), *cells, f"{share:.1%}"])
    if rows:
        click.echo(table([["mean return (normalised)", *SPLITS, "repeated episodes"], *rows]))
        sampled = "These are from a sample of the episodes, which misses some repeats.\n"
        click.echo("" if is_exact else sampled)
        if any(m.schema_version < 4 and not m.spec.game for _, m in datasets.values()):
            click.echo(
                "This format's receipts don't show repeats on other level seeds. "
                "`dsbuild validate --depth records` finds them.\n"
            )


def _format_return(part: PolicyReturns | None) -> str:
    if part is None:
        return "-"
    scaled = "" if part.normalized_return is None else f" ({part.normalized_return:.2f})"
    return f"{part.mean_return:.2f}{scaled}"


def _frame_facts(datasets: Sequence[tuple[Folder, Manifest]]) -> Iterator[tuple[str, str]]:
    if counts := quick_frame_counts(datasets):
        about = "" if counts.exact else "about "
        lines = []
        total = sum(counts.by_policy.values())
        kinds = {"policy": counts.by_policy.items(), "outcome": counts.by_outcome.items()}
        for kind, frames in kinds.items():
            parts = [f"{k} {about}{n:,} ({n / total:.1%})" for k, n in frames if n]
            lines.append(printable(f"by {kind}: {', '.join(parts) or 'none'}"))
        yield "frames", "\n".join(lines)


def _print_adopted(manifest: AdoptedManifest) -> None:
    rows: list[list[object]] = [["split", "rows", "chunks", "shards", "size"]]
    for name, split in manifest.splits.items():
        size = format_bytes(sum(file.size_bytes for file in split.files))
        rows.append([name, split.num_rows, split.num_chunks, len(split.files), size])
    click.echo(table(rows) + "\n")
    _print_fact("indexing", _explain_indexing(manifest.indexing))
    _print_fact("root_sha256", manifest.root_sha256)


def _print_built(folder: Folder, manifest: Manifest) -> None:
    outcomes = list(manifest.outcomes)
    header = ["split", "episodes", "frames", "chunks", "shards", "size", *outcomes, "success rate"]
    rows = [
        [
            name,
            *(split.num_episodes, split.num_frames, split.num_chunks, len(split.files)),
            format_bytes(sum(file.size_bytes for file in split.files)),
            *(split.outcomes.get(outcome, 0) for outcome in outcomes),
            "-"
            if split.success_rate is None or not split.num_episodes
            else f"{split.success_rate:.1f}%",
        ]
        for name, split in manifest.splits.items()
    ]
    click.echo(table([header, *rows]) + "\n")
    _print_returns({"": (folder, manifest)})
    for label, text in (*_frame_facts([(folder, manifest)]), *_facts(manifest)):
        _print_fact(label, text)


def _explain_indexing(name: str) -> str:
    return f"{name}: {INDEXINGS[name].meaning}.\n{INDEXINGS[name].warning}".rstrip()


def _print_fact(label: str, text: str) -> None:
    click.echo(f"{label:<16}" + text.replace("\n", "\n" + " " * 16))


def _facts(manifest: Manifest) -> Iterator[tuple[str, str]]:
    spec, splits = manifest.spec, manifest.splits.values()
    if len(spec.policy) > 1:
        lines = []
        for label in spec.policies:
            parts = [split.policies[label] for split in splits if label in split.policies]
            episodes = sum(part.num_episodes for part in parts)
            wins = sum(part.outcomes.get("success", 0) for part in parts)
            rate = "" if manifest.success_rate is None else f", {ratio(wins, episodes):.1%} success"
            lines.append(f"{label}: {episodes:,} episodes{rate}")
        yield "policies", "\n".join(lines)
    if any(spec.levels(split).ranges != (LEVEL_RANGES[split],) for split in SPLITS):
        yield "levels", "; ".join(f"{s} {spec.levels(s).brief() or 'none'}" for s in SPLITS)
    rejected = sum((Counter(dict(split.rejections)) for split in splits), Counter[str]())
    yield "rejected", ", ".join(f"{n:,} for their {why}" for why, n in rejected.items()) or "none"
    lost = sum((Counter(dict(split.dropped)) for split in splits), Counter[str]())
    dropped = (
        f"{lost['frames']:,} frames and {lost['rewards']:,} rewards by tail drop, "
        f"which left {lost['episodes']:,} episodes without a record"
    )
    yield "dropped", dropped if lost else "nothing"
    if truth := manifest.ground_truth:
        yield "ground truth", f"{', '.join(truth.kinds)} of {', '.join(truth.classes)}"
        if omitted := sum(split.omitted_entities for split in splits):
            yield "omitted", f"{omitted:,} entities, beyond the {truth.max_entities} of a row"
    if spec.observations:
        yield "observations", printable(", ".join(spec.observations))
    yield "chunks", f"of up to {spec.chunk_size} rows, tail {spec.tail}"
    yield "indexing", _explain_indexing(spec.indexing)
    yield "terminal_frame", f"{manifest.terminal_frame}: {_LAST_FRAMES[manifest.terminal_frame]}"
    for flaw in manifest.provenance.not_reproducible:
        yield "reproducible", f"no: {printable(flaw)}"
    yield "content_sha256", manifest.content_sha256


def format_bytes(size: float) -> str:
    return f"{size:.0f}B" if size < 1000 else str(tqdm.format_sizeof(size, "B"))
