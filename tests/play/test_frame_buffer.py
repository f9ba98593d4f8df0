import numpy as np

from dsbuild.engines.interface import scaled
from dsbuild.format.columns import Column
from dsbuild.play.recorder import BufferedFrames, FrameBuffer


def frame(value):
    return bytes([value]) * 12


def test_frames_beyond_the_budget_wait_on_disk_and_space_is_reused():
    frame_buffer = FrameBuffer({"frames": Column(np.dtype(np.uint8), (2, 2, 3))}, budget=5 * 12)
    for _ in range(3):
        even, odd = BufferedFrames(frame_buffer), BufferedFrames(frame_buffer)
        for value in range(20):
            (odd if value % 2 else even).append(frame(value))
        assert even.read(1, 9)["frames"].tobytes() == b"".join(map(frame, range(2, 18, 2)))
        assert odd.read(0, 10)["frames"].tobytes() == b"".join(map(frame, range(1, 20, 2)))
        del even, odd
    handles = [frame_buffer.put(frame(0)) for _ in range(20)]
    assert handles[:5] == [frame(0)] * 5
    assert sorted(handles[5:]) == list(range(0, 15 * 12, 12))
    frame_buffer.close()


def test_shrinking_averages_and_keeps_height_and_width_apart():
    pixels = np.repeat(np.array([[0, 20, 100, 200], [20, 40, 100, 200]], np.uint8), 3)
    assert list(scaled(pixels.reshape(2, 4, 3), (1, 2)).flat) == [20, 20, 20, 150, 150, 150]
