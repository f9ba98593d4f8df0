import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dsbuild
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.locations.findings import DEPTHS, SEVERITIES
from tests.checking.damage import SHARD, flip, found, snapshot
from tests.datasets import SMALL, read_records
from tests.engines.toys import TOY

TOYS = SMALL | {"env": TOY, "policy": "random", "chunk_size": 4}


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_sound_dataset_passes_and_nothing_is_written(dataset, depth):
    before = snapshot(dataset)
    assert found(dataset, depth) == found(dataset, depth, "warning") == set()
    assert snapshot(dataset) == before


@pytest.mark.parametrize("tail", ["keep", "overlap", "pad", "drop"])
@pytest.mark.parametrize("indexing", ["dreamer_t+1", "action_t", "action_t_reward_t-1"])
def test_every_indexing_and_tail_passes(tmp_path, indexing, tail):
    spec = TOYS | {"indexing": indexing, "tail": tail, "chunk_size": 8, "chunks_per_file": 3}
    dsbuild.build(spec | {"env_options": {"actions": "continuous"}}, tmp_path, jobs=1)
    report = dsbuild.validate(tmp_path, depth="replay", allow_import=["tests.engines.toys"])
    assert report.findings == ()


def test_leftovers_are_not_damage(cli, dataset):
    names = [".tmp/host.1.0123456789abcdef.tmp", "notes.txt", "receipts/val/x"]
    for name in names:
        (dataset / name).write_text("x")
    assert cli("validate", dataset).exit_code == 0
    assert found(dataset, severity="info") == {("leftover", name) for name in names}
    assert found(dataset, severity="warning") == set()


def test_whatever_lies_among_the_shards_is_a_warning(cli, dataset):
    expected = {
        ("stray-file", "train/w00_data_000000.array_record.part"),
        ("stray-file", "test/Thumbs.db"),
        ("hidden-shard", "val/._w00_data_000000.array_record"),
    }
    for _, name in expected:
        (dataset / name).write_text("x")
    assert cli("validate", dataset).exit_code == 0
    assert found(dataset, "files", severity="warning") == expected


def test_a_read_only_dataset_behind_a_link_validates(dataset, tmp_path):
    subprocess.run(["chmod", "-R", "a-w", dataset], check=True)
    (tmp_path / "link").symlink_to(dataset)
    assert dsbuild.validate(tmp_path / "link").findings == ()
    subprocess.run(["chmod", "-R", "u+w", dataset], check=True)


def test_a_dataset_made_of_links_validates(pristine, tmp_path):
    shutil.copytree(pristine, tmp_path / "links", copy_function=lambda a, b: Path(b).symlink_to(a))
    assert found(tmp_path / "links", "records") == set()
    assert "linked-outside" in {code for code, _ in found(tmp_path / "links", severity="info")}


def test_json_saved_by_an_editor_on_windows_validates(dataset):
    for path in dataset.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert dsbuild.validate(dataset).findings == ()


def test_repeats_within_a_split_are_summed_in_one_finding(tmp_path):
    spec = {"env": "maze", "levels_train": "0-1", "policy": "random", "max_episode_length": 1}
    spec |= {"total_episodes_train": 30, "total_episodes_val": 0, "total_episodes_test": 0}
    dsbuild.build(spec, tmp_path, jobs=1)
    repeats = 30 - len({record["raw_video"] for record in read_records(tmp_path, "train")})
    [finding] = dsbuild.validate(tmp_path, depth="records").findings
    assert (finding.code, finding.severity) == ("repeats", "info")
    assert f"{repeats} of 30 records" in finding.message


def test_equal_pixels_in_two_splits_are_each_a_warning(tmp_path):
    blank = {"env": "bigfish", "env_options": {"use_backgrounds": False}, "resize": "1x1"}
    dsbuild.build(SMALL | blank | {"policy": "random", "max_episode_length": 1}, tmp_path, jobs=1)
    assert found(tmp_path, "records") == set()
    assert {code for code, _ in found(tmp_path, "records", "warning")} == {"equal-pixels"}


