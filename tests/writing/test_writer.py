"""`Writer`, on episodes that no engine knows."""

import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from array_record.python.array_record_data_source import ArrayRecordDataSource

import dsbuild
from dsbuild.writing import shards

SMALL = {"num_actions": 3, "chunk_size": 4, "chunks_per_file": 3}


def episode(number, length=5):
    rng = np.random.default_rng(number)
    frames = rng.integers(256, size=(length + 1, 6, 8, 3), dtype=np.uint8)
    return frames, rng.integers(3, size=length), rng.normal(size=length).astype(np.float32)


def write(folder, numbers, **settings):
    with dsbuild.Writer(folder, **SMALL | settings) as writer:
        for number in numbers:
            writer.add(*episode(number), terminated=True, level_seed=number)
    return writer.close()


def assert_holds(folder, numbers):
    stored = dsbuild.open(folder)["train"].episodes()
    assert len(stored) == len(numbers)
    for found, number in zip(stored, numbers, strict=True):
        arrays = found.frames, found.actions, found.rewards
        assert all(map(np.array_equal, arrays, episode(number)))


def assert_sound(folder):
    assert list(dsbuild.validate(folder, depth="records", jobs=1).findings) == []


@pytest.mark.parametrize(
    "storage", [{}, {"indexing": "action_t", "tail": "pad"}, {"tail": "overlap"}], ids=str
)
def test_episodes_come_back_with_their_labels(tmp_path, storage):
    values = np.arange(12, dtype=np.float16).reshape(6, 2)
    with dsbuild.Writer(tmp_path, **SMALL, **storage) as writer:
        labels = {"policy": "run.py:best", "text": "go to the 門", "level_seed": 7}
        writer.add(*episode(0), outcome="success", columns={"value": values}, **labels)
        writer.add(*episode(1), terminated=False, columns={"value": values + 1})
        writer.add(*episode(2), terminated=True, split="val", columns={"value": values})

    assert_holds(tmp_path, [0, 1])
    assert_sound(tmp_path)
    data = dsbuild.open(tmp_path)
    table, first = data["train"].table(), data["train"].episodes()[0]
    assert table["outcome"].tolist() == ["success", "cut"]
    assert table["policy"].tolist() == ["run.py:best", "unknown"]
    assert table["level_seed"].tolist() == [7, -1]
    assert table["text"].tolist() == [first.text, ""] == ["go to the 門", ""]
    assert np.array_equal(first.columns["value"], values)
    assert data["val"].table()["outcome"].tolist() == ["ended"]
    record = pickle.loads(ArrayRecordDataSource(sorted(map(str, tmp_path.glob("train/*"))))[0])
    assert record["text"] == "go to the 門"


def test_an_episode_that_takes_the_endings_from_its_dataset_is_named(tmp_path):
    write(tmp_path, [0])
    with dsbuild.Writer(tmp_path) as writer, pytest.warns(UserWarning, match="1 of train doesn't"):
        writer.add(*episode(1))


def test_the_content_hash_covers_the_text(tmp_path):
    def content(text):
        with dsbuild.Writer(tmp_path / text, **SMALL) as writer:
            writer.add(*episode(0), text=text)
        return writer.close().content_sha256

    assert content("left") != content("right")


def test_video_streams_in_at_any_size(tmp_path):
    def frames():
        for shade in range(9):
            yield np.full((20 + shade, 30, 3), shade, np.uint8)

    with dsbuild.Writer(tmp_path, resize="4x6", chunk_size=4) as writer:
        writer.add(frames())
    assert_sound(tmp_path)
    windows = dsbuild.open(tmp_path)["train"].windows(9)
    assert set(windows[0]) == {"frames", "valid"}
    assert np.array_equal(windows[0]["frames"].T, np.broadcast_to(range(9), (3, 6, 4, 9)))


