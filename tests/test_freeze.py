import sys

import pytest

import dsbuild


def test_an_opencv_that_cannot_load_is_reported_before_anything_is_written(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(dsbuild.UsageError, match="--no-deps opencv-python-headless"):
        dsbuild.build({"resize": "32x32"}, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_the_limit_on_a_chunks_size_counts_the_resized_frames(tmp_path):
    with pytest.raises(dsbuild.UsageError, match="these frames allow 21"):
        dsbuild.build({"resize": "4096x4096"}, tmp_path / "data")
