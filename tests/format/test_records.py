import contextlib
import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsbuild.format import records
from dsbuild.format.chunks import Chunk, Header
from dsbuild.system.errors import DataError
from tests.mutations import mutated_bytes

THEIRS = {"raw_video": bytes(range(24)), "sequence_length": 2}
OURS = THEIRS | {"actions": np.int64([15, 7]), "rewards": np.float32([np.nan, 10])}
OURS |= {"frame_shape": (2, 2, 3), "indexing": "dreamer_t+1", "episode_index": 3}
OURS |= {"level_seed": 2**30, "chunk_index": 0, "start_step": 0, "valid_length": 2}
OURS |= {"episode_length": 1, "outcome": "success", "terminated": True, "policy": "é"}


def chunk_of(record):
    frames = np.frombuffer(record["raw_video"], np.uint8).reshape(-1, *record["frame_shape"])
    steps = {key: record[key] for key in ("actions", "rewards")}
    return Chunk(
        Header(*(record[key] for key in Header._fields if key != "text")),
        {"frames": frames, **steps},
    )


@pytest.mark.parametrize("actions", [np.int64([15, 300]), np.float32([[0, 0], [-0.5, 1]])])
def test_a_record_decodes_to_what_was_encoded(actions):
    record = OURS | {"actions": actions}
    data = records.encode(chunk_of(record))
    np.testing.assert_equal(vars(records.decode(data)), vars(chunk_of(record)))
    np.testing.assert_equal(pickle.loads(data), record)


def test_a_key_of_a_later_version_is_ignored():
    assert records.decode(pickle.dumps(OURS | {"new": np.ones(2)})).header.episode_index == 3


@pytest.mark.parametrize(
    "change",
    [
        {"raw_video": "x" * 24},
        {"sequence_length": 10**12},
        {"sequence_length": 0},
        {"frame_shape": (2, 2, 4)},
        {"frame_shape": (-2, -2, 3)},
        {"frame_shape": np.ones(3)},
        {"actions": np.int32([1, 2])},
        {"actions": np.int64([1])},
        {"rewards": np.float64([1, 2])},
        {"rewards": None},
        {"valid_length": 3},
        {"level_seed": 2**63},
        {"episode_index": True},
        {"outcome": ["success"]},
        {"policy": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_wrong_types_and_shapes_are_refused(change):
    with pytest.raises(DataError, match="the record"):
        records.decode(pickle.dumps(OURS | change))


def test_another_tools_record_gives_square_frames_and_what_else_it_has():
    [(name, frames)] = records.decode_foreign(pickle.dumps(THEIRS)).items()
    assert (name, frames[1, 0, 1].tolist()) == ("frames", [15, 16, 17])
    more = {"actions": np.int32([[4], [7]]), "rewards": [0, 1.5]}
    columns = records.decode_foreign(pickle.dumps(THEIRS | more), (1, 4, 3))
    assert columns["frames"].shape == (2, 1, 4, 3)
    assert (columns["actions"].dtype, columns["actions"].tolist()) == (np.int64, [4, 7])
    assert (columns["rewards"].dtype, columns["rewards"].tolist()) == (np.float32, [0, 1.5])


@settings(max_examples=150)
@given(
    st.sampled_from(
        [records.encode(chunk_of(OURS)), pickle.dumps(OURS, 4), pickle.dumps(OURS, 5)]
    ).flatmap(mutated_bytes)
)
def test_mutated_bytes_give_a_sound_record_or_a_clear_error(data):
    with contextlib.suppress(DataError):
        chunk = records.decode(data)
        assert len(set(map(len, chunk.columns.values()))) == 1
        assert len(records.digest(chunk)) == 16
    with contextlib.suppress(DataError):
        columns = records.decode_foreign(data)
        assert len(set(map(len, columns.values()))) == 1


@pytest.mark.parametrize("rows", [1, 21_845, 21_846, 30_000])
def test_pixels_are_pickled_as_bytes_on_either_side_of_pickles_frame_size(rows):
    pixels = np.random.default_rng(0).bytes(3 * rows)
    record = OURS | {"raw_video": pixels, "sequence_length": rows, "frame_shape": (1, 1, 3)}
    data = records.encode(chunk_of(record))
    np.testing.assert_equal(pickle.loads(data), record)
    plain = pickle.Pickler(stream := io.BytesIO(), protocol=4)
    plain.fast = True
    plain.dump({"raw_video": pixels, "sequence_length": rows})
    end = stream.getvalue().index(pixels) + len(pixels)
    assert data[11:end] == stream.getvalue()[11:end]  # The first frame's length comes before.
