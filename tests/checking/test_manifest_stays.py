"""No file that a manifest describes may change or vanish, unless `repair` has proved the change."""

import contextlib
import shutil

import pytest

import dsbuild
from dsbuild.engines.procgen.engine import ProcgenEngine
from tests.checking.damage import RECEIPT, SHARD, edit_json, follow_fixes, forge, found, run_command
from tests.datasets import SMALL, reproducible_bytes

LAST_RECEIPT = "receipts/val/w01_data_000000.json"


def wrong_action(folder):
    """One hex digit, in an episode that no other receipt lists."""
    before, key, after = (folder / LAST_RECEIPT).read_text().rpartition('"actions":"')
    (folder / LAST_RECEIPT).write_text(f"{before}{key}{int(after[0] == '0')}{after[1:]}")


def wrong_action_and_lost_metadata(folder):
    wrong_action(folder)
    (folder / "metadata_worker_01.json").unlink()


def wrong_action_and_edited_spec_in_the_manifest(folder):
    wrong_action(folder)
    edit_json(folder / "manifest.json", lambda manifest: manifest["spec"].update(n_envs=3))


def other_records_with_matching_receipt_and_metadata(folder):
    manifest = (folder / "manifest.json").read_bytes()
    forge(folder, SHARD, list.reverse)
    (folder / "manifest.json").write_bytes(manifest)


COMMANDS = {
    "merge": dsbuild.merge,
    "build": lambda folder: dsbuild.build(None, folder, jobs=1),
    "repair": dsbuild.repair,
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "damage",
    [wrong_action, wrong_action_and_lost_metadata, wrong_action_and_edited_spec_in_the_manifest],
)
def test_a_wrong_action_is_never_accepted(dataset, damage, command):
    damage(dataset)
    before = (dataset / "manifest.json").read_bytes()
    with contextlib.suppress(dsbuild.DataError):
        COMMANDS[command](dataset)
    assert (dataset / "manifest.json").read_bytes() == before
    assert found(dataset, "files")
    with pytest.raises(dsbuild.DataError, match="not the receipt that the manifest lists"):
        dsbuild.open(dataset)["val"].episodes()[2].actions  # noqa: B018


def cut_manifest(folder, stop):
    (folder / "manifest.json").write_bytes(left := (folder / "manifest.json").read_bytes()[:stop])
    return left


@pytest.mark.parametrize("command", COMMANDS)
def test_an_unreadable_manifest_stays_if_the_files_contradict_it(dataset, command):
    wrong_action(dataset)
    left = cut_manifest(dataset, -3)
    with pytest.raises(dsbuild.DataError, match="may describe other files"):
        COMMANDS[command](dataset)
    assert (dataset / "manifest.json").read_bytes() == left


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("stop", "warns"), [(-3, False), (3000, True), (0, True)])
def test_an_unreadable_manifest_is_replaced_with_a_warning_if_it_lost_hashes(
    dataset, pristine, recwarn, command, stop, warns
):
    cut_manifest(dataset, stop)
    COMMANDS[command](dataset)
    assert reproducible_bytes(dataset) == reproducible_bytes(pristine)
    assert sum("--depth=records" in str(warning.message) for warning in recwarn) == warns


def test_the_check_that_the_warning_names_finds_a_wrong_action(dataset):
    wrong_action(dataset)
    cut_manifest(dataset, 0)
    with pytest.warns(UserWarning, match="--depth=records"):
        dsbuild.merge(dataset)
    assert {code for code, _ in found(dataset, "records")} == {"record-mismatch"}


def test_other_records_are_not_merged(dataset, pristine):
    other_records_with_matching_receipt_and_metadata(dataset)
    with pytest.raises(dsbuild.DataError, match="dsbuild repair"):
        dsbuild.merge(dataset)
    assert (dataset / "manifest.json").read_bytes() == (pristine / "manifest.json").read_bytes()


@pytest.mark.official_engine
def test_a_repair_that_fails_does_not_accept_other_records(dataset, monkeypatch):
    other_records_with_matching_receipt_and_metadata(dataset)
    before = (dataset / "manifest.json").read_bytes()
    start = ProcgenEngine.start
    monkeypatch.setattr(ProcgenEngine, "start", lambda engine, _: start(engine, 0))  # another level
    with pytest.raises(dsbuild.DataError, match="went differently"):
        dsbuild.repair(dataset, jobs=1)
    assert (dataset / "manifest.json").read_bytes() == before


def test_fixing_one_worker_does_not_accept_the_damage_of_another(dataset, pristine):
    wrong_action(dataset)
    (dataset / RECEIPT).unlink()
    fix = next(f.fix for f in dsbuild.validate(dataset).findings if f.path == RECEIPT)
    run_command(fix.split("`")[1])
    assert found(dataset) == {("receipt-mismatch", LAST_RECEIPT)}
    follow_fixes(dataset)
    assert reproducible_bytes(dataset) == reproducible_bytes(pristine)


@pytest.mark.parametrize("lost", [[RECEIPT], ["receipts/*/w01_*", "*_01.json", "manifest.json"]])
def test_printed_commands_name_the_users_own_policy(tmp_path, lost):
    policy = shutil.copy("policies/example.py", tmp_path / "my policy.py")
    folder = tmp_path / "data"
    dsbuild.build(SMALL | {"policy": [f"{policy}:Hopper=2", "random"]}, folder, jobs=1)
    before = reproducible_bytes(folder)
    for path in [path for pattern in lost for path in folder.glob(pattern)]:
        path.unlink()
    follow_fixes(folder)
    assert reproducible_bytes(folder) == before
