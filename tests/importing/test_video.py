"""Folders of videos, as people have them."""

import socket

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from dsbuild.importing import video
from tests.importing.samples import episodes, noise, write_video

pytestmark = pytest.mark.filterwarnings("always")


def test_odd_grey_and_turned_videos_look_as_in_a_player(run_import, tmp_path):
    frames, clips = noise(3, shape=(7, 9, 3)), tmp_path / "train"
    write_video(clips / "clip 2.mkv", frames)
    write_video(clips / "clip 10.AVI", frames[..., 0].copy(), pixels="gray")
    lying = np.ascontiguousarray(frames.transpose(0, 2, 1, 3)[:, ::-1])  # Its top is on the left.
    write_video(clips / "phone/a:b%d.mov", lying, "libx264rgb", "rgb24", rotation=-90, crf="0")
    run_import(clips, "video")
    plain, grey, turned = episodes(tmp_path / "new")
    assert_array_equal(plain.frames, frames)
    assert_array_equal(grey.frames, frames[..., [0, 0, 0]])
    assert_array_equal(turned.frames, frames)
    assert plain.steps == {}


def test_several_sizes_need_resize(run_import, tmp_path):
    for name, shape in [("a", (2, 16, 32, 3)), ("b", (2, 48, 48, 3))]:
        frames = np.full(shape, (200, 90, 10), np.uint8)
        write_video(tmp_path / f"clips/{name}.mp4", frames, "libx264", "yuv420p")
    printed = run_import(tmp_path / "clips", "video", status=2)
    assert "a.mp4 is 16x32" in printed and "--resize" in printed
    run_import(tmp_path / "clips", "video", "--resize=6x8")
    found = [episode.frames for episode in episodes(tmp_path / "new")]
    assert_allclose(found, np.full((2, 2, 6, 8, 3), (200, 90, 10)), atol=4)


def test_other_files_are_named_and_no_playlist_is_followed(run_import, tmp_path):
    clips = write_video(tmp_path / "clips/a.mkv", noise(2)).parent
    (clips / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (clips / "._a.mkv").write_bytes(b"\0\5\26\7")
    for name in (pictures := ["cover.jpg", "folder.ico"]):
        Image.fromarray(noise(1, shape=(16, 16, 3))[0]).save(clips / name)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        others = {
            "notes.txt": "Filmed in May.\n" * 100,
            "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
            "list.ffconcat": "ffconcat version 1.0\nfile a.mkv\n",
        }
        for name, text in others.items():
            (clips / name).write_text(text)
        printed = run_import(clips, "video")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert all(name in printed for name in [*others, *pictures]) and "DS_Store" not in printed
    assert len(episodes(tmp_path / "new")) == 1


def test_all_unreadable_videos_are_named_before_anything_is_written(run_import, tmp_path):
    clips = write_video(tmp_path / "clips/a.mkv", noise(2)).parent
    (clips / "empty.webm").touch()
    (clips / "page.mp4").write_text("<html>Not found</html>")
    printed = run_import(clips, "video", status=1)
    assert "empty.webm" in printed and "page.mp4" in printed
    assert not (tmp_path / "new").exists()


def test_a_video_that_is_cut_off_is_named(run_import, tmp_path):
    path = write_video(tmp_path / "a.mkv", noise(20, shape=(32, 32, 3)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert f"{path} is damaged" in run_import(path, "video")


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        ([f"train_station/test drive {n}" for n in range(5)], [3, 1, 1]),
        (["a", "Train/b", "validation/c", "test_01", "test/train_02"], [2, 1, 2]),
    ],
)
def test_splits_come_from_names_or_else_from_whole_files(names, sizes, run_import, tmp_path):
    for number, name in enumerate(names):
        write_video(tmp_path / f"clips/{name}.mkv", noise(2, number))
    run_import(tmp_path / "clips", "video")
    assert [len(episodes(tmp_path / "new", split)) for split in ("train", "val", "test")] == sizes


def test_damage_is_named_though_another_video_was_left_half_read(tmp_path):
    path = write_video(tmp_path / "a.mkv", noise(20, shape=(32, 32, 3)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    abandoned, rows = (next(video.read(path)).rows for _ in range(2))
    next(abandoned), next(rows)
    abandoned.close()  # as the garbage collector may do at any time
    with pytest.warns(UserWarning, match="is damaged"):
        list(rows)
