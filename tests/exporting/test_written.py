"""Exports of what a `Writer` wrote."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from tests.importing.samples import episodes, noise

TEXTS = ["=öffne\n die Tür", "", "go left"]
STEPS = {
    "video": {},
    "discrete": {"actions": [0, 2], "rewards": [0, 1], "terminated": True},
    "continuous": {"actions": [[0.5, -70], [1, 2]], "rewards": [0, 1], "terminated": False},
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    for kind, steps in STEPS.items():
        with dsbuild.Writer(folder / kind, num_actions=3 if kind == "discrete" else None) as writer:
            for seed, text in enumerate(TEXTS):
                writer.add(noise(3, seed), **steps, text=text, columns={"speed": [1.0, 2, seed]})
    return folder


def texts_in(out, format_name):
    if format_name == "parquet":
        return pq.read_table(out / "train")["text"].to_pylist()[::3]
    if format_name == "hdf5":
        with h5py.File(out / "train.h5") as file:
            return file["text"].asstr()[::3].tolist()
    if format_name == "minari":
        with h5py.File(out / "train-v0/data/main_data.hdf5") as file:
            return [episode.attrs.get("text", "") for episode in file.values()]
    return [str(np.load(path)["text"]) for path in sorted(out.rglob("*.npz"))]


@pytest.mark.parametrize(
    ("kind", "format_name"),
    [
        *((kind, name) for kind in STEPS for name in ("parquet", "hdf5", "mp4")),
        *(("discrete", "gen_dgrl"), ("continuous", "gen_dgrl"), ("discrete", "minari")),
    ],
)
def test_an_export_gives_the_text_back(kind, format_name, written, export):
    assert texts_in(export(written / kind, format_name), format_name) == TEXTS


@pytest.mark.parametrize("kind", STEPS)
def test_a_new_dataset_has_the_same_episodes(kind, written, export):
    out = export(written / kind, "array_record", "--chunk-size=2", "--jobs=1")
    assert dsbuild.validate(out, depth="records", jobs=1).ok
    for seed, episode in enumerate(episodes(out)):
        assert_array_equal(episode.frames, noise(3, seed))
        assert (episode.text, episode.columns["speed"].tolist()) == (TEXTS[seed], [1, 2, seed])
        steps = {key: STEPS[kind][key] for key in ("actions", "rewards") if STEPS[kind]}
        assert {key: values.tolist() for key, values in episode.steps.items()} == steps


@pytest.mark.extras
def test_minari_takes_actions_without_bounds(written, export, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(export(written / "continuous", "minari")))
    dataset = minari.load_dataset("train-v0")
    assert dataset.action_space.low.tolist() == [-np.inf] * 2
    assert dataset[0].actions.tolist() == STEPS["continuous"]["actions"]


@pytest.mark.filterwarnings("ignore:.*ending")
def test_known_outcomes_are_kept_beside_an_unknown_one(tmp_path, export):
    with dsbuild.Writer(tmp_path / "mine") as writer:
        for seed, outcome in enumerate(["success", None]):
            writer.add(noise(3, seed), outcome=outcome)
    out = export(tmp_path / "mine", "array_record", "--jobs=1")
    assert [episode.outcome for episode in episodes(out)] == ["success", "unknown"]
    assert dsbuild.validate(out, depth="records", jobs=1).ok
