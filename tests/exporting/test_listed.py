"""A selection or a mixture as a dataset of its own, whose episodes are listed."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.exporting import choosing
from dsbuild.locations.members import members_of
from dsbuild.outputs.card import for_dataset
from tests.datasets import read_json, read_records, reproducible_bytes
from tests.reading.samples import STATIC, built

pytestmark = pytest.mark.official_engine

TINY = {"total_episodes_train": 3, "total_episodes_val": 1, "total_episodes_test": 1}
TINY |= {"env": "maze", "max_episode_length": 9, "chunk_size": 6, "num_workers": 2}
OTHER = TINY | {"seed": 1, "epsilon": 0.5, "max_episode_length": 12, "chunk_size": 5}
OTHER |= {"num_levels_train": 2, "indexing": "action_t"}


def listed(given, folder, **options):
    return dsbuild.export(given, folder, format="array_record", jobs=1, **options)


def steps(episodes):
    return [(e.level_seed, e.outcome, e.actions.tolist(), e.frames.tobytes()) for e in episodes]


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    with pytest.warns(UserWarning, match="is now called random-2"):
        return listed([built(TINY), built(OTHER)], tmp_path_factory.mktemp("listed") / "merged")


def test_a_merger_has_every_episode_and_tells_unlike_policies_apart(merged):
    new, old = dsbuild.open(merged), [dsbuild.open(built(spec)) for spec in (TINY, OTHER)]
    for split in new:
        assert steps(new[split].episodes()) == [s for d in old for s in steps(d[split].episodes())]
    assert new["train"].table()["policy"].tolist() == ["random"] * 3 + ["random-2"] * 3
    spec = new.manifest.spec
    assert [policy.epsilon for policy in spec.policies.values()] == [0, 0.5]
    assert (spec.max_episode_length, spec.chunk_size, spec.num_levels_train) == (12, 6, None)


def test_it_records_each_episodes_origin_and_no_path(merged, cli):
    manifest = read_json(merged / "manifest.json")
    hashes = [dsbuild.open(built(spec)).manifest.content_sha256 for spec in (TINY, OTHER)]
    assert [source["content_sha256"] for source in manifest["provenance"]["sources"]] == hashes
    receipts = sorted(merged.glob("receipts/train/*"))
    origins = [origin for path in receipts for origin in read_json(path)["origins"]]
    assert origins == [[source, "train", index] for source in (0, 1) for index in range(3)]
    assert [member.frozen.is_listed for member in members_of(merged)] == [True]
    assert not any(str(built(TINY).parent) in path.read_text() for path in merged.rglob("*.json"))
    assert "was exported from" in cli("info", merged).stdout
    card = for_dataset(members_of(merged), "url", is_light=False)["README.md"].decode()
    assert hashes[1] in card and "dsbuild build" not in card


def test_it_validates_replays_repairs_and_travels_light(merged, tmp_path):
    assert dsbuild.validate(merged, depth="replay", jobs=1).ok
    replayed = dsbuild.open(merged, replay=True)["train"].episodes()
    assert steps(replayed) == steps(dsbuild.open(merged)["train"].episodes())
    assert steps(dsbuild.open(merged, cache=tmp_path / "cache")["train"].episodes()) == steps(
        replayed
    )
    dsbuild.push(merged, tmp_path / "light", light=True)
    copy = tmp_path / "copy"
    assert dsbuild.pull(tmp_path / "light", copy, jobs=1).rebuilt
    (copy / "val/w00_data_000000.array_record").unlink()
    dsbuild.repair(copy, jobs=1)
    assert dsbuild.build(None, copy) == dsbuild.merge(copy)
    assert reproducible_bytes(copy) == reproducible_bytes(merged)


def test_nothing_draws_new_episodes_from_its_spec(merged, tmp_path):
    copy = shutil.copytree(merged, tmp_path / "copy")
    with pytest.raises(dsbuild.UsageError, match="can't be extended: its episodes are listed"):
        dsbuild.extend(copy, total_episodes_train=9)
    with pytest.raises(dsbuild.UsageError, match="would draw other ones"):
        dsbuild.build(copy / "spec.json", tmp_path / "again")
    for path in [copy / "manifest.json", *copy.rglob("w01_*"), *copy.glob("metadata*1.json")]:
        path.unlink()
    with pytest.raises(dsbuild.UsageError, match="export it again"):
        dsbuild.build(None, copy)
    assert not any("dsbuild build" in found.message for found in dsbuild.validate(copy).findings)


def test_a_selection_goes_with_the_other_splits(tmp_path):
    dataset = dsbuild.open(built(TINY))
    chosen = dataset["train"].select([2, 0])
    new = dsbuild.open(listed({**dataset, "train": chosen}, tmp_path / "out", render_size=72))
    larger = dsbuild.open(built(TINY), replay=True, render_size=72)
    assert steps(new["train"].episodes()) == steps(larger["train"].episodes()[::-2])
    assert steps(new["test"].episodes()) == steps(larger["test"].episodes())
    assert [record["episode_index"] for record in read_records(new.path, "train")] == [0, 0, 1, 1]


def test_everything_selected_is_the_dataset_itself(tmp_path):
    whole = {name: split.select(slice(None)) for name, split in dsbuild.open(built(TINY)).items()}
    assert reproducible_bytes(listed(whole, tmp_path / "out")) == reproducible_bytes(built(TINY))


def test_a_listed_dataset_can_be_exported_again(merged, tmp_path):
    again = listed(merged, tmp_path / "out", chunk_size=4)
    [source] = dsbuild.open(again).manifest.provenance.sources
    assert len(source.provenance.sources) == 2 and dsbuild.validate(again, depth="records").ok


def test_a_level_never_goes_into_two_splits(tmp_path, monkeypatch):
    train = dsbuild.open(built(OTHER))["train"]
    levels = train.table()["level_seed"]
    apart = {"train": train.select(levels == 0), "val": train.select(levels == 1)}
    assert dsbuild.validate(listed(apart, tmp_path / "apart"), depth="records").ok
    leaking = apart | {"train": train}
    for format_name in ("array_record", "npy"):
        with pytest.raises(dsbuild.UsageError, match="train and val would share 1 level"):
            dsbuild.export(leaking, tmp_path / "out", format=format_name)
    monkeypatch.setattr(choosing, "_require_held_out", lambda _: None)
    report = dsbuild.validate(listed(leaking, tmp_path / "out"), depth="records")
    assert {found.code for found in report.findings if found.severity == "error"} == {
        "leaked-level"
    }


def test_several_games_make_a_collection(tmp_path):
    folder = listed([built(TINY), built(TINY, env="miner")], tmp_path / "out", split="train")
    assert dsbuild.open(folder)["train"].dataset_names == ["maze", "miner"]
    assert dsbuild.validate(folder, depth="records").ok
    with pytest.raises(dsbuild.UsageError, match="listed"):
        dsbuild.extend(folder, total_episodes_train=5)


@pytest.mark.parametrize(
    ("one", "change", "message"),
    [
        (TINY, {"distribution_mode": "easy"}, "distribution_mode: hard there, easy here"),
        (TINY, {"antialias": True}, "all frames are drawn again"),
    ],
)
def test_what_one_spec_cannot_replay_is_refused(one, change, message, tmp_path):
    with pytest.raises(dsbuild.UsageError, match=message):
        listed([built(one), built(one, **change, seed=2)], tmp_path / "out")


def test_other_drawings_merge_once_they_are_drawn_alike(tmp_path):
    sources = [built(TINY), built(TINY, antialias=True, seed=2)]
    assert dsbuild.validate(listed(sources, tmp_path / "a", antialias="false"), depth="replay").ok


def test_gymnasium_episodes_merge_whatever_their_time_limits(tmp_path):
    folder = listed([built(STATIC), built(STATIC, max_episode_length=5, seed=2)], tmp_path / "out")
    assert dsbuild.validate(folder, depth="replay", allow_import=["tests.reading.samples"]).ok


def test_weights_are_pointed_out(tmp_path):
    mixture = dsbuild.open([built(TINY), built(OTHER)], weights=[1, 3])
    with pytest.warns(UserWarning, match="weights are not used"):
        dsbuild.export(mixture["val"], tmp_path / "out", format="parquet")
    card = (tmp_path / "out/README.md").read_text()
    assert all(manifest.content_sha256 in card for manifest in mixture.manifests)


def test_other_formats_number_merged_episodes_anew(tmp_path):
    mixture = dsbuild.open([built(TINY), built(OTHER)])["train"].select([4, 1, 3])
    folder = dsbuild.export(mixture, tmp_path / "both", format="npy")
    for number, episode in enumerate(mixture.episodes()):
        assert_array_equal(np.load(folder / f"train/episode_{number}.npy"), episode.frames)
    folder = dsbuild.export(mixture.select([0]), tmp_path / "one", format="npy")
    assert [path.name for path in folder.glob("*/episode*")] == ["episode_1.npy"]