@pytest.mark.parametrize("bounds", [{}, {"action_low": [-1, -1], "action_high": np.ones(2)}])
def test_actions_may_be_continuous(tmp_path, bounds):
    actions = np.linspace(-1, 1, 10).reshape(5, 2)
    for _ in range(2):
        with dsbuild.Writer(tmp_path, **bounds) as writer:
            writer.add(episode(0)[0], actions, terminated=True)
    assert np.array_equal(
        dsbuild.open(tmp_path)["train"].episodes()[1].actions, np.float32(actions)
    )


def test_an_unknown_last_frame_is_repeated_and_the_manifest_says_so(tmp_path):
    frames, actions, rewards = episode(0)
    with dsbuild.Writer(tmp_path, **SMALL) as writer:
        writer.add([*frames[:-1], None], actions, rewards, terminated=True)
    assert writer.close().terminal_frame == "repeated"
    stored = dsbuild.open(tmp_path)["train"].episodes()[0]
    assert np.array_equal(stored.frames, frames[[0, 1, 2, 3, 4, 4]])


def test_frames_may_come_in_one_buffer_and_wait_on_disk(tmp_path, monkeypatch):
    def reused(frames):
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer
        buffer[:] = 0
        yield None

    monkeypatch.setattr("dsbuild.writing.appending.incoming._MEMORY_BYTES", 200)
    frames = episode(0)[0]
    with dsbuild.Writer(tmp_path, chunk_size=4) as writer:
        writer.add(reused(frames))
    stored = dsbuild.open(tmp_path)["train"].episodes()[0]
    assert np.array_equal(stored.frames, [*frames, frames[-1]])


def test_the_order_of_columns_does_not_matter(tmp_path):
    def content(*orders):
        with dsbuild.Writer(tmp_path / orders[1], **SMALL) as writer:
            for order in orders:
                writer.add(*episode(0), columns={k: np.full(6, ord(k)) for k in order})
        return writer.close().content_sha256

    assert content("ab", "ab") == content("ab", "ba")


def test_a_derived_column_does_not_fit_other_frames_of_the_same_level(tmp_path):
    for number in range(2):
        with dsbuild.Writer(tmp_path / str(number)) as writer:
            writer.add(episode(number)[0], level_seed=5)
    dsbuild.derive(tmp_path / "0", "red", lambda episode: episode.frames[:, 0, 0, 0])
    other = dsbuild.open(tmp_path / "1", columns=tmp_path / "0/columns")
    with pytest.raises(dsbuild.UsageError, match="derived from another dataset"):
        other["train"].windows(2, keys=["red"])[0]


@pytest.mark.extras
def test_tensors_and_lists_serve_as_arrays(tmp_path):
    torch = pytest.importorskip("torch")
    frames, actions, rewards = map(torch.tensor, episode(0))
    labels = {"terminated": torch.tensor(True), "level_seed": torch.tensor(4)}
    with dsbuild.Writer(tmp_path, **SMALL) as writer:
        writer.add(frames, actions, list(rewards.clone().requires_grad_()), **labels)
        writer.add(list(frames), actions.tolist(), rewards.tolist(), terminated=np.True_)
    assert_holds(tmp_path, [0, 0])


