import gymnasium
import numpy as np
import pytest

import dsbuild
from dsbuild.reading.sources.rows import RESERVED_KEYS
from dsbuild.spec.environment import RESERVED_NAMES
from tests.datasets import read_records
from tests.engines.robot import MODULE, ROBOT
from tests.engines.toys import TOY, picture

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FOUR = {"total_episodes_train": 4, "total_episodes_val": 0, "total_episodes_test": 0}
ALL = "observation,image,wrist/left,render,goal.place,info.success,info.distance"


def build(folder, observations=(), **fields):
    fields = {"env": ROBOT, "observations": observations, "num_workers": 1, **FOUR, **fields}
    return dsbuild.build(fields, folder, jobs=1)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot") / "data"
    build(folder, ALL, chunk_size=4, tail="pad", indexing="action_t")
    return folder


def expected(episode):
    places = np.cumsum([0, *episode.actions - 1])
    goal = episode.level_seed % 7 - 3
    pictures = np.array([picture(episode.level_seed, step) for step in range(11)])
    images = np.array([np.roll(*pair, axis=1) for pair in zip(pictures, places, strict=True)])
    return {
        "frames": images,
        "obs.observation": np.float64(places[:, None]),
        "wrist_left": (images // 2).transpose(0, 3, 1, 2),
        "render": 255 - pictures,
        "goal.place": np.full(11, goal),
        "info.success": np.append(False, places[1:] == goal),
        "info.distance": np.append(0, abs(places[1:] - goal) / 2),
    }


def assert_same(found, due, rows=slice(None)):
    for name, values in due.items():
        np.testing.assert_array_equal(found[name], values[rows], name, strict=True)


def test_the_first_picture_is_the_frames_and_each_other_part_a_column(everything):
    train = dsbuild.open(everything)["train"]
    due = expected(train.episodes()[0])
    record = next(iter(read_records(everything, "train")))
    frames = np.frombuffer(record["raw_video"], np.uint8).reshape(-1, 6, 8, 3)
    assert_same(record | {"frames": frames}, due, slice(4))
    assert_same(train.windows(6)[2], due, slice(2, 8))


def test_a_text_is_the_episodes_whether_or_not_it_is_named(everything, tmp_path):
    build(tmp_path, "image,goal")
    for folder in (everything, tmp_path):
        assert {episode.text for episode in dsbuild.open(folder)["train"].episodes()} == {"go"}


@pytest.mark.extras
def test_minigrids_missions_are_kept_through_a_repair(tmp_path):
    build(tmp_path, "render", env="gymnasium:minigrid:MiniGrid-Fetch-5x5-N2-v0", resize="8x8")
    next((tmp_path / "train").iterdir()).unlink()
    dsbuild.repair(tmp_path, allow_import=["minigrid"], jobs=1)
    env, episodes = (
        gymnasium.make("MiniGrid-Fetch-5x5-N2-v0"),
        dsbuild.open(tmp_path)["train"].episodes(),
    )
    missions = [env.reset(seed=episode.level_seed)[0]["mission"] for episode in episodes]
    assert [episode.text for episode in episodes] == missions and len(set(missions)) > 1


def test_a_branch_has_them_too(everything):
    episode = dsbuild.open(everything)["train"].episodes()[1]
    branch = episode.branch(3, episode.actions[3:], allow_import=MODULE)
    assert_same(branch.columns, expected(episode), slice(3, None))


def test_repair_rebuilds_them(tmp_path):
    build(tmp_path, ALL, resize="3x4")
    [shard] = (tmp_path / "train").iterdir()
    whole = shard.read_bytes()
    assert dsbuild.validate(tmp_path, depth="replay", allow_import=MODULE).ok
    shard.unlink()
    dsbuild.repair(tmp_path, allow_import=MODULE, jobs=1)
    assert shard.read_bytes() == whole


def test_replay_notices_a_part_that_went_differently(tmp_path):
    with pytest.warns(UserWarning, match="not deterministic.*at step 1, in info.distance"):
        build(tmp_path, "image,info.distance", env_options={"flaw": "noisy"})
    assert not dsbuild.validate(tmp_path, depth="replay", allow_import=MODULE).ok


def test_state_names_an_observation_that_is_no_dict(tmp_path):
    options = {"observation": "vector", "renders": "rgb"}
    build(tmp_path, "state,render", env=TOY, env_options=options)
    record = next(iter(read_records(tmp_path, "train")))
    assert record["state"][2].tolist() == picture(record["level_seed"], 2)[0, 0].tolist()
    assert record["raw_video"].startswith((255 - picture(record["level_seed"], 0)).tobytes())


def test_without_names_a_warning_says_what_is_left_out_and_how_to_keep_it(tmp_path):
    with pytest.warns(UserWarning, match=r"from render\(\), which leaves out .*goal.place") as seen:
        build(tmp_path / "plain")
    advice = str(seen[0].message).rpartition("--observations ")[2].strip("`.")
    build(tmp_path / "advised", advice)
    plain, advised = (next(iter(read_records(tmp_path / n, "train"))) for n in ("plain", "advised"))
    assert advised.keys() - plain.keys() == {"image", "wrist_left", "obs.observation", "goal.place"}
    assert advised["raw_video"] == plain["raw_video"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("imag", "no 'imag'.*image"),
        ("image,info.sucess", "no 'info.sucess'.*info.success"),
        ("observation", "(?s)name no picture.*its shape is.*`render`"),
        ("image,info.note", "info.note is no array of numbers"),
        ("image,info.contacts", r"info.contacts is array\(\[0., 0.\]\), .* shape \(1,\)"),
    ],
)
def test_what_cannot_be_kept_is_refused_before_anything_is_written(tmp_path, names, message):
    with pytest.raises(dsbuild.DsbuildError, match=message):
        build(tmp_path / "data", names)
    assert not (tmp_path / "data").exists()


def test_no_key_of_a_window_can_hide_an_observation():
    assert set(RESERVED_KEYS) <= RESERVED_NAMES


def test_procgen_has_no_observations():
    with pytest.raises(dsbuild.UsageError, match="only for Gymnasium"):
        dsbuild.Spec.parse({"observations": "pixels"})


def test_a_policy_sees_the_whole_observation_and_info(tmp_path):
    manifest = build(tmp_path, "image", policy="tests.engines.robot:Expert", total_episodes_train=8)
    outcomes = {episode.outcome for episode in dsbuild.open(tmp_path)["train"].episodes()}
    assert (manifest.splits["train"].num_episodes, outcomes) == (8, {"success"})


def test_frames_that_never_change_are_warned_of(tmp_path):
    with pytest.warns(
        UserWarning, match="never change.*no frame differed from its episode's first"
    ):
        build(tmp_path, "image,observation", env_options={"flaw": "still"})
