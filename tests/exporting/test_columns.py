"""Exports carry every column that their sources have, whatever made it."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.exporting import lapo
from dsbuild.reading.episodes import pieces
from tests.datasets import files_in
from tests.exporting.test_listed import TINY, listed
from tests.reading.samples import built

pytestmark = pytest.mark.official_engine


def latents(episode):
    return episode.frames[:, ::32, ::32].astype(np.float16) + episode.index


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    columns = tmp_path_factory.mktemp("columns")
    dsbuild.derive(built(TINY), "latents", latents, columns=columns)
    return dsbuild.open(built(TINY), columns=columns)


READERS = {
    "parquet": lambda out, name: pq.read_table(out / "train")[name].to_pylist(),
    "hdf5": lambda out, name: h5py.File(out / "train.h5")[name][:],
    "minari": lambda out, name: h5py.File(next(out.rglob("*.hdf5")))[f"episode_0/infos/{name}"][:],
    **dict.fromkeys(
        ["gen_dgrl", "lapo", "mp4"], lambda out, name: np.load(next(out.rglob("*.npz")))[name]
    ),
    "array_record": lambda out, name: dsbuild.open(out)["train"].episodes()[0].columns[name],
}


@pytest.mark.parametrize("format_name", READERS)
def test_derived_and_drawn_columns_of_a_selection(format_name, source, tmp_path, monkeypatch):
    chosen = source["train"].select([2])
    [episode] = chosen.episodes()
    monkeypatch.setitem(lapo.FILE_ROWS, "train", episode.length)
    options = {"format": format_name, "ground_truth": "instances", "jobs": 1}
    out = dsbuild.export(chosen, tmp_path / "out", **options)
    drawn = dsbuild.open(built(TINY), replay=True, ground_truth="instances")["train"].episodes()[2]
    rows = slice(-1 if format_name == "lapo" else None)
    assert_array_equal(READERS[format_name](out, "latents"), latents(episode)[rows])
    assert_array_equal(READERS[format_name](out, "entity_ids"), drawn.columns["entity_ids"][rows])


def test_a_column_that_only_some_sources_have_is_pointed_out(source, tmp_path):
    splits = {"train": source["train"], "val": dsbuild.open(built(TINY))["val"]}
    with pytest.warns(UserWarning, match="left out: latents"):
        listed(splits, tmp_path / "out")


def test_a_column_never_replaces_one_of_the_format(tmp_path):
    dsbuild.derive(built(TINY), "ta", latents, columns=tmp_path / "columns")
    dataset = dsbuild.open(built(TINY), columns=tmp_path / "columns")
    with pytest.raises(dsbuild.UsageError, match="lapo has a 'ta' of its own"):
        dsbuild.export(dataset, tmp_path / "out", format="lapo")


def test_another_look_is_a_drawing_option(export):
    folder = export(built(TINY), "npy", "--split=val", "--env-option=use_backgrounds=false")
    plain = dsbuild.open(built(TINY, env_options={"use_backgrounds": False}))["val"].episodes()[0]
    assert_array_equal(np.load(folder / "val/episode_0.npy"), plain.frames)


def test_large_frames_come_in_small_pieces(tmp_path, monkeypatch):
    options = {"format": "tfrecord", "split": "val", "replay": True}
    whole = dsbuild.export(built(TINY), tmp_path / "whole", **options)
    monkeypatch.setattr("dsbuild.format.columns._PIECE_BYTES", 4 * 64 * 64 * 3)
    episode = dsbuild.open(built(TINY))["val"].episodes()[0]
    assert max(len(piece["frames"]) for piece in pieces(episode)) == 4
    assert files_in(dsbuild.export(built(TINY), tmp_path / "small", **options)) == files_in(whole)
