"""The flags that choose episodes, and the file of `--episodes`."""

import csv
import io

import pytest

import dsbuild
from tests.reading.samples import STATIC, built


def exported(folder):
    return sorted(f"{path.parent.name} {path.stem[8:]}" for path in folder.glob("*/episode_*"))


@pytest.fixture
def rows(cli):
    """The header, and the rows of train 2, train 11 and val 1."""
    header, *rows = csv.reader(io.StringIO(cli("info", built(STATIC), "--episodes").stdout))
    return [header, rows[2], rows[11], rows[15]]


def test_policy_and_outcome_choose_episodes(export):
    folder = export(built(STATIC), "npy", "--policy=two", "--outcome=success", "--split=train")
    episodes = dsbuild.open(built(STATIC))["train"].episodes()
    wanted = [f"train {e.index}" for e in episodes if (e.policy, e.outcome) == ("two", "success")]
    assert exported(folder) == sorted(wanted) != []


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ("", {}),
        ("\ufeff", {"delimiter": ";"}),
        ("My best episodes\n\n", {"delimiter": "\t", "lineterminator": "\r"}),
        ("", {"quoting": csv.QUOTE_ALL}),
    ],
)
def test_a_file_is_read_as_spreadsheets_save_it(start, options, rows, export, tmp_path):
    with (path := tmp_path / "best.csv").open("w", encoding="utf-8", newline="") as file:
        file.write(start)
        header, *others = ([*reversed(row), ""] for row in rows)
        csv.writer(file, **options).writerows([header, *reversed(others), [""] * len(header)])
    folder = export(built(STATIC), "npy", "--episodes", path)
    assert exported(folder) == ["train 11", "train 2", "val 1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train,2\n", "has no column episode_index"),
        ("episode_index\n", "names no episode"),
        ("episode_index\n5\n1\n", "line 3: episode 1 may be that of the train split"),
        ("split,episode_index\nval,2\n", "line 2: no episode to export has split 'val'"),
        ("episode_index,level_seed\n2,7\n", "has episode_index '2', level_seed '7'"),
        ("episode_index,policy\n2,three\n", "policy 'three'"),
        ("episode_index,level_seed\n2,1.07E+09\n", "level_seed should be a whole number"),
        ("episode_index\n2.000\n", "episode_index should be a whole number"),
        ("episode_index,note\n2,caf\udce9\n", "save it as CSV UTF-8"),
    ],
)
def test_a_row_that_names_no_single_episode_is_refused(text, message, tmp_path):
    (path := tmp_path / "rows.csv").write_text(text, errors="surrogateescape")
    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.export(built(STATIC), tmp_path / "out", format="npy", episodes=path)


def test_rows_find_their_dataset_among_several(rows, cli, tmp_path):
    (path := tmp_path / "rows.csv").write_text("\n".join(map(",".join, rows)))
    sources = built(STATIC, seed=2), built(STATIC)
    result = cli("export", *sources, "--format=npy", "--episodes", path, "-o", tmp_path / "out")
    assert exported(tmp_path / "out") == ["train 11", "train 2", "val 1"], result.output


@pytest.mark.parametrize(("name", "is_found"), [("moved/data", True), ("miner", False)])
def test_a_row_finds_a_moved_dataset_but_not_another_game(name, is_found, rows, cli, tmp_path):
    header, row, *_ = rows
    row[header.index("dataset")] = name
    (path := tmp_path / "rows.csv").write_text("\n".join(map(",".join, [header, row])))
    cli("export", built(STATIC), "--format=npy", "--episodes", path, "-o", tmp_path / "out")
    assert exported(tmp_path / "out") == (["train 2"] if is_found else [])
