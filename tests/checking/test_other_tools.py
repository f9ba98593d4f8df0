import hashlib
import json
import shutil

import numpy as np
import pytest

import dsbuild
from tests.checking.damage import (
    edit_json,
    flip,
    follow_fixes,
    found,
    message,
    read_shard,
    snapshot,
    write_shard,
)
from tests.checking.other_tools import (
    ending_on_the_next_level,
    episodes_of,
    write_jasmine,
    write_workers,
)
from tests.datasets import read_json

SHARD = "train/w01_data_000000.array_record"
WORKER = "metadata_worker_01.json"
both_tools = pytest.mark.parametrize("write", [write_jasmine, write_workers])


@pytest.fixture(scope="module")
def splits(pristine):
    return {split: episodes_of(pristine, split) for split in ("train", "val")}


@pytest.fixture
def theirs(splits, tmp_path):
    return write_workers(tmp_path / "theirs", splits)


def rewrite(path, change):
    items = read_shard(path)
    change(items)
    write_shard(path, items)


@pytest.mark.parametrize(
    ("write", "indexing"), [(write_jasmine, "action_t"), (write_workers, "dreamer_t+1")]
)
def test_a_sound_dataset_is_audited_and_adopted_unchanged(cli, splits, tmp_path, write, indexing):
    before = snapshot(write(tmp_path, splits, size=18))  # No episode fills its last chunk.
    assert found(tmp_path, "records") == found(tmp_path, "records", "warning") == set()
    assert f"the records use {indexing}" in message(tmp_path, "indexing")
    assert "about 9 whole episodes" in message(tmp_path, "contents")

    assert "adopted" in cli("merge", tmp_path).stdout
    after = snapshot(tmp_path)
    added = {path.relative_to(tmp_path).parts[0] for path in after.keys() - before.keys()}
    assert added == {"spec.json", "receipts", "index", "manifest.json"}
    assert before.items() <= after.items()
    manifest = read_json(tmp_path / "manifest.json")
    assert (manifest["adopted"], manifest["indexing"]) == (True, indexing)
    files = [file for split in manifest["splits"].values() for file in split["files"]]
    assert {tmp_path / file["path"] for file in files} == set(tmp_path.glob("*/*.array_record"))
    for file in files:
        path = tmp_path / file["path"]
        assert file["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        assert file["num_rows"] == sum(item["sequence_length"] for item in read_shard(path))
    assert dsbuild.validate(tmp_path).findings == ()
    assert dsbuild.merge(tmp_path).root_sha256 == manifest["root_sha256"]
    assert snapshot(tmp_path) == after


@pytest.mark.parametrize("adopted", [False, True])
def test_replay_and_repair_say_why_they_cannot_run(cli, theirs, adopted):
    if adopted:
        dsbuild.merge(theirs)
    for result in (cli("repair", theirs), cli("validate", theirs, "--depth=replay")):
        assert result.exit_code == 2
        assert "nothing records the levels" in result.stderr


def test_a_missing_worker_is_named_and_keeps_the_dataset_from_adoption(cli, theirs):
    (theirs / WORKER).unlink()
    assert found(theirs, "files") == {("missing-worker", WORKER)}
    assert "worker 1 has no metadata" in cli("merge", theirs).stderr
    assert not (theirs / "manifest.json").exists()


def test_shards_without_any_metadata_can_be_adopted(theirs):
    for path in theirs.glob("*.json"):
        path.unlink()
    with pytest.warns(match="nothing says which shards"):
        manifest = dsbuild.merge(theirs)
    assert (manifest.num_actions, manifest.indexing) == (None, "dreamer_t+1")


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda m: m["episode_metadata_train"][0].update(num_chunks=7), ("count-mismatch", SHARD)),
        (lambda m: m["episode_metadata_train"][0].update(avg_seq_len=2), ("count-mismatch", SHARD)),
        (lambda m: m.update(avg_episode_len_val=1.5), ("count-mismatch", WORKER)),
        (lambda m: m.update(num_episodes_val=2), ("count-mismatch", "metadata_worker_00.json")),
        (lambda m: m.update(chunk_size=160), ("metadata-mismatch", WORKER)),
        (lambda m: m.update(worker_id=0), ("stray-metadata", WORKER)),
        (
            lambda m: m["episode_metadata_val"][0].update(path="../../x"),
            ("invalid-metadata", WORKER),
        ),
    ],
)
def test_metadata_that_disagrees(theirs, change, finding):
    edit_json(theirs / WORKER, change)
    assert finding in found(theirs)


def test_a_path_in_the_metadata_is_never_followed(theirs, tmp_path):
    outside = str(shutil.move(theirs / SHARD, tmp_path))
    edit_json(theirs / WORKER, lambda m: m["episode_metadata_train"][0].update(path=outside))
    assert found(theirs) == {("missing-shard", SHARD)}


def test_a_stray_shard(theirs):
    shutil.copy(theirs / SHARD, theirs / "val/extra.array_record")
    assert found(theirs, "files") == {("stray-shard", "val/extra.array_record")}
    follow_fixes(theirs)


