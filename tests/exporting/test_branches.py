import itertools
import json
import tracemalloc

import numpy as np
import pytest

import dsbuild
from dsbuild.play import playback
from tests.datasets import SMALL, flags, reproducible_bytes

pytestmark = pytest.mark.official_engine

SHORT = ("--format", "branches", "--context", 4, "--horizon", 6, "--futures", 3)


def files(folder):
    return [path.read_bytes() for path in sorted(folder.glob("test/*.npz"))]


def test_redrawing_gives_the_bytes_of_a_direct_build_from_the_receipts_alone(cli, tmp_path):
    spec = SMALL | {"total_episodes_train": 2, "total_episodes_val": 0, "total_episodes_test": 1}
    drawing = {"render-size": 80, "ground-truth": "mask,state", "resize": "72x48"}
    dsbuild.build(spec, tmp_path / "plain", jobs=1)
    dsbuild.build(spec | drawing, tmp_path / "direct", jobs=1)
    for shard in tmp_path.glob("plain/*/*.array_record"):
        shard.unlink()
    arguments = "--format", "array_record", "--jobs", 1, *flags(drawing)
    assert cli("export", tmp_path / "plain", "-o", tmp_path / "new", *arguments).exit_code == 0
    assert reproducible_bytes(tmp_path / "new") == reproducible_bytes(tmp_path / "direct")


def test_a_case_has_a_stored_context_and_true_futures_that_differ(cli, pristine, tmp_path):
    result = cli("export", pristine, *SHORT, "--count", 5, "--ground-truth", "mask", "-o", tmp_path)
    assert "cases as branches, 5 in test" in result.stdout
    assert json.loads((tmp_path / "branches.json").read_text())["horizon"] == 6
    episodes = dsbuild.open(pristine)["test"].episodes()
    cases = [dict(np.load(path)) for path in tmp_path.glob("test/*.npz")]
    assert len({(int(case["episode_index"]), int(case["step"])) for case in cases}) == 5
    for case in cases:
        episode, step = episodes[case["episode_index"].item()], case["step"].item()
        assert np.array_equal(case["context_frames"], episode.frames[step - 3 : step + 1])
        assert np.array_equal(case["context_actions"], episode.actions[step - 3 : step])
        assert case["mask"].shape == (3, 6, 64, 64)
        for actions, frames in zip(case["actions"], case["frames"], strict=True):
            assert np.array_equal(episode.branch(step, actions).frames[1:], frames)
        for one, other in itertools.combinations(case["frames"][:, -1].astype(int), 2):
            assert (abs(one - other).max(axis=-1) >= 32).sum() >= 8


@pytest.mark.parametrize(
    "options", [{"format": "cases"}, {"format": "branches", "ground_truth": "mask,state"}]
)
def test_an_export_never_holds_all_frames_of_a_case(options, pristine, tmp_path, monkeypatch):
    frame_bytes = 256 * 256 * 3
    monkeypatch.setattr("dsbuild.format.columns._PIECE_BYTES", 4 * frame_bytes)
    options = options | {"split": "train", "count": 2, "render_size": 256}
    dsbuild.export(pristine, tmp_path / "imports", **options | {"count": 1})
    tracemalloc.start()
    try:
        dsbuild.export(pristine, tmp_path / "out", **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (16 + 4 * 16) * frame_bytes


def test_a_collection_keeps_only_the_engines_of_the_game_that_it_exports(tmp_path, monkeypatch):
    monkeypatch.setattr(playback, "_idle", {})
    dsbuild.build(SMALL | {"env": "maze,miner", "policy": "random"}, tmp_path / "games", jobs=1)
    dsbuild.export(tmp_path / "games", tmp_path / "out", format="npy", split="val", replay=True)
    assert sum(map(len, playback._idle.values())) == 1


def test_the_seed_decides_the_cases_and_a_larger_set_starts_with_a_smaller(cli, pristine, tmp_path):
    for name, count, seed in [("two", 2, 0), ("three", 3, 0), ("other", 2, 1)]:
        cli("export", pristine, *SHORT, "--count", count, "--seed", seed, "-o", tmp_path / name)
    assert files(tmp_path / "two") == files(tmp_path / "three")[:2] != files(tmp_path / "other")


def test_the_contexts_are_those_of_the_cases_that_are_scored(pristine, tmp_path):
    def places(format_name, count, pattern, episode):
        short = {"context": 4, "horizon": 6, "futures": 3, "count": count}
        out = dsbuild.export(pristine, tmp_path / format_name, format=format_name, **short)
        return [(int(z[episode]), int(z["step"])) for z in map(np.load, sorted(out.glob(pattern)))]

    scored = places("cases", 6, "truth/*", "episode")[:6]
    branched = places("branches", 3, "test/*", "episode_index")
    assert branched == [place for place in scored if place in branched]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--format", "branches", "--context", 500), "a case takes 516 frames"),
        (("--format", "branches", "--context", 60, "--horizon", 1), "found only 0 of 100 cases"),
        (("--format", "npy", "--count", 3), "only branches or cases takes --count"),
    ],
)
def test_an_impossible_test_set_is_refused(cli, pristine, tmp_path, arguments, message):
    result = cli("export", pristine, *arguments, "-o", tmp_path / "out")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_case_has_every_column_of_its_frames(cli, pristine, tmp_path):
    cli("export", pristine, *SHORT, "--count", 1, "--ground-truth", "instances", "-o", tmp_path)
    with np.load(tmp_path / "test/000000.npz") as file:
        case = dict(file)
    assert case["instance_mask"].shape == (3, 6, 64, 64)
    assert case["context_entity_ids"].shape == (4, 128)
