"""`dsbuild merge`."""

import click

from dsbuild.checks.crew import Crew
from dsbuild.checks.merging import merge_folder
from dsbuild.cli.check_flags import folder_argument, jobs_option
from dsbuild.cli.progress import Bar
from dsbuild.cli.summary import READERS, format_bytes, print_summary, table
from dsbuild.manifest.folder import Folder
from dsbuild.manifest.manifest import AdoptedManifest


@click.command("merge")
@folder_argument
@jobs_option
def command(folder: Folder, jobs: int | None) -> None:
    """Write the manifest of finished workers, or adopt another tool's shards.

    Adopting audits every record, adds manifest.json, and changes no other file.
    """
    manifest = merge_folder(folder, Crew(jobs, Bar))
    if isinstance(manifest, AdoptedManifest):
        print_adopted(folder, manifest)
    else:
        print_summary(folder, manifest)


def print_adopted(folder: Folder, manifest: AdoptedManifest) -> None:
    height, width, _ = manifest.frame_shape
    click.echo(f"{folder}: adopted from another tool, {height}x{width}\n")
    rows = [
        [
            *(name, split.num_rows, split.num_chunks, len(split.files)),
            format_bytes(sum(file.size_bytes for file in split.files)),
        ]
        for name, split in manifest.splits.items()
    ]
    click.echo(table([["split", "rows", "chunks", "shards", "size"], *rows]) + "\n")
    indexing = f"{manifest.indexing}: {READERS[manifest.indexing]}"
    for label, text in (("indexing", indexing), ("root_sha256", manifest.root_sha256)):
        click.echo(f"{label:<16}" + text.replace("\n", "\n" + " " * 16))
