"""Derived columns: making them, reading them, and what they refuse."""

import contextlib
import multiprocessing
import pickle
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xxhash
from numpy.testing import assert_array_equal

import dsbuild
from tests.datasets import files_in, read_json, reproducible_bytes
from tests.reading.samples import COINRUN, STATIC, adopt, built, each_indexing, played

pytestmark = pytest.mark.filterwarnings("ignore:.*give no window")
NUM_EPISODES = 16
ADOPTED_BY_RELEASE_1 = Path(__file__).parents[1] / "fixtures/release_1/adopted"
MANY = STATIC | {"total_episodes_train": 60}


def corners(episode):
    return episode.frames[:, :2, 0].astype(np.float32)


def other(episode):
    return 255 - corners(episode)


def changed_at(*levels):
    return lambda episode: (other if episode.level_seed in levels else corners)(episode)


class Counting:
    """A function that notes its episodes' levels, and may be stopped after some calls."""

    def __init__(self, function=corners, limit=None, stop=None):
        self.function, self.limit, self.stop, self.levels = function, limit, stop, []

    def __call__(self, episode):
        if len(self.levels) == self.limit:
            (self.stop or self.fail)()
        self.levels.append(episode.level_seed)
        return self.function(episode)

    def fail(self):
        raise ZeroDivisionError


def interrupt(path, function, calls, **options):
    with pytest.raises(ZeroDivisionError):
        dsbuild.derive(path, "z", stopped := Counting(function, limit=calls), **options)
    return stopped.levels


def assert_holds(path, function=corners, game=STATIC, **options):
    dataset = dsbuild.open(path, **options)
    for split in ("train", "val"):
        for episode, truth in zip(dataset[split].episodes(), played(game, split), strict=True):
            assert_array_equal(episode.columns["z"], function(truth), strict=True)


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(built(STATIC), tmp_path / "data")


@pytest.fixture
def derived(data):
    dsbuild.derive(data, "z", corners)
    return data


@pytest.fixture
def many(tmp_path):
    """So many episodes that most are never compared."""
    return shutil.copytree(built(MANY), tmp_path / "many")


@each_indexing
def test_rows_are_aligned_with_the_frames(derived, indexing):
    train = dsbuild.open(derived)["train"]
    for options in [{}, {"frame_skip": 2}, {"pad": "start"}]:
        windows = train.select(slice(2, 9)).windows(
            3, indexing=indexing, keys=("frames", "z"), **options
        )
        for window in windows:
            assert_array_equal(window["z"], window["frames"][:, :2, 0])


def test_reading_it_needs_no_shard_and_the_dataset_is_unchanged(derived):
    assert reproducible_bytes(derived) == reproducible_bytes(built(STATIC))
    assert "z" not in dsbuild.open(derived)["train"].windows(2)[0]
    shutil.rmtree(derived / "train")
    assert dsbuild.open(derived)["train"].windows(2, keys=("z", "actions"))[0]["z"].shape == (
        2,
        2,
        3,
    )
    assert_holds(derived)


def test_the_files_are_what_the_format_page_says(derived):
    column = read_json(derived / "columns/z/column.json")
    rows = np.concatenate([corners(episode) for episode in played(STATIC)])
    part = column["parts"][1]
    data = (derived / "columns/z" / column["id"] / "train_00000001_00000014.bin").read_bytes()
    frames = range(part["first_frame"], len(rows))
    sums = [xxhash.xxh3_64_intdigest(rows[f]) + f + int(column["id"], 16) for f in frames]
    checksums = b"".join((value % 2**64).to_bytes(8, "little") for value in sums)
    assert data == rows[frames].tobytes() + checksums


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", ">f8", "complex64"])
@pytest.mark.parametrize("shape", [(), (3, 1)])
def test_any_type_and_shape_is_kept(tmp_path, dtype, shape):
    def labels(episode):
        values = np.arange(len(episode.actions) + 1) % 3
        return np.broadcast_to(values.astype(dtype), (*shape, len(values))).T

    dsbuild.derive(built(STATIC), "z", labels, columns=tmp_path)
    assert_holds(built(STATIC), lambda e: labels(e).astype(np.dtype(dtype).name), columns=tmp_path)


