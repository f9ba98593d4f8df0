import sys

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

import dsbuild
from dsbuild.outputs.preview.drawing import GAP, LINE
from dsbuild.outputs.preview.scenes import choose_scenes
from dsbuild.reading.dataset import selections_of
from tests.reading.samples import COINRUN, STATIC, adopt, built, each_indexing, played

NAMES = "left+down left left+up down noop up right+down right right+up".split()  # noqa: SIM905


@pytest.fixture
def preview(cli, tmp_path):
    def run(source, name, *arguments):
        result = cli("preview", source, "-o", tmp_path / name, *arguments)
        assert result.exit_code == 0, result.output
        return tmp_path / name

    return run


def scenes_of(folder, count=100, **filters):
    return choose_scenes(selections_of(folder)["train"], count, **filters)


def test_a_sheet_has_the_exact_frames_from_first_to_last(preview, pristine):
    path = preview(pristine, "new/a.PNG", "--episode=4", "--episode=1", "--frames=2", "--scale=2")
    sheet = np.array(Image.open(path))
    for row, index in enumerate([4, 1]):
        for column, step in enumerate([0, -1]):
            y, x = GAP + LINE + row * (128 + 2 * LINE + GAP), GAP + column * (128 + GAP)
            frame = played(COINRUN)[index].frames[step]
            assert_array_equal(sheet[y : y + 128 : 2, x : x + 128 : 2], frame)
            caption = sheet[y + 128 : y + 128 + LINE, x : x + 128]
            assert len(np.unique(caption)) > 10


@pytest.mark.official_engine
def test_overlays_show_ground_truth_that_is_not_stored(preview, pristine):
    def first_frame(overlay):
        path = preview(pristine, "a.png", "--episode=0", "--scale=4", f"--overlay={overlay}")
        return np.array(Image.open(path))[GAP + LINE :, GAP:][:256, :256].astype(int)

    episode = dsbuild.open(pristine, replay=True, ground_truth="mask,state")["train"].episodes()[0]
    change = (first_frame("mask")[::4, ::4] - episode.frames[0]).sum(axis=-1)
    assert (change[episode.mask[0] == 1] >= 0).all()  # The agent is whitened.
    assert change[episode.mask[0] == 0].max() <= 0 < change.max()  # The background is dimmed.
    changed = first_frame("boxes")[::4, ::4] != episode.frames[0]
    assert changed.mean() < 0.02
    left, top, right, bottom = np.rint(4 * episode.entities[0, 0, 1:5]).astype(int)
    assert (first_frame("Boxes, mask")[[top - 1, bottom], left:right] == 255).all()


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_an_animation_plays_every_frame_of_its_longest_episode(name, preview, pristine):
    path = preview(pristine, name, "--count=2", "--scale=2")
    if name == "a.gif":
        pictures = [np.array(p.convert("RGB")) for p in ImageSequence.Iterator(Image.open(path))]
    else:
        with av.open(path) as file:
            codec = file.streams.video[0].codec_context
            assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
            pictures = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
        assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    episodes = played(COINRUN)[:2]
    assert len(pictures) == max(len(episode.frames) for episode in episodes)
    for step, picture in enumerate(pictures):
        for column, episode in enumerate(episodes):
            y, x = GAP + 2 * LINE, GAP + column * (128 + GAP)
            shown = picture[y : y + 128 : 2, x : x + 128 : 2].astype(int)
            assert abs(shown - episode.frames[min(step, len(episode.actions))]).mean() < 5


@each_indexing
def test_a_caption_has_the_action_that_led_to_its_frame(indexing):
    [scene] = scenes_of(built(COINRUN, indexing=indexing), 1, outcomes=["success"])
    episode = next(episode for episode in played(COINRUN) if episode.outcome == "success")
    steps, actions, rewards = zip(*(caption for _, caption in scene.play(None)), strict=True)
    assert steps == tuple(map(str, range(len(episode.frames))))
    assert actions == ("", *(NAMES[action] for action in episode.actions))
    assert rewards == ("",) * len(episode.actions) + ("+10",)


def test_skipped_frames_keep_their_rewards():
    for scene, episode in zip(scenes_of(built(STATIC)), played(STATIC), strict=True):
        shown = sum(float(caption.reward or 0) for _, caption in scene.play(3))
        assert shown == pytest.approx(episode.rewards.sum(), abs=0.01)


def test_dropped_tails_are_shown_as_far_as_they_are_stored():
    scenes = scenes_of(built(STATIC, tail="drop", indexing="action_t"))
    stored = [e.frames[: len(e.frames) // 8 * 8] for e in played(STATIC) if len(e.frames) >= 8]
    for scene, frames in zip(scenes, stored, strict=True):
        assert_array_equal([row["frames"] for row, _ in scene.play(None)], frames)


def test_adopted_records_are_shown_with_their_actions(tmp_path):
    clip = adopt(tmp_path)[2]
    rows, captions = zip(*scenes_of(tmp_path, indices=[2])[0].play(None), strict=True)
    assert_array_equal([row["frames"] for row in rows], clip["frames"])
    assert [c.action for c in captions[1:]] == [f"action {a}" for a in clip["actions"][:-1]]


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.mp4"])
@pytest.mark.parametrize("size", ["5x301", "1001x77"])
def test_odd_frames_fit_a_screen(name, size, preview):
    game = STATIC | {"resize": size, "total_episodes_train": 0, "max_episode_length": 2}
    with av.open(preview(built(game), name)) as file:
        picture = next(file.decode(video=0))
    assert 128 < picture.width < 1000 and 40 < picture.height < 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.jpg"], "should end in .png"),
        (["-o", "data/train/a.png"], "only for the dataset's own files"),
        (["-o", "data"], "is a folder"),
        (["-o", "data/spec.json/a.png"], "can't write"),
        (["-o", "a.png", "--episode=9"], "episodes 0 to 8"),
        (["-o", "a.png", "--episode=1", "--outcome=cut"], "can't go with"),
        (["-o", "a.png", "--outcome=timeout"], "matches timeout"),
        (["-o", "a.png", "--policy=runer"], "did you mean runner"),
        (["-o", "a.png", "--scale=32"], "lower --count"),
        (["-o", "a.mp4"], "pip install '.[video]'"),
    ],
)
def test_a_bad_request_is_explained_and_writes_nothing(
    arguments, message, cli, dataset, monkeypatch
):
    monkeypatch.chdir(dataset.parent)
    monkeypatch.setitem(sys.modules, "av", None)
    result = cli("preview", "data", *arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert list(dataset.parent.iterdir()) == [dataset]
