"""`preview`, `report` and `export` as functions. What they write is tested through the commands."""

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import dsbuild
from dsbuild.outputs.preview.drawing import GAP, LINE
from tests.datasets import files_in, flags, read_records
from tests.reading.samples import COINRUN, built

each_way = pytest.mark.parametrize("given", [str, dsbuild.open], ids=["path", "open"])


@each_way
def test_a_preview_is_that_of_the_command(cli, pristine, tmp_path, given):
    options = {"split": "val", "episode": [2, 0], "frames": 3, "scale": 1}
    cli("preview", pristine, "-o", tmp_path / "command.png", *flags(options))
    path = dsbuild.preview(given(pristine), str(tmp_path / "a.png"), **options)
    assert path.read_bytes() == (tmp_path / "command.png").read_bytes()


def test_a_report_is_that_of_the_command(cli, pristine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("report", pristine, "-o", "command.html")
    path = dsbuild.report(dsbuild.open(pristine))
    assert path.name == "data-report.html"
    assert path.read_bytes() == (tmp_path / "command.html").read_bytes()


@each_way
def test_an_export_is_that_of_the_command(cli, pristine, tmp_path, given):
    options = {"format": "tfrecord", "split": "val", "min_length": 2}
    cli("export", pristine, "-o", tmp_path / "command", *flags(options))
    folder = dsbuild.export(given(pristine), tmp_path / "out", **options)
    assert files_in(folder) == files_in(tmp_path / "command") != {}


@pytest.mark.official_engine
def test_an_export_draws_as_the_dataset_was_opened(pristine, tmp_path):
    dataset = dsbuild.open(pristine, replay=True, render_size=80)
    options = {"chunk_size": np.int64(61), "ground_truth": "mask", "jobs": 1}
    folder = dsbuild.export(dataset, tmp_path / "out", format="Array-Record", **options)
    records = list(read_records(folder, "val"))
    assert [record["frame_shape"] for record in records] == [(80, 80, 3)] * 3
    assert dsbuild.open(folder)["val"][0]["mask"].shape[1:] == (80, 80)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("preview", {"split": "valid"}, "did you mean val?"),
        ("preview", {"count": 0}, "count should be a whole number of at least 1"),
        ("preview", {"scale": 33}, "scale should be at most 32"),
        ("preview", {"episode": 1.5}, "episode should be a whole number"),
        ("preview", {"outcome": "sucess"}, "did you mean success?"),
        ("preview", {"overlay": "masks"}, "did you mean mask?"),
        ("preview", {"overlay": 5}, "overlay should be str"),
        ("report", {}, "should end in .html"),
        ("export", {}, "missing a required .*argument: 'format'"),
        ("export", {"format": "parket"}, "did you mean parquet?"),
        ("export", {"format": 5}, "format should be str"),
        ("export", {"format": "mp4", "crf": 52}, "crf should be at most 51"),
        ("export", {"format": "mp4", "fps": True}, "fps should be a number"),
        ("export", {"format": "npy", "replay": "false"}, "replay should be bool"),
        ("export", {"format": "npy", "crf": 5}, "only mp4 takes"),
        ("export", {"format": "array_record", "chunksize": 5}, "did you mean chunk_size?"),
    ],
)
def test_a_wrong_argument_is_named(pristine, tmp_path, function, options, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        getattr(dsbuild, function)(pristine, tmp_path / "a.png", **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.official_engine
def test_selections_episodes_and_branches_are_previewed(pristine, tmp_path):
    def picture(shown, **options):
        path = dsbuild.preview(shown, tmp_path / "a.png", frames=3, scale=1, **options)
        return np.array(Image.open(path))

    val = dsbuild.open(pristine)["val"]
    episode = val.episodes()[2]
    for overlay in ((), "mask"):
        expected = picture(pristine, split="val", episode=2, overlay=overlay)
        assert_array_equal(picture(val.select([2]), overlay=overlay), expected)
        assert_array_equal(picture(episode, overlay=overlay), expected)
    branch = episode.branch(3, [1] * 4)
    tile = picture(branch)[GAP + LINE :, GAP + 2 * (128 + GAP) + 32 :][:64, :64]
    assert_array_equal(tile, branch.frames[-1])
    mixture = dsbuild.open([pristine, built(COINRUN, seed=1)])
    assert len(picture(mixture, count=1)) == len(picture(pristine, count=2))
    for shown, options, message in [
        (val.select([2]), {"episode": 1}, "the selection doesn't have episode 1"),
        (val, {"split": "train"}, "no train here"),
        (episode, {"outcome": "cut"}, "is shown alone"),
        (branch, {"overlay": "mask"}, "lacks the ground truth"),
    ]:
        with pytest.raises(dsbuild.UsageError, match=message):
            picture(shown, **options)


def test_a_video_may_have_a_fractional_rate(pristine, tmp_path):
    episode = dsbuild.open(pristine)["val"].select([0])
    folder = dsbuild.export(episode, tmp_path / "out", format="mp4", fps=12.5)
    clip = dsbuild.preview(episode, tmp_path / "a.mp4", fps=12.5, frames=4)
    for path in (folder / "val/00000.mp4", clip):
        with av.open(path) as file:
            assert file.streams.video[0].average_rate == 12.5
    gif = Image.open(dsbuild.preview(episode, tmp_path / "a.gif", fps=12.5, frames=2))
    assert gif.info["duration"] == 80
