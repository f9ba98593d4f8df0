"""Datasets that 2.0.0 stored read the same, and the loaders' saved states go on at their place.

Commit 39ef41a itself wrote the datasets in `fixtures/release_2/tails`, and the cases and answers in
`fixtures/release_2/*.jsonl`. Never regenerate those files. The order of shuffled batches is no
promise, so only their number is taken from the answers.
"""

import functools
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import dsbuild
from tests.release_1.test_release_1 import digest

FIXTURES = Path(__file__).parents[1] / "fixtures"
EPISODE_FIELDS = [
    *("index", "dataset_index", "level_seed", "policy", "outcome", "terminated", "length"),
    *("total_reward", "actions", "rewards", "frames"),
]
GROUND_TRUTH = ["mask", "agent", "entities", "num_entities"]
MOST_BATCHES = 20


def cases(name):
    """A test for each line of the file, named after the line's number."""
    lines = (FIXTURES / f"release_2/{name}.jsonl").read_text().splitlines()
    params = []
    for number, case in enumerate(map(json.loads, lines), 1):
        marks = [pytest.mark.official_engine] if case["open"].get("replay") else []
        params.append(pytest.param(case, id=f"line {number}", marks=marks))
    return pytest.mark.parametrize("case", params)


@functools.cache
def _open(arguments):
    options = json.loads(arguments)
    paths = [FIXTURES / path for path in options.pop("path")]
    return dsbuild.open(paths if len(paths) > 1 else paths[0], **options)


def split_of(case):
    return _open(json.dumps(case["open"]))[case.get("split", "train")]


def windows_of(case):
    """A case that doesn't name `across_records` was stored without it."""
    return split_of(case).windows(**{"across_records": False} | case["windows"])


def summary(items):
    """How many there are, and a digest of their keys, dtypes, shapes and values."""
    arrays = [{key: np.asarray(value) for key, value in item.items()} for item in items]
    return [len(arrays), digest(arrays)[:16]]


def fields_of(episode):
    names = [*EPISODE_FIELDS, *(name for name in GROUND_TRUTH if hasattr(episode, name))]
    return {name: getattr(episode, name) for name in names}


def next_batches(batches):
    try:
        return summary(itertools.islice(batches, MOST_BATCHES))
    finally:
        batches.close()


@cases("chunks")
def test_chunks_are_the_same(case):
    chunks = split_of(case)
    assert repr(chunks) == case["repr"]  # Grain's own checkpoints hold it.
    assert summary(chunks) == case["gives"]


@cases("windows")
def test_windows_are_the_same(case):
    windows = windows_of(case)
    assert repr(windows) == case["repr"]
    assert summary(windows) == case["gives"]


@cases("episodes")
def test_episodes_are_the_same(case):
    assert summary(map(fields_of, split_of(case).episodes(**case["episodes"]))) == case["gives"]


@cases("batches")
def test_a_saved_state_of_batches_goes_on_at_its_place(case):
    windows, options = windows_of(case), case["loader"] | case["resumed_with"]
    resumed, unbroken = windows.batches(**options), windows.batches(**options)
    resumed.set_state(case["state"])
    assert resumed.get_state()["batches"] == case["state"]["batches"]
    for _ in range(case["state"]["batches"]):
        next(unbroken)
    then = next_batches(resumed)
    assert then == next_batches(unbroken)
    assert then[0] == case["then"][0]


@pytest.mark.extras
@cases("torch_loader")
def test_a_saved_state_of_a_torch_loader_goes_on_at_its_place(case):
    resumed = windows_of(case).torch_loader(**case["loader"] | case["resumed_with"])
    resumed.load_state_dict(case["state"])
    assert resumed.state_dict()["torch_batches"] == case["state"]["torch_batches"]
    assert resumed.epoch == case["epoch"]
    assert len(resumed) == case["gives"][0][0]
    assert [len(list(resumed)), len(list(resumed))] == [count for count, _ in case["then"]]


@cases("batches")
def test_with_the_defaults_a_saved_state_loads_if_its_windows_are_the_same_or_names_the_cure(case):
    windows = split_of(case).windows(**case["windows"])
    batches = windows.batches(**case["loader"] | case["resumed_with"])
    if summary(windows) == summary(windows_of(case)):
        batches.set_state(case["state"])
        assert next_batches(batches)[0] == case["then"][0]
    else:
        with pytest.raises(dsbuild.UsageError, match="To resume it, pass across_records=False"):
            batches.set_state(case["state"])


@pytest.mark.parametrize(
    ("options", "count", "described", "remaining"),
    [
        (
            {"pad": "end", "frame_skip": 4, "prefer": "ending"},
            404,
            "0.5 with ending, across records, frame_skip 4, padded at the end",
            195,
        ),
        (
            {"pad": "start", "frame_skip": 3, "prefer": "either"},
            452,
            "0.5 with either, across records, frame_skip 3, padded at the start",
            219,
        ),
        ({"keys": ["actions"]}, 226, "across records", 106),
    ],
)
def test_a_state_that_2_1_saved_goes_on_at_its_place(options, count, described, remaining):
    """Commit 7422fa2 gave these states, and that many batches after them."""
    saved = f"<{count} windows of 2 rows in train of a8516d5874365626, dreamer_t+1, {described}>"
    state = {"batches": 7, "global_batch_size": 4, "seed": 0, "windows_per_record": 8}
    train = dsbuild.open(FIXTURES / "release_2/tails/keep")["train"]
    batches = train.windows(2, **options).batches(4, epochs=2)
    batches.set_state(state | {"windows": saved})
    assert len(list(batches)) == remaining
