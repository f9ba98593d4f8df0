"""The CSV of `info --episodes` in a spreadsheet: text stays text, and `export` reads it back."""

import csv
import io

import pytest

import dsbuild
from tests.reading.samples import STATIC

CELLS = {
    "=1+1": "'=1+1",
    "+noise": "'+noise",
    "-noise": "'-noise",
    "@SUM(A1)": "'@SUM(A1)",
    "\t=2": "'\t=2",
    "\r=3": "'\r'=3",
    " =4": "' =4",
    "'quoted'": "''quoted'",
    "a;=5;": "a;'=5;",
    "0.10": "'0.10",
    "1e6": "'1e6",
    "2024-01-05": "'2024-01-05",
    "true": "'true",
    "ppo-2": "ppo-2",
    "100k": "100k",
    'it\'s "b", =6': 'it\'s "b", =6',
}
"""Each label, and its cell."""


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    policies = [{"name": "random", "label": label} for label in CELLS]
    spec = STATIC | {"policy": policies, "total_episodes_train": 64, "total_episodes_val": 0}
    dsbuild.build(spec, (parent := tmp_path_factory.mktemp("csv")) / "=data", jobs=1)
    return parent


@pytest.fixture
def printed(parent, cli, monkeypatch):
    monkeypatch.chdir(parent)
    return cli("info", "=data", "--episodes").stdout_bytes.decode()


def parsed(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect))


def test_text_is_marked_as_text_and_numbers_are_not(printed):
    header, *rows = parsed(printed)
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    table = dsbuild.open("=data")["train"].table()
    assert list(columns["policy"]) == [CELLS[label] for label in table["policy"]]
    assert set(columns["policy"]) == set(CELLS.values()) and set(columns["dataset"]) == {"'=data"}
    assert list(map(float, columns["total_reward"])) == table["total_reward"].tolist()
    assert table["total_reward"].min() < 0


def test_no_formula_appears_where_semicolons_separate_cells(printed):
    cells = [cell for row in parsed(printed, delimiter=";") for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize("has_marks", [True, False])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_export_reads_it_with_or_without_the_marks(printed, has_marks, delimiter, tmp_path):
    header, *rows = parsed(printed)
    bare = {} if has_marks else {"'=data": "=data"} | {cell: label for label, cell in CELLS.items()}
    with (path := tmp_path / "saved.csv").open("w", newline="") as file:
        rows = [[bare.get(cell, cell) for cell in row] for row in rows[1:]]
        csv.writer(file, delimiter=delimiter).writerows([header, *rows])
    out = dsbuild.export("=data", tmp_path / "out", format="npy", episodes=path)
    assert {path.stem for path in out.glob("train/e*")} == {f"episode_{n}" for n in range(1, 64)}


def test_a_marked_name_finds_its_dataset(parent, tmp_path):
    (path := tmp_path / "rows.csv").write_text("dataset,episode_index\n'=data,3\n")
    out = dsbuild.export(parent / "=data", tmp_path / "out", format="npy", episodes=path)
    assert [path.stem for path in out.glob("train/e*")] == ["episode_3"]
