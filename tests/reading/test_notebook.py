"""What objects print as, and what a notebook shows of them."""

import base64
import io
import re
import shutil

import numpy as np
from numpy.testing import assert_array_equal
from PIL import Image

import dsbuild
from tests.reading.samples import COINRUN, adopt, built, played


def pictures(shown):
    found = re.findall(r'src="data:image/png;base64,(.*?)"', shown._repr_html_())
    return [np.array(Image.open(io.BytesIO(base64.b64decode(data)))) for data in found]


def test_each_object_prints_as_one_line_about_its_contents(pristine):
    dataset = dsbuild.open(pristine)
    frames = {split: sum(len(e.frames) for e in played(COINRUN, split)) for split in dataset}
    contents = f"coinrun at 64x64, 9 train + 3 val + 3 test episodes, {sum(frames.values())} frames"
    assert repr(dataset) == f"<Dataset {pristine}: {contents}>"
    assert str(dataset.manifest) == repr(dataset.manifest) == f"<Manifest: {contents}, dreamer_t+1>"
    assert str(dataset["val"]).endswith(
        f"coinrun at 64x64, 3 val episodes, {frames['val']} frames>"
    )
    assert "sha256" not in repr(dataset.manifest.splits)
    assert f"runner on level {played(COINRUN)[2].level_seed}," in repr(
        dataset["train"].episodes()[2]
    )


def test_a_spec_prints_as_it_would_be_typed():
    spec = dsbuild.Spec(policy="ppo=2", chunk_size=32)
    assert repr(spec) == "Spec(policy=(PolicySpec(name='ppo', weight=2.0),), chunk_size=32)"


def test_a_splits_repr_is_the_same_wherever_it_lies_for_grains_checkpoints(pristine, dataset):
    here, there = (dsbuild.open(folder) for folder in (pristine, dataset))
    name = f"train of {here.manifest.root_sha256[:16]}"
    assert repr(here["train"]) == repr(there["train"]) == f"<{len(here['train'])} chunks in {name}>"


def test_an_episode_and_a_branch_are_shown_from_first_frame_to_last(pristine):
    episode, frames = dsbuild.open(pristine)["train"].episodes()[1], played(COINRUN)[1].frames
    for shown in (episode, episode.branch(0, episode.actions)):
        first, *between, last = pictures(shown)
        assert_array_equal([first, last], frames[[0, -1]])
        assert len(between) == 6


def test_a_dataset_shows_real_frames_and_no_padding():
    real = {frame.tobytes() for episode in played(COINRUN) for frame in episode.frames}
    shown = {frame.tobytes() for frame in pictures(dsbuild.open(built(COINRUN, tail="pad")))}
    assert len(shown) == 8 and shown <= real


def test_a_mixture_shows_each_dataset_and_an_empty_split_nothing(tmp_path):
    clips = [adopt(tmp_path / name, lengths=[rows]) for name, rows in {"a": 5, "b": 9}.items()]
    mixture = dsbuild.open([tmp_path / "a", tmp_path / "b"])
    assert "and 1 more: external:unknown at 16x16, 2 train + 0 val + 0 test episodes" in repr(
        mixture
    )
    assert_array_equal(pictures(mixture), [clips[0][0]["frames"][2], clips[1][0]["frames"][4]])
    assert pictures(mixture["val"]) == []


def test_missing_shards_are_explained_and_names_stay_text(pristine, tmp_path):
    name = "<script>"
    shutil.copytree(pristine, tmp_path / name, ignore=shutil.ignore_patterns("*.array_record"))
    page = dsbuild.open(tmp_path / name)._repr_html_()
    assert "&lt;script&gt;" in page and name not in page
    assert "missing" in page.replace(str(tmp_path), "") and "<img" not in page
