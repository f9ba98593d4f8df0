"""Growing a dataset."""

import json
import shutil
from pathlib import Path

import pytest

import dsbuild
from dsbuild.building.executors.interface import WorkerChoice
from dsbuild.building.executors.local import LocalExecutor
from dsbuild.building.extension import plan_extension
from dsbuild.format.folder import Folder
from dsbuild.play.recorder import Recording
from tests.datasets import SMALL, files_in, flags, read_json, reproducible_bytes

RELEASE_1 = Path(__file__).parents[1] / "fixtures/release_1"
TOTALS = {"total_episodes_train": 14, "total_episodes_val": 4}


@pytest.fixture(scope="module")
def direct(tmp_path_factory):
    return dsbuild.build(SMALL | TOTALS, tmp_path_factory.mktemp("direct"), jobs=1)


@pytest.fixture
def under_way(dataset):
    dsbuild.extend(dataset, **TOTALS, num_workers=2, worker_ids=[3], jobs=1)
    return dataset


def test_only_new_episodes_are_played_and_the_records_are_a_direct_builds(
    dataset, direct, monkeypatch
):
    old = {path: path.read_bytes() for path in dataset.rglob("*w*_*") if path.is_file()}
    played, finish = [], Recording.finish
    monkeypatch.setattr(Recording, "finish", lambda *a: played.append(a[1]) or finish(*a))
    dsbuild.extend(dataset, total_episodes_train=11, num_workers=3, jobs=1)
    manifest = dsbuild.extend(dataset, **TOTALS, num_workers=1, jobs=1)

    assert played == [9, 10, 11, 12, 13, 3]
    assert manifest.content_sha256 == direct.content_sha256 and manifest.spec.num_workers == 6
    assert len(old) > 10 and all(path.read_bytes() == data for path, data in old.items())
    assert not [
        f for f in dsbuild.validate(dataset, depth="replay").findings if f.severity != "info"
    ]
    assert [episode.index for episode in dsbuild.open(dataset)["train"].episodes()] == [*range(14)]
    assert read_json(dataset / "spec.json")["schema_version"] == 4


def test_readers_get_the_old_data_until_it_is_complete(cli, under_way, pristine, direct):
    assert dsbuild.open(under_way).manifest == dsbuild.open(pristine).manifest
    assert len(dsbuild.open(under_way)["train"].episodes()) == 9
    for command in ("info", "validate", "merge"):
        assert "extension is under way" in cli(command, under_way).output
    status = json.loads(cli("info", under_way, "--json").stdout)
    assert (status["state"], status["splits"]["train"]) == ("extending", {"num_episodes": 11})
    assert cli("extend", under_way, "--jobs=1").exit_code == 0
    assert dsbuild.open(under_way).manifest.content_sha256 == direct.content_sha256


def test_an_unfinished_extension_can_be_extended(under_way):
    manifest = dsbuild.extend(under_way, total_episodes_test=4, num_workers=1, jobs=1)
    assert [split.num_episodes for split in manifest.splits.values()] == [14, 4, 4]


@pytest.mark.filterwarnings("ignore:.*extension is under way")
@pytest.mark.parametrize("is_complete", [False, True])
def test_old_and_new_shards_are_repaired(under_way, is_complete):
    if is_complete:
        dsbuild.build(None, under_way, jobs=1)
    before, metadata = reproducible_bytes(under_way), under_way / "metadata_worker_01.json"
    fields = read_json(metadata) | {"run": None}
    for path in [metadata, *under_way.glob("train/w0[03]_data_000000.*")]:
        path.unlink()
    assert len(dsbuild.repair(under_way, jobs=1).rebuilt) == 2
    assert reproducible_bytes(under_way) == before and read_json(metadata) | {"run": None} == fields


def test_a_receipt_that_changed_meanwhile_keeps_the_old_manifest(under_way, pristine):
    receipt = under_way / "receipts/train/w00_data_000000.json"
    receipt.write_text(receipt.read_text().replace('"actions":"7', '"actions":"8', 1) + " ")
    with pytest.raises(dsbuild.DataError, match="w00_data_000000"):
        dsbuild.extend(under_way, jobs=1)
    assert read_json(under_way / "manifest.json") == read_json(pristine / "manifest.json")


@pytest.mark.official_engine
def test_a_dataset_of_the_first_release_grows_in_frames(tmp_path):
    folder = shutil.copytree(RELEASE_1 / "ppo", tmp_path / "old")
    frames = dsbuild.open(folder).manifest.splits["train"].num_frames * 2
    manifest = dsbuild.extend(folder, total_frames_train=frames, num_workers=1, jobs=1)
    direct = dsbuild.build(folder / "spec.json", tmp_path / "new", jobs=1)
    assert manifest.content_sha256 == direct.content_sha256 and dsbuild.validate(folder).ok
    assert manifest.splits["train"].num_frames == pytest.approx(frames, rel=0.25)
    assert dsbuild.extend(folder, total_frames_train=frames) == manifest