@pytest.mark.extras
def test_tensors_with_gradients_and_narrow_floats_are_kept(data):
    import ml_dtypes  # JAX's types
    import torch

    scale = torch.ones((), dtype=torch.bfloat16, requires_grad=True)
    dsbuild.derive(data, "z", lambda e: torch.from_numpy(corners(e)).bfloat16() * scale)
    assert_holds(data)
    dsbuild.derive(data, "z", lambda e: other(e).astype(ml_dtypes.bfloat16), replace=True)
    assert_holds(data, other)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda e: e.actions, "a row for each of the"),
        (lambda e: 1.0, "a row for each of the"),
        (lambda e: None, "returned NoneType"),
        (lambda e: {"z": corners(e)}, "returned dict"),
        (lambda e: corners(e).astype(str), "numbers or booleans"),
        (lambda e: corners(e)[:, :0], "rows are empty"),
        (lambda e: e.frames[:, : 1 + (e.index > 3)], r"episode \d+ .* one type and shape"),
        (lambda e: corners(e).astype("f8" if e.index == 2 else "f4"), "one type and shape"),
    ],
)
def test_a_wrong_result_is_refused_and_the_old_column_stays(derived, function, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.derive(derived, "z", function, replace=True)
    assert_holds(derived)


@pytest.mark.parametrize(
    "name", ["", "../z", "Z", "a.b", "z\n", "z" * 65, "frames", "valid", "mask", "return_to_go"]
)
def test_a_name_that_is_unsafe_or_a_key_is_refused(data, name):
    with pytest.raises(dsbuild.UsageError, match="name"):
        dsbuild.derive(data, name, corners)
    assert not (data / "columns").exists()


def test_a_dataset_without_whole_episodes_is_refused(tmp_path):
    with pytest.raises(dsbuild.UsageError, match="needs whole episodes"):
        dsbuild.derive(built(STATIC, tail="drop"), "z", corners, columns=tmp_path)


def assert_follows_frames(path, **options):
    windows = dsbuild.open(path, **options)["train"].windows(1, keys=("frames", "z"))
    assert len(windows)
    for window in windows:
        assert_array_equal(window["z"], window["frames"][:, :2, 0])


@pytest.mark.parametrize("keys", [(), ("actions", "rewards")], ids=["video", "steps"])
def test_adopted_data_gets_a_column_that_fits_no_other(tmp_path, keys):
    own, stranger, columns = tmp_path / "own", tmp_path / "stranger", tmp_path / "columns"
    clips = adopt(own, keys=keys, lengths=(12, 1, 5, 12))
    dsbuild.derive(own, "z", corners)
    episodes = dsbuild.open(own)["train"].episodes()
    for episode, clip in zip(episodes, clips, strict=True):
        assert_array_equal(episode.columns["z"], clip["frames"][:, :2, 0])
    assert not [f for f in dsbuild.validate(own).findings if "column" in f.code]

    adopt(stranger, keys=keys, lengths=(12, 1, 12, 5))
    shutil.copytree(own / "columns", columns)
    with pytest.raises(dsbuild.UsageError, match="another dataset"):
        dsbuild.open(stranger, columns=columns)["train"].windows(2, keys=["z"])
    with pytest.raises(dsbuild.UsageError, match="taken by one of dsbuild's own keys"):
        dsbuild.derive(own, "actions", corners)


def test_a_folder_that_an_earlier_release_adopted_gets_a_column_elsewhere(tmp_path):
    old, columns = shutil.copytree(ADOPTED_BY_RELEASE_1, tmp_path / "old"), tmp_path / "columns"
    before = files_in(old)
    dsbuild.derive(old, "z", corners, columns=columns)
    assert files_in(old) == before
    assert_follows_frames(old, columns=columns)

    adopt(stranger := tmp_path / "stranger", lengths=(5, 5, 3))
    with pytest.raises(dsbuild.UsageError, match="another dataset"):
        assert_follows_frames(stranger, columns=columns)

    (old / "manifest.json").unlink()
    dsbuild.merge(old)  # Now it has receipts.
    assert_follows_frames(old, columns=columns)


def test_a_mixture_of_adopted_data_gets_a_column_in_each_dataset(tmp_path):
    paths = [tmp_path / "video", tmp_path / "played"]
    adopt(paths[0], keys=())
    adopt(paths[1], lengths=(7, 3))
    dsbuild.derive(dsbuild.open(paths), "z", corners)
    assert_follows_frames(paths)


def test_a_selection_is_refused(data):
    some = dsbuild.open(data)["train"].select([0])
    with pytest.raises(dsbuild.UsageError, match="covers a whole dataset"):
        dsbuild.derive(some, "corners", corners)
    with pytest.raises(dsbuild.UsageError, match=r"path should be .*Dataset"):
        dsbuild.derive({"train": some}, "corners", corners)


def test_a_second_call_only_checks_the_function(derived):
    before = files_in(derived)
    dsbuild.derive(derived, "z", again := Counting())
    assert 8 <= len(set(again.levels)) == len(again.levels) < NUM_EPISODES
    with pytest.raises(dsbuild.UsageError, match=r"(?s)'z' is taken.*up to 3\..*replace=True"):
        dsbuild.derive(derived, "z", lambda episode: corners(episode) + 3)
    assert files_in(derived) == before


def test_the_compared_episodes_have_each_split_outcome_and_policy_and_the_extreme_returns(many):
    dsbuild.derive(many, "z", corners)
    dsbuild.derive(many, "z", again := Counting())
    episodes = [e for split in dsbuild.open(many).values() for e in split.episodes()]
    compared = [e for e in episodes if e.level_seed in again.levels]
    assert {(e.outcome, e.policy) for e in compared} == {(e.outcome, e.policy) for e in episodes}
    assert {e.level_seed for e in played(MANY, "val")} & {*again.levels}
    for extreme in (min, max):
        assert extreme(e.total_reward for e in compared) == extreme(
            e.total_reward for e in episodes
        )


def test_the_refusal_names_a_tolerance_that_passes(data):
    def tokens(episode):
        return np.arange(1, 301)[None].repeat(len(episode.actions) + 1, axis=0)

    def flipped(episode):
        return np.where(tokens(episode) <= 1 + (episode.total_reward > 0), 999, tokens(episode))

    dsbuild.derive(data, "z", tokens)
    with pytest.raises(dsbuild.UsageError, match=r"`tolerance=0\.0067`"):  # 2 in 300
        dsbuild.derive(data, "z", flipped, tolerance=0.006)
    dsbuild.derive([data], "z", flipped, tolerance=0.0067)
    with pytest.raises(dsbuild.UsageError, match="another function") as refusal:
        dsbuild.derive(data, "z", lambda episode: flipped(episode) + 1)
    assert "tolerance" not in str(refusal.value)
    assert_holds(data, tokens)


@pytest.mark.parametrize("tolerance", [-1, 2, float("nan"), "0.1", True])
def test_a_tolerance_that_is_no_fraction_is_refused(tmp_path, tolerance):
    with pytest.raises(dsbuild.UsageError, match="tolerance"):
        dsbuild.derive(built(STATIC), "z", corners, columns=tmp_path, tolerance=tolerance)


@pytest.mark.extras
@pytest.mark.parametrize("type_name", ["float32", "float16", "bfloat16"])
def test_a_network_is_the_same_at_any_batch_size_and_another_with_other_weights(data, type_name):
    import torch
    from torch import nn

    torch.manual_seed(0)
    dtype = getattr(torch, type_name)
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Flatten(), nn.Linear(1600, 64)
    network = nn.Sequential(*layers, nn.ReLU()).to(dtype)

    def encode(episode, size=64):
        frames = torch.tensor(episode.frames).permute(0, 3, 1, 2).to(dtype) / 255
        return torch.cat([network(batch) for batch in frames.split(size)])

    dsbuild.derive(data, "z", encode)
    dsbuild.derive(data, "z", lambda episode: encode(episode, 1))
    network[0].weight.data *= 1.03
    with pytest.raises(dsbuild.UsageError, match="is taken"):
        dsbuild.derive(data, "z", encode)


@pytest.mark.extras
def test_bfloat16_gets_its_own_rounding_though_it_is_stored_as_float32(data):
    import jax.numpy as jnp

    dsbuild.derive(data, "z", lambda e: corners(e).astype(jnp.bfloat16))
    dsbuild.derive(data, "z", lambda e: (corners(e) * 1.004).astype(jnp.bfloat16))
    with pytest.raises(dsbuild.UsageError, match="is taken"):
        dsbuild.derive(data, "z", lambda e: (corners(e) * 1.02).astype(jnp.bfloat16))


def test_values_that_are_not_finite_stop_it_unless_they_are_meant(data, tmp_path):
    def holed(episode):
        values = corners(episode)
        if episode.level_seed == played(STATIC)[5].level_seed:
            values[1, 0] = np.nan, np.inf, -np.inf
        return values

    with pytest.raises(dsbuild.UsageError, match=r"(?s)episode 5 .* in 3 of .*allow_nonfinite"):
        dsbuild.derive(data, "z", holed)
    dsbuild.derive(data, "z", corners)
    assert_holds(data)
    dsbuild.derive(data, "z", holed, replace=True, allow_nonfinite=True)
    assert_holds(data, holed)
    exported = dsbuild.export(data, tmp_path / "copy", format="array_record", jobs=1)
    assert_holds(exported, holed)


def test_sparse_labels_are_told_from_none(data):
    dsbuild.derive(data, "z", lambda e: np.eye(e.length + 1, 500, 499, dtype=bool))
    with pytest.raises(dsbuild.UsageError, match="1 of its"):
        dsbuild.derive(data, "z", lambda e: np.zeros((e.length + 1, 500), bool))


def test_a_killed_run_is_resumed_by_the_same_function_only(data):
    fatal = Counting(limit=12, stop=lambda: signal.raise_signal(signal.SIGKILL))
    child = multiprocessing.get_context("fork").Process(
        target=dsbuild.derive, args=(data, "z", fatal)
    )
    child.start()
    child.join()
    assert child.exitcode == -9
    assert "z" not in dsbuild.open(data)["train"].episodes()[0].columns
    assert [f.code for f in dsbuild.validate(data).findings] == ["incomplete-column"]
    with pytest.raises(dsbuild.UsageError, match="is taken"):
        dsbuild.derive(data, "z", other)
    dsbuild.derive(data, "z", corners)
    assert_holds(data)
    assert not [*data.rglob("*.partial"), *data.rglob("draft*")]


def test_hosts_divide_the_episodes_and_the_last_publishes(data):
    hosts = [Counting() for _ in range(3)]
    for index in (2, 0, 1):
        assert not (data / "columns/z/column.json").exists()
        dsbuild.derive(data, "z", hosts[index], host_index=index, host_count=3)
        with pytest.raises(dsbuild.UsageError, match="is taken"):
            dsbuild.derive(data, "z", other, host_index=1, host_count=3)
    assert len({level for host in hosts for level in host.levels}) == NUM_EPISODES
    assert_holds(data)


def test_hosts_compute_only_their_own_and_the_compared_episodes(many):
    for index in range(3):
        dsbuild.derive(many, "z", host := Counting(), host_index=index, host_count=3)
        assert len(host.levels) < 62 / 3 + 20
    assert_holds(many, game=MANY)


@pytest.mark.parametrize("is_extended", [False, True])
def test_of_hosts_that_start_together_only_one_function_gets_through(data, is_extended):
    game = STATIC | {"total_episodes_train": 17} if is_extended else STATIC
    if is_extended:
        dsbuild.derive(data, "z", corners)
        dsbuild.extend(data, total_episodes_train=17, env=STATIC["env"], jobs=1)
    new = [e.level_seed for e in dsbuild.open(data)["train"].episodes()][14 if is_extended else 1 :]
    started = []

    def overtaken(episode):
        """The other host runs after this one has found nothing that differs."""
        if episode.level_seed in new and not started:
            started.append(True)
            dsbuild.derive(data, "z", corners, host_index=0, host_count=2)
        return changed_at(*new)(episode)

    with pytest.raises(dsbuild.UsageError, match=r"another process .* another function"):
        dsbuild.derive(data, "z", overtaken, host_index=1, host_count=2)
    dsbuild.derive(data, "z", corners, host_index=1, host_count=2)
    assert_holds(data, game=game)


def test_fewer_hosts_finish_what_more_began(many):
    done = interrupt(many, corners, 22, host_index=1, host_count=3)
    dsbuild.derive(many, "z", resumed := Counting())
    assert set(done) - set(resumed.levels)
    assert_holds(many, game=MANY)


def test_a_resumed_run_needs_room_only_for_what_it_lacks(many, monkeypatch):
    done = interrupt(many, corners, 55)
    [begun] = many.glob("columns/z/*/train_00000001_00000060.*.partial")
    size, inode = begun.stat().st_size, begun.stat().st_ino
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size // 50))
    with pytest.raises(dsbuild.RunError, match="Make room"):
        dsbuild.derive(many, "z", corners)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size // 3))
    dsbuild.derive(many, "z", resumed := Counting())
    assert len(set(done) & set(resumed.levels)) < 20
    assert begun.with_name("train_00000001_00000060.bin").stat().st_ino == inode  # not a copy
    assert_holds(many, game=MANY)


def test_a_replacement_is_resumed_and_takes_over_only_when_it_is_whole(many):
    dsbuild.derive(many, "z", corners)
    done = interrupt(many, other, 50, replace=True)
    dsbuild.derive(many, "z", corners)
    assert_holds(many, game=MANY)
    dsbuild.derive(many, "z", resumed := Counting(other), replace=True)
    assert len(set(done) & set(resumed.levels)) < 20
    assert_holds(many, other, MANY)
    assert len(list((many / "columns/z").iterdir())) == 2


@pytest.mark.parametrize("calls", [3, 12])
def test_a_replacement_keeps_no_row_of_an_interrupted_wrong_run(data, calls):
    interrupt(data, changed_at(*[e.level_seed for e in played(STATIC)[1:]]), calls, replace=True)
    with pytest.raises(dsbuild.UsageError, match="is taken"):
        dsbuild.derive(data, "z", corners)
    with pytest.warns(UserWarning, match="its work is not used"):
        dsbuild.derive(data, "z", corners, replace=True)
    assert_holds(data)
    assert len(list((data / "columns/z").iterdir())) == 2


def test_a_replacement_changes_episodes_that_are_never_compared(derived):
    dsbuild.derive(derived, "z", again := Counting())
    subtle = changed_at(*{e.level_seed for e in played(STATIC)} - {*again.levels})
    dsbuild.derive(derived, "z", subtle, replace=True)
    assert_holds(derived, subtle)


def test_a_wrong_run_that_shows_in_one_dataset_is_dropped_in_all(data, many):
    def wrong(episode):
        return (other if episode.dataset_index == 1 else corners)(episode)

    with pytest.warns(UserWarning, match="share"):
        both = dsbuild.open([many, data])
    interrupt(both, wrong, 75)
    with pytest.warns(UserWarning, match="its work is not used"):
        dsbuild.derive(both, "z", again := Counting(), replace=True)
    assert len(again.levels) > 62 + NUM_EPISODES
    assert_holds(data)


@pytest.mark.parametrize("is_there_at_first", [True, False])
def test_an_open_dataset_and_its_copies_never_read_a_second_version(data, is_there_at_first):
    if is_there_at_first:
        dsbuild.derive(data, "z", corners)
    dataset, unread = dsbuild.open(data), pickle.dumps(dsbuild.open(data))
    dsbuild.derive(data, "z", corners)
    windows = dataset["train"].windows(2, keys=["z"])
    assert_array_equal(windows[0]["z"], corners(played(STATIC)[0])[:2])
    copied = pickle.dumps(windows)
    dsbuild.derive(data, "z", other, replace=True)
    for read in (
        lambda: windows[-1],
        lambda: pickle.loads(copied)[0],
        lambda: dataset["val"].episodes()[0].columns["z"],
        lambda: dataset["val"].select([1]).windows(2, keys=["z"])[0],
        lambda: next(dataset["val"].episodes()[0].stream_columns()),
        lambda: pickle.loads(unread)["train"].episodes()[0].columns["z"],
    ):
        with pytest.raises(dsbuild.DataError, match="open the dataset again"):
            read()
    assert_holds(data, other)


def test_an_open_dataset_sees_what_was_derived_from_it(data):
    dataset = dsbuild.open(data)
    dsbuild.derive(dataset, "z", corners)
    earlier = dataset["val"].windows(2, keys=["z"])
    first = earlier[0]["z"]
    dsbuild.derive(dataset, "z", lambda episode: 255 - episode.columns["z"], replace=True)
    with contextlib.suppress(dsbuild.DataError):  # A file that is still open can still be read.
        assert_array_equal(earlier[0]["z"], first)
    assert_array_equal(dataset["val"].episodes()[1].columns["z"], other(played(STATIC, "val")[1]))


def test_after_an_extension_only_the_new_episodes_are_done(derived):
    dsbuild.extend(derived, total_episodes_train=17, env=STATIC["env"], jobs=1)
    with pytest.raises(dsbuild.DataError, match=r"lacks 3 episodes(.|\n)*derive"):
        dsbuild.open(derived)["train"].windows(2, keys=["z"])[0]
    with pytest.warns(UserWarning, match="'z' lacks episodes .* left out"):
        assert list(next(dsbuild.open(derived)["train"].episodes()[0].stream_columns())) == [
            "frames"
        ]
    waiting = dsbuild.open(derived)["train"].episodes()[-1]
    assert "z" in waiting.columns
    dsbuild.derive(derived, "z", again := Counting())
    assert 8 + 3 <= len(again.levels) < NUM_EPISODES
    assert_array_equal(waiting.columns["z"], corners(waiting))
    assert_holds(derived, game=STATIC | {"total_episodes_train": 17})


def test_it_fits_the_same_episodes_however_stored_and_no_others(tmp_path):
    dsbuild.derive(built(STATIC), "z", corners, columns=tmp_path)
    assert_holds(built(STATIC, chunk_size=5, num_workers=1, resize="8x8"), columns=tmp_path)
    before = files_in(tmp_path)
    for stranger in (built(STATIC, seed=5), built(STATIC, total_episodes_train=9)):
        with pytest.raises(dsbuild.UsageError, match="another dataset"):
            dsbuild.open(stranger, columns=tmp_path)["train"].windows(2, keys=["z"])[0]
        with pytest.raises(dsbuild.UsageError, match="another dataset"):
            dsbuild.derive(stranger, "z", corners, columns=tmp_path, replace=True)
    assert files_in(tmp_path) == before


@pytest.mark.official_engine
def test_a_light_copy_gets_its_frames_by_replay(tmp_path):
    dsbuild.push(built(COINRUN), light := tmp_path / "light", light=True)
    dsbuild.derive(dsbuild.open(light, replay=True), "z", corners)
    assert_holds(light, game=COINRUN)
    assert_holds(light, game=COINRUN, replay=True, render_size=96)


def test_damage_is_reported_and_only_that_file_is_derived_again(derived):
    [file] = derived.glob("columns/z/*/val_*.bin")
    file.write_bytes(b"\1" + file.read_bytes()[1:])
    with pytest.raises(dsbuild.DataError, match=file.name):
        dsbuild.open(derived)["val"].episodes()[0].columns["z"]
    [finding] = dsbuild.validate(derived).findings
    assert (finding.code, derived / finding.path) == ("invalid-column", file)
    file.unlink()
    dsbuild.derive(derived, "z", again := Counting())
    assert 8 + 2 <= len(again.levels) < NUM_EPISODES
    assert dsbuild.validate(derived, depth="records").findings == ()
