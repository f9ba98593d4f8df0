"""What push and pull decide, between local folders. tests/remote has the buckets and the Hub."""

import json
import shutil
from pathlib import Path

import pytest

import dsbuild
from tests.datasets import files_in, read_json
from tests.reading.samples import adopt

SHARD = "train/w00_data_000001.array_record"


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)


@pytest.fixture(params=["push", "pull"])
def copy(request):
    return getattr(dsbuild, request.param)


@pytest.fixture(scope="module")
def light(pristine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("light")
    dsbuild.push(pristine, folder, light=True)
    return folder


def test_a_copy_has_the_dataset_and_nothing_else(copy, dataset, pristine, tmp_path):
    (dataset / "notes.txt").write_text("private")
    done = copy(dataset, tmp_path / "out")
    assert files_in(tmp_path / "out") == (expected := files_in(pristine))
    assert (done.copied[0], done.copied[-1]) == ("spec.json", "manifest.json")
    assert done.bytes_copied == sum(map(len, expected.values()))
    assert copy(dataset, tmp_path / "out").copied == []


def test_only_what_is_missing_or_damaged_is_copied_again(copy, dataset, pristine):
    flip_a_byte(dataset / SHARD)
    (dataset / "receipts/val/w01_data_000000.json").unlink()
    assert copy(pristine, dataset).copied == [SHARD, "receipts/val/w01_data_000000.json"]
    assert files_in(dataset) == files_in(pristine)


@pytest.mark.parametrize("name", [SHARD, "receipts/test/w00_data_000000.json"])
def test_a_damaged_file_stops_the_copy_before_the_manifest(copy, dataset, tmp_path, name):
    flip_a_byte(dataset / name)
    with pytest.raises(dsbuild.DataError, match=f"{name} does not have the expected SHA-256"):
        copy(dataset, tmp_path / "out")
    assert not {name, "manifest.json"} & files_in(tmp_path / "out").keys()


@pytest.mark.parametrize("case", ["spec", "records", "unlisted shard", "other files"])
def test_nothing_else_is_overwritten(copy, dataset, pristine, case):
    manifest = dataset / "manifest.json"
    if case == "spec":
        spec = read_json(dataset / "spec.json")
        spec["spec"]["seed"] = 1
        (dataset / "spec.json").write_text(json.dumps(spec))
    elif case == "records":
        manifest.write_text(json.dumps(read_json(manifest) | {"content_sha256": "0" * 64}))
    elif case == "unlisted shard":
        manifest.unlink()
        flip_a_byte(dataset / SHARD)
    else:
        shutil.rmtree(dataset)
        (dataset / "train").mkdir(parents=True)
        (dataset / "train/cats.jpg").touch()
    before = files_in(dataset)
    with pytest.raises(dsbuild.UsageError, match="Nothing was overwritten"):
        copy(pristine, dataset)
    assert files_in(dataset) == before


@pytest.mark.parametrize("path", ["../x.array_record", ".git/hooks/x.array_record", "train/x.py"])
def test_a_manifest_cannot_place_a_file_elsewhere(dataset, tmp_path, path):
    manifest = read_json(dataset / "manifest.json")
    manifest["splits"]["train"]["files"][0]["path"] = path
    (dataset / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(dsbuild.DataError, match=r"leads out of the dataset|is no .array_record"):
        dsbuild.pull(dataset, tmp_path / "new/out")
    assert not (tmp_path / "new").exists()


def test_an_unfinished_dataset_is_not_copied(copy, dataset, tmp_path):
    (dataset / "manifest.json").unlink()
    with pytest.raises(dsbuild.DataError, match="unfinished"):
        copy(dataset, tmp_path / "out")


def test_a_light_copy_lacks_only_the_shards(light, pristine):
    whole = files_in(pristine)
    assert files_in(light) == {n: d for n, d in whole.items() if not n.endswith(".array_record")}


def test_a_light_copy_is_told_apart_from_a_damaged_one(light, dataset, cli):
    shown = cli("info", light).stdout
    assert "lacks the shards of train, val, test" in shown and "Damaged" not in shown
    with pytest.raises(dsbuild.DataError, match="replay=True"):
        dsbuild.open(light)["train"][0]
    shutil.rmtree(dataset / "val")
    assert "lacks the shards of val." in cli("info", dataset).stdout
    (dataset / SHARD).unlink()
    assert "Damaged" in cli("info", dataset).stdout


@pytest.mark.parametrize("source", ["light", "pristine"])
def test_one_split_can_be_pulled_and_the_others_later(source, request, pristine, tmp_path, cli):
    source, out = request.getfixturevalue(source), tmp_path / "out"
    assert cli("pull", source, out, "--split=val").exit_code == 0
    assert {path.parent.name for path in out.glob("*/*.array_record")} == {"val"}
    assert len(dsbuild.open(out)["val"].episodes()[2].frames) > 1
    dsbuild.pull(source, out)
    assert files_in(out) == files_in(pristine)


def test_a_rebuild_that_fails_leaves_no_manifest(light, tmp_path):
    (tmp_path / "val").touch()
    shutil.copy(light / "spec.json", tmp_path)
    with pytest.raises(dsbuild.RunError):
        dsbuild.pull(light, tmp_path)
    assert not (tmp_path / "manifest.json").exists()


@pytest.fixture
def adopted_earlier(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/release_1/adopted", tmp_path / "a")


def test_adopted_data_travels_with_its_receipts_and_columns(copy, tmp_path):
    adopt(dataset := tmp_path / "data")
    dsbuild.derive(dataset, "sums", lambda episode: episode.frames.sum(axis=(1, 2, 3)))
    copy(dataset, out := tmp_path / "out")
    assert files_in(out).items() >= files_in(dataset).items()
    assert {"spec.json", "receipts", "index", "columns"} < {path.name for path in out.iterdir()}
    assert copy(dataset, out).copied == []
    with pytest.raises(dsbuild.UsageError, match="--light is not possible"):
        dsbuild.push(dataset, tmp_path / "light", light=True)


def test_what_an_earlier_release_adopted_travels_as_it_is(copy, adopted_earlier, tmp_path):
    copy(adopted_earlier, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(adopted_earlier)


def test_a_copy_gets_the_receipts_of_a_new_adoption_and_keeps_them(copy, adopted_earlier, tmp_path):
    copy(adopted_earlier, out := tmp_path / "out")
    dataset = shutil.copytree(adopted_earlier, tmp_path / "data")
    (dataset / "manifest.json").unlink()
    dsbuild.merge(dataset)
    stopped = shutil.copytree(out, tmp_path / "stopped")
    shutil.copy(dataset / "spec.json", stopped)
    for place in (out, stopped):
        assert "train/data_0000.array_record" in copy(dataset, place).skipped
        assert files_in(place) == files_in(dataset)
    with pytest.raises(dsbuild.UsageError, match="Nothing was overwritten"):
        copy(adopted_earlier, out)
    assert files_in(out) == files_in(dataset)