@pytest.mark.official_engine
def test_a_pilot_reads_the_episodes_that_are_built_and_plays_on_from_the_first_gap(
    dataset, tmp_path, monkeypatch
):
    dsbuild.extend(dataset, total_episodes_train=13, num_workers=2, worker_ids=[3], jobs=1)
    played, finish = [], Recording.finish
    monkeypatch.setattr(Recording, "finish", lambda *a: played.append(a[1]) or finish(*a))
    frames = 2 * read_json(dataset / "manifest.json")["splits"]["train"]["num_frames"]
    manifest = dsbuild.extend(dataset, total_frames_train=frames, num_workers=1, jobs=1)
    assert played[0] == 9
    direct = dsbuild.build(dataset / "spec.json", tmp_path / "direct", jobs=1)
    assert manifest.content_sha256 == direct.content_sha256


def test_an_export_of_it_is_a_direct_build(cli, dataset, tmp_path):
    dsbuild.extend(dataset, **TOTALS, num_workers=1, jobs=1)
    cli("export", dataset, "--format=array_record", "-o", tmp_path / "out", "--jobs=1")
    dsbuild.build(SMALL | TOTALS | {"num_workers": 3}, tmp_path / "direct", jobs=1)
    assert reproducible_bytes(tmp_path / "out") == reproducible_bytes(tmp_path / "direct")


def test_commands_that_start_at_once_agree_or_are_refused(dataset, monkeypatch):
    def prepare(cpus, totals):
        monkeypatch.setattr("dsbuild.building.executors.local.usable_cpus", lambda: cpus)
        return plan_extension(totals, Folder.at(dataset), LocalExecutor(), WorkerChoice())

    first, same, other = (
        prepare(3, TOTALS),
        prepare(8, TOTALS),
        prepare(3, {"total_episodes_val": 9}),
    )
    assert first.start().todo == same.start().todo == [2, 3, 4]
    with pytest.raises(dsbuild.UsageError, match="another command has begun"):
        other.start()


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--total-episodes-train=8", "--total-episodes-val=9"], "can only grow"),
        (["--total-frames-train=20"], "9 episodes in train, and 20 frames come to about 1."),
        (["--total-frames-val=1k", "--total-episodes-val=9"], "not both"),
        (["--total-episodes-train=20", "--policy=random"], "policy: runner there, random here"),
        (["--total-episodes-train=20", "--worker-id=2"], "needs --num-workers"),
        (["--total-episodes-train=20", "--num-workers=0"], "should be at least 1"),
        ([], "give a larger total"),
    ],
)
def test_a_bad_extension_changes_nothing(cli, dataset, arguments, phrase):
    before = {path: path.stat().st_mtime_ns for path in dataset.rglob("*")}
    result = cli("extend", dataset, *arguments)
    assert result.exit_code == 2 and phrase in result.stderr
    assert {path: path.stat().st_mtime_ns for path in dataset.rglob("*")} == before


def test_only_a_dataset_that_dsbuild_finished_can_grow(dataset):
    (dataset / "manifest.json").unlink()
    with pytest.raises(dsbuild.DataError, match="unfinished"):
        dsbuild.extend(dataset, total_episodes_train=20)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_adopted_anew", [False, True])
def test_adopted_data_is_neither_built_nor_extended_nor_repaired(cli, tmp_path, is_adopted_anew):
    folder = shutil.copytree(RELEASE_1 / "adopted", tmp_path / "adopted")
    if is_adopted_anew:
        (folder / "manifest.json").unlink()
        dsbuild.merge(folder, jobs=1)
    before = files_in(folder)
    for command in (
        ["build", "-o", folder],
        ["extend", folder, "--total-episodes-train=99"],
        ["extend", folder, "--cancel"],
        ["repair", folder],
    ):
        refused = cli(*command)
        assert refused.exit_code == 2 and "not possible with external data" in refused.stderr
    assert files_in(folder) == before


def test_build_points_to_extend_and_takes_the_grown_recipe_afterwards(cli, dataset):
    command = ["build", "-o", dataset, *flags(SMALL | {"total_episodes_train": 10})]
    assert f"`dsbuild extend {dataset} --total-episodes-train=10`" in cli(*command).stderr
    cli("extend", dataset, "--total-episodes-train=10", "--num-workers=1")
    assert cli(*command).exit_code == 0
    assert "extend" not in cli("build", "-o", dataset, "--total-episodes-train=5").stderr.split()


@pytest.mark.parametrize("total", [{"total_episodes_train": 9}, {"total_frames_train": 500}])
def test_code_runs_only_if_it_is_named(tmp_path, total):
    folder = shutil.copytree(RELEASE_1 / "gymnasium", tmp_path / "old")
    with pytest.raises(dsbuild.UsageError, match="only code that you name"):
        dsbuild.extend(folder, **total, jobs=1)
    with pytest.raises(dsbuild.UsageError, match="only code that you name"):
        dsbuild.build(folder / "spec.json", tmp_path / "new")
    env = read_json(folder / "spec.json")["spec"]["env"]
    assert dsbuild.extend(folder, **total, env=env, num_workers=1, jobs=1).spec.num_workers == 2
