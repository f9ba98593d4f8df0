"""No export rounds or narrows a value, however large it is."""

import gymnasium
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.exporting import lapo
from tests.datasets import read_records
from tests.reading.samples import built

STEPS, LEVEL, REWARD = 12, 2**31 - 3, np.float32(1e-4)
EXTREMES = {
    "signed": np.int64(-(2**63) + 1),
    "unsigned": np.uint64(2**64 - 1),
    "double": np.float64(1 + 2**-52),
}


class Wide(gymnasium.Env):
    """It has 11**8 actions, and draws the last one in the first bytes of its frame."""

    observation_space = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = gymnasium.spaces.MultiDiscrete([11] * 8)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.show([0] * 8), dict(EXTREMES)

    def step(self, action):
        self.steps += 1
        return self.show(action), REWARD, self.steps == STEPS, False, dict(EXTREMES)

    def show(self, action):
        frame = np.full((64, 64, 3), np.sum(action) * 41 % 256, np.uint8)
        frame.flat[:8] = action
        return frame


def with_a_context():
    env = Wide()
    space = gymnasium.spaces.Dict(pixels=env.observation_space, context_actions=env.action_space)
    return gymnasium.wrappers.TransformObservation(
        env, lambda frame: {"pixels": frame, "context_actions": np.ones(8, np.int64)}, space
    )


gymnasium.register("ExportWide-v0", entry_point=Wide)
gymnasium.register("ExportContext-v0", entry_point=with_a_context)
WIDE = {
    "env": f"gymnasium:{__name__}:ExportWide-v0",
    "observations": ["state", *(f"info.{name}" for name in EXTREMES)],
    "levels_train": str(LEVEL),
    "indexing": "action_t",
    "total_episodes_train": 1,
    "total_episodes_val": 0,
    "total_episodes_test": 0,
}


def shown_actions(frames):
    """The numbers of the actions that led to these frames."""
    return [int(np.polyval(frame.ravel()[:8].astype(np.int64), 11)) for frame in frames]


@pytest.fixture
def actions():
    [record] = read_records(built(WIDE), "train")
    frames = np.frombuffer(record["raw_video"], np.uint8).reshape(STEPS + 1, -1)
    actions = shown_actions(frames[1:])
    assert actions != np.float32(actions).tolist()
    return actions


def read(out, format_name):
    """The arrays of the only episode, by name."""
    if format_name == "parquet":
        table = pq.read_table(out / "train")
        return {name: table[name].to_numpy() for name in table.column_names}
    if format_name == "hdf5":
        with h5py.File(out / "train.h5") as file:
            return {name: values[:] for name, values in file.items()}
    if format_name == "minari":
        with h5py.File(next(out.rglob("*.hdf5"))) as file:
            episode = file["episode_0"]
            arrays = {**episode["infos"], **{key: episode[key] for key in ("actions", "rewards")}}
            seed = np.array([episode.attrs["seed"]])
            return {name: values[:] for name, values in arrays.items()} | {"level_seed": seed}
    if format_name == "array_record":
        return next(read_records(out, "train"))
    return dict(np.load(next(out.rglob("*.npz"))))


@pytest.mark.parametrize(
    ("format_name", "action", "reward"),
    [
        ("hdf5", "action", "reward"),
        ("parquet", "action", "reward"),
        ("lapo", "ta", "rewards"),
        *((name, "actions", "rewards") for name in ("minari", "gen_dgrl", "mp4", "array_record")),
    ],
)
def test_every_value_is_exact(format_name, action, reward, actions, export, monkeypatch):
    monkeypatch.setitem(lapo.FILE_ROWS, "train", STEPS)
    arrays = read(export(built(WIDE), format_name, "--jobs=1"), format_name)
    assert arrays[action].ravel()[:STEPS].tolist() == actions
    assert arrays[reward].ravel()[:STEPS].tolist() == [float(REWARD)] * STEPS
    for name, value in EXTREMES.items():
        assert_array_equal(arrays[f"info.{name}"][:STEPS], np.full(STEPS, value), strict=True)
    if format_name not in ("lapo", "gen_dgrl"):
        assert np.ravel(arrays["level_seed"])[0].item() == LEVEL


def test_gen_dgrl_names_a_small_return_exactly(export):
    [path] = export(built(WIDE), "gen_dgrl").rglob("*.npz")
    *_, level, total = path.stem.split("_")
    assert (int(level), float(total)) == (LEVEL, STEPS * float(REWARD))


@pytest.mark.extras
def test_datasets_gives_a_batch_of_exact_actions(actions, export):
    datasets = pytest.importorskip("datasets")
    path = export(built(WIDE), "parquet") / "train/part-00000.parquet"
    batch = datasets.Dataset(pq.read_table(path)).with_format("numpy")[:]
    assert_array_equal(batch["action"][~batch["is_last"]], actions, strict=True)


FEW = ["--split=train", "--count=2", "--context=3", "--horizon=2", "--futures=2"]
FEW += [f"--allow-import={__name__}"]


def test_branches_have_the_actions_that_led_to_their_frames(export):
    for path in sorted(export(built(WIDE), "branches", *FEW).rglob("*.npz")):
        case = np.load(path)
        assert case["context_actions"].tolist() == shown_actions(case["context_frames"][1:])
        assert case["actions"].tolist() == list(map(shown_actions, case["frames"]))
        assert case["level_seed"] == LEVEL


def test_branches_refuse_a_column_that_would_run_into_the_context(tmp_path):
    env = f"gymnasium:{__name__}:ExportContext-v0"
    source = built(WIDE, env=env, observations=["pixels", "context_actions"])
    with pytest.raises(dsbuild.UsageError, match="branches has a 'context_actions' of its own"):
        dsbuild.export(source, tmp_path / "out", format="branches", split="train")


def test_cases_have_the_actions_that_led_to_their_frames(export):
    out = export(built(WIDE), "cases", *FEW)
    inputs, truth = (np.load(min((out / part).iterdir())) for part in ("inputs", "truth"))
    recorded = shown_actions([*inputs["frames"][1:], *truth["frames"]])
    assert inputs["actions"][0].tolist() == recorded
    assert inputs["actions"][-2:, -2:].tolist() == list(map(shown_actions, truth["branches"]))
