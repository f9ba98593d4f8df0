"""Each state that a folder can be left in, and the way out of it."""

import json
import shutil
from pathlib import Path

import pytest

import dsbuild
from dsbuild.building import pilot
from dsbuild.locations.members import members_of
from dsbuild.play.recorder import Recording
from dsbuild.system.local_storage import LocalStorage
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing import manifests as merging
from dsbuild.writing.manifests import merge_members
from tests.datasets import files_in, flags
from tests.locations.machine import SPEC, observe, run

pytestmark = pytest.mark.official_engine

FIXTURES = Path(__file__).parents[1] / "fixtures"
GAMES = SPEC | {"env": "maze,miner"}
TYPO = ["--total-episodes-train=5000000", "--num-workers=2"]


def every_crash(arguments, reset):
    """Crash the command at each of its writes in turn, from the same start."""
    for write in range(1000):
        reset()
        if run([*map(str, arguments)], crash=write):
            assert write > 3
            return
        yield write


def copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target)


@pytest.fixture(
    scope="module", params=["maze", pytest.param("maze,miner", marks=pytest.mark.extras)]
)
def sizes(request, tmp_path_factory):
    """A dataset or a collection, and a copy that has been extended."""
    root = tmp_path_factory.mktemp("sizes")
    dsbuild.build(SPEC | {"env": request.param}, root / "old", jobs=1)
    larger = {f"total_episodes_{split}": 2 for split in ("train", "val", "test")}
    dsbuild.extend(copy(root / "old", root / "new"), **larger, num_workers=1, jobs=1)
    return root / "old", root / "new"


@pytest.fixture
def mistyped(dataset):
    assert run(["extend", str(dataset), *TYPO], crash=8) is None
    assert [*dataset.glob("train/w02_*")]
    return dataset


def test_a_mistyped_extension_is_cancelled_byte_for_byte(cli, mistyped, pristine):
    before, advice = files_in(mistyped), f"`dsbuild extend {mistyped} --cancel`"
    refused = cli("extend", mistyped, "--total-episodes-train=50")
    assert refused.exit_code == 2 and advice in refused.stderr and files_in(mistyped) == before
    assert all(advice in cli(name, mistyped).output for name in ("info", "validate", "merge"))
    assert "has its finished size" in cli("extend", mistyped, "--cancel").stdout
    assert files_in(mistyped) == files_in(pristine)
    assert "has its finished size" in cli("extend", mistyped, "--cancel").stdout
    assert dsbuild.extend(mistyped, total_episodes_train=10, jobs=1).spec.total_episodes_train == 10


def test_putting_the_old_spec_back_by_hand_changes_nothing_else(cli, mistyped, pristine):
    shutil.copy(pristine / "spec.json", mistyped)
    before = files_in(mistyped)
    refused = cli("extend", mistyped, "--total-episodes-train=50")
    assert refused.exit_code == 2 and "--cancel" in refused.stderr and files_in(mistyped) == before
    assert dsbuild.extend(mistyped, cancel=True) == dsbuild.open(pristine).manifest
    assert files_in(mistyped) == files_in(pristine)


def test_cancelling_restores_a_total_in_frames(tmp_path):
    spec = {k: v for k, v in SPEC.items() if k != "total_episodes_train"}
    dsbuild.build(spec | {"total_frames_train": 8}, tmp_path, jobs=1)
    before = files_in(tmp_path)
    dsbuild.extend(tmp_path, total_frames_train=40, num_workers=2, worker_ids=[1], jobs=1)
    dsbuild.extend(tmp_path, cancel=True)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["extending", "extending_collection"])
def test_an_extension_of_the_second_release_is_cancelled_or_copied(name, tmp_path):
    folder = copy(FIXTURES / "release_2" / name, tmp_path / "data")
    manifests = dsbuild.open(folder).manifests
    dsbuild.pull(folder, tmp_path / "copy")
    dsbuild.extend(folder, cancel=True)
    assert dsbuild.open(folder).manifests == manifests
    assert files_in(folder) == files_in(tmp_path / "copy")
    assert not dsbuild.validate(folder).findings


