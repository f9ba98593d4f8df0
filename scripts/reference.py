"""Writes what is derived from the models: the JSON Schemas, and two tables in the docs.

Run it with `make reference`. A test fails when its output is out of date.
"""

import json
import re
from pathlib import Path

from dsbuild.cli.spec_flags import default_text, metavar
from dsbuild.format.derived import ColumnNames, DerivedColumn
from dsbuild.format.document import Document
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.manifest import Collection, Manifest
from dsbuild.format.receipt import Receipt
from dsbuild.format.worker_metadata import WorkerMetadata
from dsbuild.spec import Spec
from dsbuild.spec.classes import classes_of
from dsbuild.spec.games import MODES

ROOT = Path(__file__).parent.parent
DOCUMENTS: dict[str, type[Document]] = {
    "spec": FrozenSpec,
    "receipt": Receipt,
    "worker_metadata": WorkerMetadata,
    "manifest": Manifest,
    "collection": Collection,
    "column": DerivedColumn,
    "column_names": ColumnNames,
}


def generated_files() -> dict[Path, str]:
    files = {
        ROOT / f"manifests/schemas/{name}.schema.json": _schema(document)
        for name, document in DOCUMENTS.items()
    }
    tables = {"docs/building.md": _field_table(), "docs/reference.md": _class_table()}
    return files | {ROOT / page: _with_table(ROOT / page, rows) for page, rows in tables.items()}


def _with_table(page: Path, rows: list[str]) -> str:
    """The page's text, with these rows in place of the table that has the same header."""
    table = re.compile(rf"^{re.escape(rows[0])}\n(\|.*\n)+", re.MULTILINE)
    return table.sub(lambda _: "\n".join(rows) + "\n", page.read_text(), count=1)


def _schema(document: type[Document]) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | document.model_json_schema(), indent=2) + "\n"


def _field_table() -> list[str]:
    rows = ["| key | default | meaning |", "| --- | --- | --- |"]
    for name, field in Spec.model_fields.items():
        default = default_text(name) and f"`{default_text(name)}`"
        choices, meaning = metavar(name).split("|"), str(field.description)
        if len(choices) > 1 and f"`{choices[-1]}`" not in meaning:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        rows.append(f"| `{name}` | {default} | {meaning} |")
    return rows


def _class_table() -> list[str]:
    rows = ["| game | classes from 2 on |", "| --- | --- |"]
    for game in MODES:
        names = ", ".join(f"`{name}`" for name in list(classes_of(game, {}))[2:])
        rows.append(f"| {game} | {names} |")
    return rows


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
