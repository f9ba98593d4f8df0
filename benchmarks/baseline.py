"""The baseline: CoinRun episodes, made the way today's generator scripts make them.

`python3.10 baseline.py DIR FRAMES`, with OpenAI's `procgen` and `array_record` installed. It makes
a new environment for each episode with the default threads, keeps lists of frames, and leaves
ArrayRecord's compression at its default. It prints how many frames it stored.
"""

import itertools
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter
from procgen import ProcgenGym3Env

CHUNK_SIZE, CHUNKS_PER_FILE = 160, 100


def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    while True:
        env = ProcgenGym3Env(num=1, env_name="coinrun")
        frames: list[np.ndarray] = []
        actions: list[np.ndarray] = []
        _, observation, ended = env.observe()
        while not (frames and ended[0]):
            frames.append(observation["rgb"][0])
            actions.append(np.random.randint(15, size=1))
            env.act(actions[-1])
            _, observation, ended = env.observe()
        for start in range(0, len(frames), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            yield np.stack(frames[rows]), np.concatenate(actions[rows])


def generate(folder: Path, wanted_frames: int) -> int:
    folder.mkdir(parents=True)
    source, stored, number = chunks(), 0, 0
    while stored < wanted_frames:
        pending = list(itertools.islice(source, CHUNKS_PER_FILE))
        writer = ArrayRecordWriter(str(folder / f"{number}.array_record"), "group_size:1")
        for video, actions in pending:
            record = {"raw_video": video.tobytes(), "sequence_length": len(video)}
            writer.write(pickle.dumps({**record, "actions": actions}))
            stored += len(video)
        writer.close()
        number += 1
    return stored


if __name__ == "__main__":
    print(generate(Path(sys.argv[1]), int(sys.argv[2])))