def test_without_hashes_the_default_depth_reads_the_records(theirs):
    flip(theirs / SHARD, 1000)
    assert found(theirs, "files") == set()
    assert found(theirs) == {("invalid-record", SHARD)}


def test_damage_after_adoption_is_found_and_not_adopted_again(theirs, tmp_path):
    dsbuild.merge(theirs)
    copy = shutil.copytree(theirs, tmp_path / "copy")
    flip(theirs / SHARD, -1000)
    assert found(theirs) == {("shard-hash", SHARD)}
    with pytest.raises(dsbuild.DataError, match="SHA-256"):
        dsbuild.merge(theirs)
    follow_fixes(theirs, copy=copy)


@pytest.mark.parametrize(
    "change",
    [lambda m: m["splits"]["val"].update(num_rows=1), lambda m: m.update(indexing="action_t")],
)
def test_an_edited_adopted_manifest(theirs, change):
    dsbuild.merge(theirs)
    edit_json(theirs / "manifest.json", change)
    assert found(theirs, "records") == {("manifest-mismatch", "manifest.json")}
    follow_fixes(theirs, "records")


@pytest.mark.parametrize(
    ("lost", "code"),
    [
        ("spec.json", "invalid-spec"),
        ("receipts/val/w00_data_000000.json", "missing-receipt"),
        ("manifest.json", "missing-manifest"),  # as a crash leaves it
    ],
)
def test_merge_writes_again_what_it_had_added(theirs, lost, code):
    dsbuild.merge(theirs)
    stored = (theirs / lost).read_bytes()
    (theirs / lost).unlink()
    assert found(theirs) == {(code, lost)}
    follow_fixes(theirs)
    assert (theirs / lost).read_bytes() == stored


def test_merge_completes_an_index_that_a_kill_left_half_written(theirs):
    dsbuild.merge(theirs)
    for lost in ("manifest.json", "index/val_contents.bin"):
        (theirs / lost).unlink()
    dsbuild.merge(theirs)
    assert (theirs / "index/val_contents.bin").exists()


def test_an_adopted_copy_is_sound_without_the_tools_metadata(theirs):
    dsbuild.merge(theirs)
    for path in theirs.glob("metadata*"):
        path.unlink()
    assert found(theirs, "records") == set()


def test_their_own_manifest_is_not_overwritten(cli, theirs):
    (theirs / "manifest.json").write_text('{"mine": 1}')
    assert cli("merge", theirs).exit_code == 1
    assert read_json(theirs / "manifest.json") == {"mine": 1}
    follow_fixes(theirs)


def cut_to(episodes, length):
    return [(f[: length + 1], a[:length], r[:length]) for f, a, r in episodes if len(a) >= length]


@both_tools
def test_episodes_that_the_metadata_claims_and_the_shards_lack(splits, tmp_path, write):
    # Two episodes of two chunks each, in shards of three.
    options = {"workers": 1} if write is write_workers else {}
    write(tmp_path, {"train": cut_to(splits["train"], 20)[:2]}, drop=True, **options)
    assert found(tmp_path) == set()
    assert "claims 2 train episodes, but its shards seem to hold 1 whole one" in (
        message(tmp_path, "episode-count")
    )


@both_tools
@pytest.mark.parametrize("length", [20, 15, 16], ids=["short chunk", "full chunk", "one row more"])
def test_episodes_that_end_on_another_levels_frame(splits, tmp_path, write, length):
    episodes = ending_on_the_next_level(cut_to(splits["train"], length))
    write(tmp_path, {"train": episodes})
    assert found(tmp_path, severity="warning") == {("next-level-frame", "train")}
    text = message(tmp_path, "next-level-frame")
    assert text.startswith(f"{len(episodes)} of about {len(episodes)} episodes")
    assert "heuristic" in text


@both_tools
def test_episodes_that_end_with_a_full_chunk_are_told_apart(splits, tmp_path, write):
    options = {"workers": 1} if write is write_workers else {}
    write(tmp_path, {"train": cut_to(splits["train"], 15)[:5]}, **options)
    assert "about 5 whole episodes" in message(tmp_path, "contents")
    assert found(tmp_path, severity="warning") == set()


def test_a_duplicate_is_damage_but_does_not_prevent_adoption(splits, tmp_path):
    write_jasmine(tmp_path, {"train": splits["train"], "val": splits["train"][2:3]})
    assert {code for code, _ in found(tmp_path)} == {"duplicate-record"}
    with pytest.warns(match="stored twice"):
        assert dsbuild.merge(tmp_path).adopted


def test_the_indexing_comes_from_the_records_and_not_the_metadata(splits, tmp_path):
    write_jasmine(tmp_path, splits)
    edit_json(tmp_path / "metadata.json", lambda m: m.update(indexing="dreamer_t+1"))
    assert found(tmp_path) == {("indexing-mismatch", "metadata.json")}


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda r: (r["actions"].put(0, 4), r["rewards"].put(0, 0)), "indexing-mismatch"),
        (lambda r: r["actions"].put(1, 15), "invalid-record"),
        (lambda r: r["rewards"].put(1, np.inf), "invalid-record"),
        (lambda r: r.pop("rewards"), "invalid-record"),
        (lambda r: r.update(sequence_length=10**15), "invalid-record"),
        (lambda r: r.update(note=print), "unsafe-pickle"),
    ],
)
def test_a_bad_record(theirs, change, code):
    rewrite(theirs / SHARD, lambda items: change(items[1]))
    assert found(theirs) == {(code, SHARD)}
    assert message(theirs, code).startswith("record 1")