@pytest.mark.parametrize("flag", ["--total-episodes-train=20", "--worker-id=2", "--executor=slurm"])
def test_cancel_takes_no_work(cli, mistyped, flag):
    before = files_in(mistyped)
    assert cli("extend", mistyped, "--cancel", flag).exit_code == 2
    assert files_in(mistyped) == before


def test_an_extension_or_its_cancelling_can_be_cut_short_anywhere(sizes, tmp_path):
    old, folder = sizes[0], tmp_path / "data"
    extend = ["extend", folder, "--total-episodes-test=1", "--num-workers=1"]
    for write in every_crash(extend, lambda: copy(old, folder)):
        if observe(folder) == observe(old):
            run(["extend", str(folder), "--cancel"], crash=write % 7)
            assert observe(folder) == observe(old)
            dsbuild.extend(folder, cancel=True)
            assert files_in(folder) == files_in(old)


@pytest.mark.parametrize("splits", [[], ["val"]])
def test_a_light_or_partial_copy_is_not_extended(cli, pristine, tmp_path, splits):
    dsbuild.pull(pristine, tmp_path, split=splits) if splits else None
    dsbuild.push(pristine, tmp_path, light=True)
    before = files_in(tmp_path)
    refused = cli("extend", tmp_path, "--total-episodes-train=10")
    assert f"`dsbuild repair {tmp_path}`" in refused.stderr and files_in(tmp_path) == before
    fields = json.loads(cli("info", tmp_path, "--json").stdout)
    assert (fields["state"], fields["damaged_shards"]) == ("light", [])
    assert fields["left_out_splits"] == [s for s in ("train", "val", "test") if s not in splits]


def test_a_damaged_dataset_is_not_extended(dataset):
    (dataset / "train/w00_data_000001.array_record").unlink()
    before = files_in(dataset)
    with pytest.raises(dsbuild.DataError, match="dsbuild validate"):
        dsbuild.extend(dataset, total_episodes_train=10)
    assert files_in(dataset) == before


@pytest.mark.parametrize("how", ["pull --split=val", "push --light", "push", "pull from light"])
def test_an_older_whole_copy_stays_readable_and_whole(sizes, tmp_path, how):
    (old, new), folder = sizes, tmp_path / "copy"
    command, *options = how.removesuffix(" from light").split()
    if how.endswith("from light"):
        dsbuild.push(new, source := tmp_path / "light", light=True)
    else:
        source = new
    arguments = [command, source, folder, *options]
    for _ in every_crash(arguments, lambda: copy(old, folder)):
        assert observe(folder) in (observe(old), observe(new))
    assert files_in(folder) == files_in(new)


def test_a_light_source_is_not_pushed_onto_a_whole_copy(sizes, tmp_path):
    old, new = sizes
    dsbuild.push(new, tmp_path / "light", light=True)
    for light in (False, True):
        with pytest.raises(dsbuild.DataError, match="nothing was copied"):
            dsbuild.push(tmp_path / "light", copy(old, tmp_path / "copy"), light=light)
        assert files_in(tmp_path / "copy") == files_in(old)


def test_a_source_that_is_being_extended_gives_its_last_finished_state(sizes, tmp_path):
    old, source = sizes[0], tmp_path / "source"
    extend = ["extend", source, "--total-episodes-train=2", "--num-workers=1"]
    for write in every_crash(extend, lambda: copy(old, source)):
        if observe(source) == observe(old):
            dsbuild.pull(source, tmp_path / str(write))
            assert files_in(tmp_path / str(write)) == files_in(old)


