"""Giving a source the providers that keep rows in column files."""

from pathlib import Path
from typing import cast

from dsbuild.reading.sources.cache import Cache
from dsbuild.reading.sources.derived import ColumnVersions as ColumnVersions
from dsbuild.reading.sources.derived import DerivedColumns
from dsbuild.reading.sources.source import Source


def add_stores(source: Source, cache: Path | None, versions: ColumnVersions) -> None:
    """Give a source its derived columns and its cache. No row is read until they are used."""
    source.derived = DerivedColumns(versions, source.split, source.decoder.columns, cache)
    if cache is not None:
        own = Cache(cache, source.member, source.receipts, source.decoder, source._replay)
        source.use_cache(own, cache)


def derived_store(source: Source) -> DerivedColumns:
    return cast(DerivedColumns, source.derived)


def derived_columns(source: Source) -> list[str]:
    """The derived columns that have all of the source's episodes."""
    return [] if source.derived is None else derived_store(source).complete()
