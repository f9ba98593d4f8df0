"""A dataset that Minari's own collector wrote, through `Writer` as the manual shows it."""

import pytest
from numpy.testing import assert_array_equal

import dsbuild
from tests.importing.samples import episodes
from tests.reading.samples import Static


@pytest.mark.extras
def test_a_minari_dataset_goes_through_the_writer(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, frames = minari.DataCollector(Static()), []
    for seed in range(2):
        frames.append([env.reset(seed=seed)[0]])
        ends = []
        while not any(ends):
            frame, _, *ends, _ = env.step(env.action_space.sample())
            frames[-1].append(frame)
    env.create_dataset("static-v0")

    with dsbuild.Writer(tmp_path / "new") as writer:
        for e in (source := minari.load_dataset("static-v0")).iterate_episodes():
            writer.add(e.observations, e.actions, e.rewards, terminated=e.terminations[-1])

    for ours, theirs, true in zip(episodes(tmp_path / "new"), source, frames, strict=True):
        assert_array_equal(ours.frames, true)
        assert_array_equal(ours.actions, theirs.actions)
        assert ours.terminated == theirs.terminations[-1]
