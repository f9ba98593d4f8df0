"""The four depths, one after the other."""

from collections.abc import Iterable, Iterator

from dsbuild.checks.contents import check_contents, inspect_parts
from dsbuild.checks.crew import Crew
from dsbuild.checks.findings import DEPTHS, Depth, Finding, Report, in_order
from dsbuild.checks.foreign import audit, is_foreign, without_receipts
from dsbuild.checks.layouts import check_layouts
from dsbuild.checks.ledger import Ledger, read_ledger
from dsbuild.checks.listing import check_shards
from dsbuild.checks.replay import Sample, check_replay, require_engine
from dsbuild.errors import UsageError, suggest
from dsbuild.manifest.folder import Folder


def validate_folder(
    folder: Folder,
    depth: Depth,
    crew: Crew,
    sample: Sample | None = None,
    allowed: Iterable[str] = (),
) -> Report:
    if depth not in DEPTHS:
        raise UsageError(f"unknown depth {depth!r}; {suggest(str(depth), DEPTHS)}")
    if sample and depth != "replay":
        raise UsageError("a sample chooses the episodes to replay; add `--depth replay`")
    if sample and sample.episodes < 1:
        raise UsageError(f"sample should be at least 1, not {sample.episodes}")
    if is_foreign(folder):
        if depth == "replay":
            raise without_receipts(folder, "replayed")
        return Report(in_order(audit(folder, depth, crew).findings))
    ledger = read_ledger(folder, crew)
    if depth == "replay" and ledger.frozen:
        require_engine(folder, ledger.frozen, allowed)  # before hours of hashing, not after
    return Report(in_order(_check(ledger, depth, crew, sample)))


def _check(ledger: Ledger, depth: Depth, crew: Crew, sample: Sample | None) -> Iterator[Finding]:
    folder, frozen = ledger.folder, ledger.frozen
    yield from ledger.findings
    yield from check_listed_shards(ledger, crew, hashes=depth != "files")
    if frozen is None or depth in ("files", "hashes"):
        return
    inspections = inspect_parts(folder, frozen, ledger.parts, crew)
    yield from check_contents(inspections)
    yield from check_layouts(frozen.spec, inspections, ledger.fixes, crew)
    if depth == "replay":
        yield from check_replay(folder, frozen, ledger.parts, sample, crew)


def check_listed_shards(ledger: Ledger, crew: Crew, *, hashes: bool) -> list[Finding]:
    files = [file for file, _ in ledger.shards.values()]
    return check_shards(ledger.folder, files, lambda p: ledger.shards[p][1], crew, hashes=hashes)