def test_a_game_that_grows_alone_keeps_its_collection_readable(tmp_path):
    dsbuild.build(GAMES, tmp_path, jobs=1)
    before = observe(tmp_path)
    for total in (2, 3):
        dsbuild.extend(tmp_path / "maze", total_episodes_train=total, num_workers=1, jobs=1)
        assert observe(tmp_path) == before
    assert len([*tmp_path.glob("maze/extensions/manifest_*")]) == 1
    assert dsbuild.merge(tmp_path)["maze"].spec.total_episodes_train == 3
    assert not [*tmp_path.glob("*/extensions/*")]


@pytest.mark.parametrize("light", [False, True])
@pytest.mark.parametrize(
    "pattern", ["receipts/train/*", "manifest.json", "spec.json", "metadata_*", "*.json", "*.bin"]
)
def test_a_truncated_file_is_replaced_by_the_next_copy(sizes, tmp_path, pattern, light):
    source, folder = tmp_path / "source", copy(sizes[1], tmp_path / "copy")
    dsbuild.push(sizes[1], source, light=light)
    path = min(folder.rglob(pattern))
    path.write_bytes(path.read_bytes()[:20])
    (dsbuild.pull if light else dsbuild.push)(source, folder)
    kept = {name: data for name, data in files_in(folder).items() if ".tmp" not in name}
    assert kept == files_in(sizes[1])