def test_frames_that_are_not_square_need_their_shape(splits, tmp_path):
    write_jasmine(tmp_path, {"train": [(f[:, :48], a, r) for f, a, r in splits["train"][:1]]})
    assert '"frame_shape": [H, W, 3]' in message(tmp_path, "invalid-record")
    edit_json(tmp_path / "metadata.json", lambda m: m.update(frame_shape=[64, 48, 3]))
    assert dsbuild.merge(tmp_path).frame_shape == (64, 48, 3)


def widened(episodes):
    """At 16:9, where a frame of 72x128 has as many pixels as one of 96x96."""
    rows, columns = np.arange(72) * 64 // 72, np.arange(128) // 2
    return [(frames[:, rows][:, :, columns], *steps) for frames, *steps in episodes]


def test_wide_frames_are_not_taken_for_square(splits, tmp_path):
    write_jasmine(tmp_path, {"train": (episodes := widened(splits["train"][:1]))})
    with pytest.raises(dsbuild.DataError, match=r'"frame_shape": \[72, 128, 3\]'):
        dsbuild.merge(tmp_path)
    (tmp_path / "metadata.json").write_text('{"frame_shape": [72, 128, 3]}')
    dsbuild.merge(tmp_path)
    assert np.array_equal(dsbuild.open(tmp_path)["train"][0]["frames"][0], episodes[0][0][0])


def test_wide_frames_that_were_adopted_as_square_are_reported(splits, tmp_path):
    write_jasmine(tmp_path, {"train": widened(splits["train"][:1])})
    (tmp_path / "metadata.json").write_text('{"frame_shape": [96, 96, 3]}')
    dsbuild.merge(tmp_path)
    (tmp_path / "metadata.json").write_text("{}")
    assert found(tmp_path) == {("invalid-record", "train")}
    (tmp_path / "metadata.json").write_text('{"frame_shape": [72, 128, 3]}')
    follow_fixes(tmp_path, "records")
    assert dsbuild.open(tmp_path).manifest.frame_shape == (72, 128, 3)


def test_a_video_that_the_converter_skipped_is_no_damage(splits, tmp_path):
    write_jasmine(tmp_path, splits)
    skipped = {"path": "", "length": 0, "video_file_name": "short.mp4"}
    edit_json(tmp_path / "metadata.json", lambda m: m["episode_metadata_val"].append(skipped))
    assert found(tmp_path) == set()


def test_rewards_on_arrival_are_adopted_as_such_once_the_metadata_says_so(pristine, tmp_path):
    [(frames, actions, _), *_] = episodes_of(pristine, "train")
    rewards = np.arange(1, len(actions) + 1, dtype=np.float32)
    record = {"raw_video": frames.tobytes(), "sequence_length": len(frames)}
    record |= {"actions": np.append(actions, 4), "rewards": np.append(0, rewards)}
    write_shard(tmp_path / "train/shard-00000.array_record", [record])
    entry = {"path": "shard-00000.array_record"}
    metadata = {"num_actions": 15, "num_episodes_train": 1, "episode_metadata_train": [entry]}
    (tmp_path / "metadata.json").write_text(json.dumps(metadata))
    assert '"indexing": "action_t_reward_t-1"' in message(tmp_path, "indexing")

    edit_json(tmp_path / "metadata.json", lambda m: m.update(indexing="action_t_reward_t-1"))
    assert dsbuild.merge(tmp_path).indexing == "action_t_reward_t-1"
    (tmp_path / "metadata.json").unlink()
    assert dsbuild.validate(tmp_path, depth="records").ok
    window = dsbuild.open(tmp_path)["train"].windows(3, indexing="action_t")[0]
    assert window["rewards"].tolist() == [1, 2, 3]


def test_single_pictures_do_not_end_on_another_level(splits, tmp_path):
    write_jasmine(tmp_path, {"train": cut_to(splits["train"], 0)}, size=1)
    assert "next-level-frame" not in {code for code, _ in found(tmp_path, severity="warning")}


def test_a_record_that_is_longer_than_any_episode_is_refused(tmp_path):
    record = {"raw_video": bytes(3_000_003), "sequence_length": 1_000_001}
    write_shard(tmp_path / "train/long.array_record", [record])
    with pytest.raises(dsbuild.DataError, match="has 1,000,001 frames, and the limit is"):
        dsbuild.merge(tmp_path)


def test_metadata_that_names_no_shards_claims_no_episodes_of_them(splits, tmp_path):
    write_jasmine(tmp_path, splits)
    (tmp_path / "metadata.json").write_text('{"num_episodes_train": 9}')
    assert found(tmp_path, severity="warning") == set()