def test_json_output_has_the_documented_shape(cli, dataset):
    assert json.loads(cli("validate", dataset, "--json").stdout) == {"ok": True, "findings": []}
    flip(dataset / SHARD, 1000)
    result = cli("validate", dataset, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (1, False)
    assert "dsbuild repair" in report["findings"][0].pop("message")
    assert report["findings"] == [{"code": "shard-hash", "severity": "error", "path": SHARD}]


def test_a_file_name_cannot_steer_the_terminal(cli, dataset):
    (dataset / "train/\x1b]0;x\n\udcff.array_record").touch()
    assert r"train/\x1b]0;x\n\udcff.array_record" in cli("validate", dataset).stdout


def test_several_processes_find_the_same(tmp_path):
    dsbuild.build(TOYS, tmp_path, jobs=1)
    flip(tmp_path / SHARD, 200)
    alone, together = (dsbuild.validate(tmp_path, depth="records", jobs=n) for n in (1, 2))
    assert alone == together
    assert not together.ok


def test_a_sample_replays_that_many_episodes_chosen_by_its_seed(pristine, monkeypatch):
    def decoded(**options):
        levels, decode = [], EpisodeEntry.trajectory
        with monkeypatch.context() as patch:
            patch.setattr(
                EpisodeEntry, "trajectory", lambda e, i: levels.append(e.level_seed) or decode(e, i)
            )
            assert dsbuild.validate(pristine, **options).ok
        return levels

    before = len(decoded(depth="records"))
    first, same, other = (decoded(depth="replay", sample=4, seed=s)[before:] for s in (0, 0, 1))
    assert len(first) == len(other) == 4 and first == same != other


def test_no_engine_is_loaded_to_merge_or_to_hash(dataset):
    code = (
        "import dsbuild, pathlib, sys; dsbuild.merge(sys.argv[1]); "
        "assert dsbuild.validate(sys.argv[1]).ok; "
        "assert not {'dsbuild.engines.procgen.engine', 'envpool', 'gymnasium'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, dataset]).returncode == 0


@pytest.mark.parametrize(
    "command", [["validate", "--depth=replay"], ["repair"]], ids=lambda c: c[0]
)
def test_a_module_that_only_the_dataset_names_needs_consent(cli, tmp_path, monkeypatch, command):
    (tmp_path / "my_env.py").write_text("import tests.engines.toys")
    monkeypatch.syspath_prepend(tmp_path)
    folder = tmp_path / "data"
    dsbuild.build(TOYS | {"env": "gymnasium:my_env:Toy-v0"}, folder, jobs=1)
    del sys.modules["my_env"]
    (folder / SHARD).unlink()
    assert "--allow-import=my_env" in cli("validate", folder, "--depth=records").stdout
    refused = cli(*command, folder, "--allow-import=other")
    assert refused.exit_code == 2
    assert "--allow-import my_env" in refused.stderr
    assert "my_env" not in sys.modules
    assert cli("repair", folder, "--allow-import=my_env").exit_code == 0
    assert cli(*command, folder, "--allow-import=my_env").exit_code == 0
    del sys.modules["my_env"]


@pytest.mark.parametrize("command", ["validate", "repair", "merge"])
def test_a_folder_without_a_dataset_is_a_clear_error(cli, tmp_path, command):
    assert "is not a dataset" in cli(command, tmp_path).stderr
    assert "is not a folder" in cli(command, tmp_path / "typo").stderr
    assert cli(command, "ftp://host/data").exit_code == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "options", [{"depth": "hash"}, {"sample": 3}, {"depth": "replay", "sample": 0}, {"jobs": 0}]
)
def test_bad_options_are_usage_errors(pristine, options):
    with pytest.raises(dsbuild.UsageError):
        dsbuild.validate(pristine, **options)


def test_the_manual_lists_every_code_with_its_severity():
    page = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| (error|warning|info) \|", page, re.MULTILINE)
    assert {
        code: kind for codes, kind in rows for code in re.findall("`(.*?)`", codes)
    } == SEVERITIES
