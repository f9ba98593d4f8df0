"""ArrayRecord's library hangs in a child whose parent has used it, and a Writer there must not."""

import multiprocessing

import numpy as np
import pytest

import dsbuild


def write(folder):
    with dsbuild.Writer(folder, chunk_size=2) as writer:
        writer.add(np.random.default_rng(0).integers(256, size=(9, 64, 64, 3), dtype=np.uint8))


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_forked_child_writes_the_same_shard_as_its_parent(tmp_path):
    write(tmp_path / "parent")
    child = multiprocessing.get_context("fork").Process(target=write, args=[tmp_path / "child"])
    child.start()
    child.join(120)
    child.kill()
    first, second = (shard.read_bytes() for shard in tmp_path.glob("*/train/*"))
    assert child.exitcode == 0 and first == second