def test_a_mistake_is_named_and_loses_nothing(tmp_path):
    frames, actions, rewards = episode(9)

    def breaks():
        yield from frames[:3]
        raise KeyError("the user's own")

    mistakes = {
        "6 frames need 5 actions": {"actions": actions[:4]},
        "give None for it": {"rewards": np.zeros(6)},
        "frame 0 is float64": {"frames": frames / 255},
        r"frame 0 has the shape \(3, 6, 8\)": {"frames": frames.transpose(0, 3, 1, 2)},
        r"frame 5 has the shape \(5, 8, 3\)": {"frames": [*frames[:5], frames[5, 1:]]},
        r"frames of uint8 \(6, 7, 3\)": {"frames": frames[:, :, 1:]},
        "has no frames": {"frames": iter(())},
        "action 2 is 3, outside 0 to 2": {"actions": [0, 1, 3, 0, 0]},
        "should be a sequence of integers": {"actions": actions + 0.5},
        "reward 1 is nan": {"rewards": [0, np.nan, 0, 0, 0]},
        "lacks rewards": {"rewards": None},
        "has value": {"columns": {"value": np.zeros(6)}},
        "a row for each of the 6 frames": {"columns": {"value": np.zeros(5)}},
        "level 0 is in train already": {"level_seed": 0, "split": "test"},
        "level 1 is in train already": {"level_seed": 1, "split": "val"},
        "no split 'valid'": {"split": "valid"},
        "can't be `terminated`": {"outcome": "cut", "terminated": True},
        "terminated should be": {"terminated": np.zeros(5, bool)},
        "invalid Unicode": {"text": "\udcff"},
    }
    write(tmp_path, [0])
    with dsbuild.Writer(tmp_path) as writer:
        writer.add(*episode(1), terminated=True, level_seed=1)
        for message, changes in mistakes.items():
            with pytest.raises(dsbuild.UsageError, match=message):
                writer.add(**{"frames": frames, "actions": actions, "rewards": rewards} | changes)
        with pytest.raises(KeyError, match="the user's own"):
            writer.add(breaks(), actions, rewards)
        writer.add(*episode(2), terminated=True)
    assert_holds(tmp_path, [0, 1, 2])
    assert_sound(tmp_path)


def test_whole_numbers_as_actions_need_their_number(tmp_path):
    with dsbuild.Writer(tmp_path) as writer, pytest.raises(dsbuild.UsageError, match="num_actions"):
        writer.add(*episode(0))
    assert writer.close() is None
    write(tmp_path, [0])


def test_readers_get_the_last_close(tmp_path):
    folder = tmp_path / "data"
    write(folder, range(2))
    dsbuild.derive(folder, "mean", lambda episode: episode.frames.mean((1, 2)))
    with dsbuild.Writer(folder) as writer:
        for number in range(2, 6):
            writer.add(*episode(number), terminated=True, policy="better")
        assert len(list(folder.glob("train/w01_*"))) == 3
        assert_holds(folder, range(2))
        dsbuild.pull(folder, tmp_path / "copy")
    assert_holds(folder, range(6))
    assert_holds(tmp_path / "copy", range(2))

    write(folder, [6])
    dsbuild.derive(folder, "mean", lambda episode: episode.frames.mean((1, 2)))
    dsbuild.pull(folder, tmp_path / "copy")
    for place in (folder, tmp_path / "copy"):
        assert_holds(place, range(7))
        assert_sound(place)


def test_readers_of_a_collection_get_what_is_added_to_a_game(tmp_path):
    for game in ("maze", "miner"):
        write(tmp_path / game, [0], env=f"external:{game}")
    dsbuild.merge(tmp_path)
    write(tmp_path / "maze", [1])
    assert len(dsbuild.open(tmp_path)["train"].episodes()) == 3
    assert dsbuild.validate(tmp_path, depth="files").ok


def test_a_copy_that_grew_otherwise_is_not_overwritten(tmp_path):
    write(tmp_path / "ours", [0])
    write(tmp_path / "ours", [1])
    write(tmp_path / "theirs", [2])
    with pytest.raises(dsbuild.UsageError, match="a different dataset"):
        dsbuild.pull(tmp_path / "ours", tmp_path / "theirs")
    assert_holds(tmp_path / "theirs", [2])


def test_other_settings_and_other_folders_are_refused(tmp_path, dataset):
    write(tmp_path / "mine", [0])
    (tmp_path / "export/train").mkdir(parents=True)
    (tmp_path / "export/train/0.npz").touch()
    refusals = {
        "chunk_size: 4 there, 8 here": (tmp_path / "mine", {"chunk_size": 8}),
        "num_actions: 3 there, 4 here": (tmp_path / "mine", {"num_actions": 4}),
        "a name for each": (tmp_path / "new", {"num_actions": 4, "action_names": ["up"]}),
        "noop_action should be": (tmp_path / "new", {"num_actions": 4, "noop_action": 4}),
        "did you mean chunk_size": (tmp_path / "new", {"chunksize": 4}),
        "needs a Procgen game": (tmp_path / "new", {"env": "conirun", "distribution_mode": "easy"}),
        "which it didn't write": (dataset, {}),
        "holds other files: data": (tmp_path, {}),
        "holds other files: train": (tmp_path / "export", {}),
    }
    for message, (folder, settings) in refusals.items():
        with pytest.raises(dsbuild.UsageError, match=message):
            dsbuild.Writer(folder, **settings)
    with pytest.raises(dsbuild.UsageError, match="its episodes were written"):
        dsbuild.extend(tmp_path / "mine", total_episodes_train=5)
    write(tmp_path / "mine", [1])


