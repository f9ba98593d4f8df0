"""What release 1.0.0 stored keeps working.

Commit 44ff3f5 itself wrote everything in `fixtures/release_1`. Never regenerate those files.
"""

import hashlib
import itertools
import shutil
from pathlib import Path

import pytest

import dsbuild
from tests.datasets import read_json

FIXTURES = Path(__file__).parents[1] / "fixtures/release_1"
BUILDS, STORED = (read_json(FIXTURES / name) for name in ("builds.json", "stored.json"))
TRUSTED = ["tests.release_1.cart"]

pytestmark = pytest.mark.official_engine


def digest(items):
    hasher = hashlib.sha256()
    for item in items:
        for key, value in sorted(item.items()):
            hasher.update(f"{key} {value.dtype} {value.shape}".encode() + value.tobytes())
    return hasher.hexdigest()


@pytest.mark.parametrize("name", BUILDS["builds"])
def test_a_recipe_keeps_giving_the_same_episodes(name, tmp_path):
    pinned = BUILDS["builds"][name]
    manifest = dsbuild.build(pinned["spec"], tmp_path, jobs=1)
    assert manifest.content_sha256 == pinned["content_sha256"]


@pytest.mark.parametrize("name", ["ppo", "adopted"])
def test_a_manifest_loads_from_its_path(name, tmp_path):
    manifest, path = dsbuild.open(FIXTURES / name).manifest, FIXTURES / name / "manifest.json"
    assert manifest.load(path=path) == manifest.parse(data=path.read_bytes(), path=path) == manifest
    with pytest.raises(dsbuild.DataError, match="is missing"):
        manifest.load(tmp_path / "manifest.json")


def test_a_half_finished_build_resumes(tmp_path):
    """It stopped within an episode, after a shard and before that shard's receipt."""
    folder = shutil.copytree(FIXTURES / "half_finished", tmp_path / "data")
    manifest = dsbuild.build(None, folder, jobs=1)
    assert manifest.content_sha256 == STORED["content_sha256"]["half_finished"]
    assert dsbuild.validate(folder, depth="replay").ok


@pytest.mark.parametrize(
    ("name", "depth"), [("ppo", "replay"), ("gymnasium", "replay"), ("adopted", "records")]
)
def test_a_stored_dataset_validates_and_reads_the_same(name, depth):
    assert dsbuild.validate(FIXTURES / name, depth=depth, allow_import=TRUSTED).ok
    train = dsbuild.open(FIXTURES / name)["train"]
    windows = {
        i: digest(train.windows(3, across_records=False, indexing=i))
        for i in ("dreamer_t+1", "action_t")
    }
    assert {"chunks": digest(train), **windows} == STORED["reads"][name]


@pytest.mark.parametrize("name", ["ppo", "gymnasium"])
def test_merging_a_stored_dataset_changes_nothing(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    (folder / "manifest.json").unlink()
    dsbuild.merge(folder)
    assert (folder / "manifest.json").read_text() == (FIXTURES / name / "manifest.json").read_text()


def test_without_its_manifest_an_adopted_dataset_is_adopted_anew_and_reads_the_same(tmp_path):
    folder = shutil.copytree(FIXTURES / "adopted", tmp_path / "data")
    (folder / "manifest.json").unlink()
    assert (
        dsbuild.merge(folder).root_sha256
        == read_json(FIXTURES / "adopted/manifest.json")["root_sha256"]
    )
    assert digest(dsbuild.open(folder)["train"]) == STORED["reads"]["adopted"]["chunks"]


@pytest.mark.parametrize("name", ["ppo", "gymnasium"])
def test_a_stored_dataset_is_repaired(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    shutil.rmtree(folder / "train")
    assert dsbuild.repair(folder, allow_import=TRUSTED).rebuilt
    assert dsbuild.open(folder).manifest.content_sha256 == STORED["content_sha256"][name]
    assert digest(dsbuild.open(folder)["train"]) == STORED["reads"][name]["chunks"]


@pytest.mark.parametrize("saved", STORED["states"], ids=lambda saved: saved["dataset"])
def test_a_saved_state_goes_on_at_its_place(saved):
    train = dsbuild.open(FIXTURES / saved["dataset"])["train"]
    batches = train.windows(**saved["windows"], across_records=False).batches(**saved["batches"])
    batches.set_state(saved["state"])
    assert batches.get_state()["batches"] == saved["state"]["batches"]
    assert len(list(itertools.islice(batches, 40))) == 40
    batches.close()
