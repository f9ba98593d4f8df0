"""An export, imported again."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.exporting import lapo, parquet
from tests.importing.samples import episodes, noise
from tests.reading.samples import COINRUN, STATIC, built, played

FORMATS = {"gen_dgrl": "gen_dgrl", "lapo": "lapo", "parquet": "parquet", "mp4": "video"}
TINY = {"total_episodes_train": 2, "total_episodes_val": 1, "total_episodes_test": 0}
TINY |= {"max_episode_length": 5, "num_workers": 1}
pytestmark = pytest.mark.filterwarnings("ignore:.*repeated step")


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    """Episodes go on from one file into the next."""
    monkeypatch.setattr(lapo, "FILE_ROWS", {"train": 50, "val": 50, "test": 400})
    monkeypatch.setattr(parquet, "GROUP_BYTES", 10_000)
    monkeypatch.setattr(parquet, "FILE_BYTES", 10_000)


@pytest.fixture
def round_trip(run_import, tmp_path):
    def run(source, name, *arguments, **options):
        out = dsbuild.export(source, tmp_path / "out", format=name, **options)
        assert "warning" not in run_import(out, FORMATS[name], *arguments)
        return tmp_path / "new"

    return run


@pytest.mark.extras
@pytest.mark.parametrize(
    ("game", "name"),
    [
        *((STATIC, name) for name in ("parquet", "gen_dgrl", "mp4")),
        *((COINRUN, name) for name in FORMATS),
    ],
)
def test_every_frame_and_step_comes_back(game, name, round_trip):
    new = round_trip(built(game), name)
    for split in ("train", "val", "test"):
        for ours, true in zip(episodes(new, split), played(game, split), strict=True):
            for key in ("frames", "actions", "rewards"):
                assert_array_equal(getattr(ours, key), getattr(true, key), strict=True)
            assert (ours.level_seed, ours.terminated) == (true.level_seed, true.terminated)
            assert name == "lapo" or ours.policy == true.policy
            assert name in ("lapo", "parquet") or ours.outcome == true.outcome
    old, new = (dsbuild.open(folder).manifest for folder in (built(game), new))
    assert (new.num_actions, new.action_names) == (old.num_actions, old.action_names)
    assert new.terminal_frame == "real"


@pytest.mark.parametrize("name", FORMATS)
def test_columns_and_text_come_back(name, round_trip, tmp_path):
    given = [(noise(n, n, (64, 64, 3)), text) for n, text in [(53, "=öffne\n die Tür"), (3, "")]]
    with dsbuild.Writer(tmp_path / "mine", num_actions=3) as writer:
        for frames, text in given:
            steps = np.arange(len(frames) - 1) % 2
            columns = {"depth": frames[..., 0], "speed": frames[:, 0, :2].astype(np.float16)}
            writer.add(frames, steps, steps / 2, terminated=False, columns=columns, text=text)
    new = round_trip(tmp_path / "mine", name)
    for ours, (frames, text) in zip(episodes(new), given, strict=True):
        assert_array_equal(ours.frames, frames)
        assert_array_equal(ours.columns["depth"], frames[..., 0], strict=True)
        assert_array_equal(ours.columns["speed"], frames[:, 0, :2].astype(np.float16), strict=True)
        assert (ours.level_seed, ours.text) == (-1, "" if name == "lapo" else text)
    assert dsbuild.open(new).manifest.num_actions == 3


@pytest.mark.parametrize("name", ["gen_dgrl", "lapo"])
def test_what_was_unknown_stays_unknown(name, round_trip, tmp_path):
    with dsbuild.Writer(tmp_path / "mine", num_actions=3) as writer:
        writer.add([*noise(2, shape=(64, 64, 3)), None], [0, 1], [0, 1])
    new = round_trip(tmp_path / "mine", name)
    assert dsbuild.open(new).manifest.terminal_frame == "repeated"
    assert [(e.length, e.outcome) for e in episodes(new)] == [(2, "unknown")]


@pytest.mark.parametrize("name", ["parquet", "mp4"])
def test_video_without_steps_comes_back(name, round_trip, tmp_path):
    with dsbuild.Writer(tmp_path / "mine") as writer:
        for count in (1, 4):
            writer.add(noise(count), split="val")
    found = episodes(round_trip(tmp_path / "mine", name), "val")
    assert [(e.frames.tolist(), e.steps, e.outcome) for e in found] == [
        (noise(count).tolist(), {}, "unknown") for count in (1, 4)
    ]


@pytest.mark.extras
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("flags", [[], ["--env=all"]])
def test_a_collection_comes_back_and_can_be_exported_again(name, flags, round_trip, tmp_path):
    old = built(TINY, env="maze,miner", distribution_mode="easy")
    new = round_trip(old, name, *flags)
    for split in ("train", "val"):
        for ours, true in zip(episodes(new, split), episodes(old, split), strict=True):
            assert ours.game == ("" if flags else "external:") + true.game
            assert_array_equal(ours.frames, true.frames)
    assert dsbuild.validate(new, depth="replay" if flags else "records", jobs=1).ok
    again = dsbuild.export(new, tmp_path / "again", format="npy")
    assert sorted(path.name for path in again.iterdir()) == ["maze", "miner"]


@pytest.mark.extras
@pytest.mark.official_engine
def test_a_replay_draws_as_the_export_did(round_trip):
    old = built(TINY, render_size=96, env_options={"use_backgrounds": False}, ground_truth="mask")
    new = round_trip(old, "gen_dgrl", "--env=coinrun")
    redrawn = dsbuild.open(new, replay=True, ground_truth="mask")["train"].episodes()
    for ours, true in zip(redrawn, episodes(old), strict=True):
        assert_array_equal(ours.mask, true.mask)


def test_a_last_row_may_be_marked_by_a_null_and_have_a_file_of_its_own(run_import, tmp_path):
    out = dsbuild.export(built(STATIC), tmp_path / "out", format="parquet", split="val")
    true = played(STATIC, "val")[0]
    rows = pq.read_table(out / "val")[: len(true.frames)].drop_columns("is_last")
    actions = pa.array([*true.actions.tolist(), None], rows["action"].type)
    rows = rows.set_column(rows.column_names.index("action"), "action", actions)
    (folder := tmp_path / "theirs").mkdir()
    pq.write_table(rows[:-1], folder / "part-0.parquet")
    pq.write_table(rows[-1:], folder / "part-1.parquet")
    run_import(folder, "parquet")
    [episode] = episodes(tmp_path / "new")
    assert_array_equal(episode.frames, true.frames)
    assert_array_equal(episode.actions, true.actions)
