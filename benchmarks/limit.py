"""The engine alone: `python -m benchmarks.limit DIR` draws a dataset's episodes, storing nothing.

It prints the number of frames.
"""

import sys

from dsbuild.engines.procgen.engine import open_engine
from dsbuild.format.folder import Folder
from dsbuild.system.startup import tune_collector


def draw(folder: Folder) -> int:
    frozen, count = folder.frozen_spec(), 0
    engine = open_engine(frozen.spec)
    for worker_id in frozen.worker_ids:
        for receipt, _ in folder.receipts(frozen, "train", worker_id):
            for episode in receipt.new_episodes:
                engine.start(episode.level_seed)
                rollout = engine.record(episode.decode_actions(frozen.environment).tolist())
                count += len(rollout.columns["frames"])
    return count


if __name__ == "__main__":
    tune_collector()
    print(draw(Folder.at(sys.argv[1])))