@pytest.mark.parametrize("text", ['{"name": "my web app"}', '{"schema_version": 99}'])
def test_a_manifest_of_someone_else_is_not_replaced(pristine, tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(dsbuild.DataError):
        dsbuild.push(pristine, tmp_path)
    assert files_in(tmp_path) == {"manifest.json": text.encode()}


def test_a_copy_with_an_extension_of_its_own_is_told_to_cancel_it(mistyped, pristine):
    with pytest.raises(dsbuild.UsageError, match="--cancel"):
        dsbuild.pull(pristine, mistyped)


def test_a_new_game_is_told_which_fields_fell_to_their_default(cli, tmp_path):
    dsbuild.build(GAMES, tmp_path, jobs=1)
    dsbuild.extend(tmp_path, env="maze", total_episodes_train=2, total_frames_val=8, jobs=1)
    warned = cli("build", "-o", tmp_path, "--env=heist", "--executor=slurm", "--dry-run").stderr
    assert "default total_episodes_train, total_episodes_val, total_frames_val: " in warned


def test_a_game_can_be_added_to_a_light_collection(tmp_path):
    dsbuild.build(GAMES, tmp_path / "whole", jobs=1)
    dsbuild.push(tmp_path / "whole", tmp_path / "light", light=True)
    assert len(dsbuild.build(SPEC | {"env": ["heist"]}, tmp_path / "light", jobs=1)) == 3


@pytest.mark.parametrize("env", ["maze", "maze,miner"])
def test_a_build_that_was_killed_in_its_pilot_is_not_resumed_as_another(
    cli, tmp_path, monkeypatch, env
):
    def interrupt(*_):
        raise KeyboardInterrupt

    spec = {k: v for k, v in SPEC.items() if k != "total_episodes_train"}
    command = ["build", "-o", tmp_path, *flags(spec), f"--env={env}", "--total-frames-train=8"]
    with monkeypatch.context() as patch:
        patch.setattr(pilot, "play_until", interrupt)
        assert cli(*command, "--jobs=1").exit_code == 130
    refused = cli("build", "-o", tmp_path)
    assert refused.exit_code == 2 and "nothing to resume" in refused.stderr
    assert cli(*command, "--jobs=1").exit_code == cli("build", "-o", tmp_path).exit_code == 0


def test_a_pilot_that_refuses_leaves_no_folder(tmp_path):
    spec = {"env": "maze", "total_frames_train": 8, "max_episode_length": 3}
    with pytest.raises(dsbuild.UsageError, match="needs --num-workers"):
        dsbuild.build(spec, tmp_path / "out", worker_ids=[0], jobs=1)
    assert not (tmp_path / "out").exists()


def test_a_collection_that_was_killed_before_its_first_game_says_so(cli, tmp_path):
    assert run(["build", "-o", str(tmp_path), *flags(GAMES)], crash=1) is None
    assert "nothing to resume" in cli("build", "-o", tmp_path, "--num-workers=2").stderr
    assert all("run that command again" in cli(c, tmp_path).stderr for c in ("info", "validate"))
    assert list(dsbuild.build(GAMES, tmp_path, jobs=1)) == ["maze", "miner"]


def test_an_edited_card_is_pushed_again(dataset, tmp_path):
    for text in ("first", "second"):
        (dataset / "README.md").write_text(text)
        dsbuild.push(dataset, tmp_path / "out")
        assert (tmp_path / "out/README.md").read_text() == text


@pytest.mark.parametrize("command", [dsbuild.push, dsbuild.pull])
def test_a_destination_inside_the_source_is_refused(command, dataset, tmp_path):
    (tmp_path / "link").symlink_to(dataset)
    for inside in (dataset / "backup", tmp_path / "link/train/x"):
        with pytest.raises(dsbuild.UsageError, match="is inside"):
            command(dataset, inside)
        assert not inside.exists()


@pytest.mark.parametrize("is_missing", [False, True])
def test_a_stale_or_missing_index_is_noted_and_repaired(dataset, pristine, is_missing):
    index = dataset / "index/train_episodes.bin"
    index.unlink() if is_missing else shutil.copy(dataset / "index/val_episodes.bin", index)
    report = dsbuild.validate(dataset)
    assert report.ok and [finding.code for finding in report.findings] == ["stale-index"]
    assert "index/train_episodes.bin" in dsbuild.repair(dataset).republished
    assert files_in(dataset) == files_in(pristine)


def test_a_finished_extension_leaves_no_superseded_file(sizes):
    assert not [*sizes[1].rglob("extensions/*")]


def test_cancelling_spares_a_game_that_finished_an_extension_of_its_own(cli, tmp_path):
    dsbuild.build(GAMES, tmp_path, jobs=1)
    dsbuild.extend(tmp_path / "maze", total_episodes_train=3, num_workers=1, jobs=1)
    before = files_in(tmp_path)
    assert run(["extend", str(tmp_path), "--env=miner", *TYPO], crash=9) is None
    for _ in range(2):
        assert "maze has finished an extension" in cli("extend", tmp_path, "--cancel").stderr
        assert files_in(tmp_path) == before
    assert dsbuild.extend(tmp_path, env="maze", cancel=True)["maze"].spec.total_episodes_train == 1
    assert dsbuild.open(tmp_path / "maze").manifest.spec.total_episodes_train == 1


def test_a_worker_stops_once_its_extension_is_cancelled(dataset, pristine, monkeypatch):
    finish = Recording.finish

    def cancel_meanwhile(*arguments):
        if [*dataset.glob("receipts/train/w02_*")]:
            dsbuild.extend(dataset, cancel=True)
        return finish(*arguments)

    monkeypatch.setattr(Recording, "finish", cancel_meanwhile)
    with pytest.raises(dsbuild.RunError, match="has been cancelled"):
        dsbuild.extend(dataset, total_episodes_train=100, num_workers=1, jobs=1)
    assert files_in(dataset) == files_in(pristine)


def test_what_a_cancelled_worker_left_is_refused_and_then_removed(dataset, pristine):
    shutil.copy(*(dataset / f"train/w0{w}_data_000000.array_record" for w in (0, 2)))
    with pytest.raises(dsbuild.DataError, match="--cancel"):
        dsbuild.extend(dataset, total_episodes_train=10)
    dsbuild.extend(dataset, cancel=True)
    assert files_in(dataset) == files_in(pristine)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_manifest_that_is_lost_during_an_extension_is_repaired(cli, mistyped, pristine, is_lost):
    manifest = mistyped / "manifest.json"
    manifest.unlink() if is_lost else manifest.write_bytes(manifest.read_bytes()[:3000])
    assert f"dsbuild repair {mistyped}" in cli("validate", mistyped).stdout
    dsbuild.repair(mistyped, jobs=1)
    assert dsbuild.extend(mistyped, cancel=True) == dsbuild.open(pristine).manifest


def test_a_game_that_was_added_by_mistake_can_be_given_up(cli, tmp_path):
    dsbuild.build(GAMES, tmp_path, jobs=1)
    add = ["build", "-o", str(tmp_path), "--env=heist"]
    assert run([*add, *TYPO], crash=6) is None
    for command in (["info", tmp_path], ["extend", tmp_path, "--cancel"]):
        assert f"delete {tmp_path / 'heist'}." in cli(*command).output


def test_a_merge_that_another_overtakes_succeeds(tmp_path):
    dsbuild.build(GAMES, tmp_path, jobs=1)
    dsbuild.extend(tmp_path / "maze", total_episodes_train=2, num_workers=1, jobs=1)
    slow = members_of(tmp_path)
    assert slow.entries
    assert dsbuild.merge(tmp_path) == merge_members(slow, TaskPool(1))


def test_a_readme_of_someone_else_is_not_pushed_over(dataset, tmp_path):
    (dataset / "README.md").write_text("ours")
    (target := tmp_path / "out").mkdir()
    (target / "README.md").write_text("theirs")
    with pytest.warns(UserWarning, match="of its own, which stays"):
        dsbuild.push(dataset, target)
    assert (target / "README.md").read_text() == "theirs"


@pytest.mark.parametrize(
    "last",
    [
        "train/w02_data_000001",
        "receipts/train/w02_data_000001",
        "metadata_worker_02",
        "index/train_labels",
        "index/train_contents",
        "manifest",
    ],
)
def test_a_worker_takes_back_what_it_publishes_just_after_a_cancel(
    dataset, pristine, last, monkeypatch
):
    armed = [True]

    def cancelling_first(publish):
        def cancel_and_publish(storage, staged, name):
            if armed and name.startswith(last) and armed.pop():
                dsbuild.extend(dataset, cancel=True)
            return publish(storage, staged, name)

        return cancel_and_publish

    for method in ("publish", "replace"):
        monkeypatch.setattr(LocalStorage, method, cancelling_first(getattr(LocalStorage, method)))
    with pytest.raises(dsbuild.RunError, match="has been cancelled"):
        dsbuild.extend(dataset, total_episodes_train=13, num_workers=1, jobs=1)
    assert not armed and files_in(dataset) == files_in(pristine)


def test_cancelling_removes_what_a_worker_publishes_meanwhile(dataset, pristine, monkeypatch):
    dsbuild.extend(dataset, total_episodes_train=13, num_workers=2, worker_ids=[2], jobs=1)
    replace_bytes = LocalStorage.replace_bytes

    def work_first(storage, data, name):
        if name == "spec.json":
            dsbuild.extend(dataset, worker_ids=[3], jobs=1)
            assert (dataset / "metadata_worker_03.json").exists()
        replace_bytes(storage, data, name)

    monkeypatch.setattr(LocalStorage, "replace_bytes", work_first)
    dsbuild.extend(dataset, cancel=True)
    assert files_in(dataset) == files_in(pristine)


def test_a_merge_that_meets_a_cancel_says_so_and_not_that_files_are_lost(dataset, monkeypatch):
    take_inventory = merging.take_inventory

    def while_cancelling(*arguments):
        (dataset / "metadata_worker_02.json").unlink()
        return take_inventory(*arguments)

    monkeypatch.setattr(merging, "take_inventory", while_cancelling)
    with pytest.raises(dsbuild.RunError, match="has been cancelled"):
        dsbuild.extend(dataset, total_episodes_train=10, num_workers=1, jobs=1)