def test_a_second_writer_is_refused_and_so_is_merge(tmp_path):
    with dsbuild.Writer(tmp_path, **SMALL) as writer:
        for number in range(3):
            writer.add(*episode(number), terminated=True)
        for second in (dsbuild.Writer, dsbuild.merge):
            with pytest.raises(dsbuild.UsageError, match="another Writer has"):
                second(tmp_path)
        writer.add(*episode(3), terminated=True)
    assert_holds(tmp_path, range(4))


@pytest.mark.extras
def test_a_writer_that_is_never_closed_loses_nothing(tmp_path):
    dsbuild.Writer(tmp_path, **SMALL).add(*episode(0), terminated=True)
    gc.collect()
    program = (
        "import dsbuild, sys; from tests.writing.test_writer import episode\n"
        "writer = dsbuild.Writer(sys.argv[1]); writer.add(*episode(1), terminated=True)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert_holds(tmp_path, [0, 1])


def test_ctrl_c_in_the_middle_of_an_episode_loses_nothing(tmp_path, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupting(chunk, encode=shards.records.encode):
        if chunk.header.episode_index == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return encode(chunk)

    monkeypatch.setattr(shards.records, "encode", interrupting)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, range(3), chunks_per_file=100)
    assert_holds(tmp_path, [0, 1])


@pytest.mark.filterwarnings("ignore:a writer of")
@pytest.mark.parametrize("earlier", [0, 1])
def test_after_a_kill_at_any_write_the_next_writer_goes_on(tmp_path, monkeypatch, earlier):
    lengths, folder, states = [5, 2, 5, 14, 5], tmp_path / "data", []

    def add(writer, numbers):
        for number in numbers:
            writer.add(*episode(number, lengths[number]), terminated=True, policy=f"p{number // 3}")

    def publish(*args, publish=dsbuild.system.files.publish, **kwargs):
        states.append(shutil.copytree(folder, tmp_path / str(len(states))))
        return publish(*args, **kwargs)

    with dsbuild.Writer(folder, **SMALL) as writer:
        add(writer, range(earlier))
    monkeypatch.setattr(dsbuild.system.files, "sync", lambda path: None)
    with monkeypatch.context() as patch:
        patch.setattr(dsbuild.system.files, "publish", publish)
        with dsbuild.Writer(folder, **SMALL) as writer:
            add(writer, range(earlier, 5))
    whole, kept = writer.close(), []
    for state in states:
        shutil.rmtree(state / ".tmp")
        if earlier:
            assert len(dsbuild.open(state)["train"].episodes()) == earlier
        with dsbuild.Writer(state, **SMALL) as writer:
            kept.append(writer.num_episodes["train"])
            add(writer, range(kept[-1], 5))
        assert writer.close().content_sha256 == whole.content_sha256
        assert list(dsbuild.validate(state, depth="files").findings) == []
    assert kept == sorted(kept)
    assert set(kept) == {earlier, 2 + earlier, 3, 4, 5}


def test_a_stopped_writer_is_explained_and_merge_keeps_its_episodes(tmp_path, cli):
    writer = dsbuild.Writer(tmp_path, **SMALL)
    for number in range(3):
        writer.add(*episode(number), terminated=True)
    writer.suspend()
    assert "train 3" in " ".join(cli("info", tmp_path).output.split())
    for command in ("info", "validate"):
        assert f"dsbuild merge {tmp_path}" in cli(command, tmp_path).output
    assert "keeping the 3 episodes" in cli("merge", tmp_path).output
    assert_holds(tmp_path, range(3))
