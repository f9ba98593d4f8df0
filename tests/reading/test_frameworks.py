"""`torch_loader` against a plain `DataLoader`, under the real frameworks on two ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import dsbuild
from tests.reading.samples import STATIC, built, place

pytestmark = pytest.mark.extras

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
DATA = STATIC | {"total_episodes_train": 24}
WHOLE_EPOCHS = [
    *("ddp", "lightning", "lightning hook", "lightning looking", "lightning tensor parallel"),
    *("fabric", "fabric tensor parallel", "trainer", "accelerate", "accelerate split"),
    *("accelerate dispatched", "accelerate accumulating", "accelerate workers"),
    "accelerate stateful",
]
OTHER_RUNS = [
    *("lightning limited", "lightning overfit", "lightning predict", "accelerate left early"),
    *("accelerate val", "accelerate val unprepared", "accelerate within an epoch"),
    *("trainer after an epoch", "trainer within an epoch"),
]


def run_ranks(folder, count):
    """Each run's steps, each of which has what every rank noted. All ranks had as many."""
    script = Path(__file__).with_name("two_ranks.py")
    command = [sys.executable, "-P", script, built(DATA), folder]
    shared = os.environ | ON_LOOPBACK | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    ranks = [
        subprocess.Popen(
            command, env=shared | {"RANK": str(n), "LOCAL_RANK": str(n), "WORLD_SIZE": str(count)}
        )
        for n in range(count)
    ]
    try:
        assert [rank.wait(600) for rank in ranks] == [0] * count
    finally:
        for rank in ranks:
            rank.kill()
    noted = [json.loads((folder / f"{n}.json").read_text()) for n in range(count)]
    return {run: list(zip(*(own[run] for own in noted), strict=True)) for run in noted[0]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_ranks(tmp_path_factory.mktemp("ranks"), 2)


@pytest.fixture(scope="module")
def everything():
    windows = dsbuild.open(built(DATA))["train"].windows(10)
    return [1000 * episode + step for episode, step in map(place, windows)]


def drawn(steps):
    """Each step's windows on all ranks."""
    return [[window for rank in step for window in rank["windows"]] for step in steps]


def epochs(steps):
    count = len(steps) // 3
    return [[w for step in drawn(steps[n * count :][:count]) for w in step] for n in range(3)]


def outline(steps):
    """All but which windows were drawn: the sizes, the rates, the syncs, and what ranks share."""
    return [
        ([rank | {"windows": len(rank["windows"])} for rank in step], len(set(windows)))
        for step, windows in zip(steps, drawn(steps), strict=True)
    ]


@pytest.mark.parametrize("run", [*WHOLE_EPOCHS, *OTHER_RUNS])
def test_steps_rates_and_sharing_between_ranks_are_a_plain_loaders(runs, run):
    assert outline(runs[f"ours {run}"]) == outline(runs[f"plain {run}"])


@pytest.mark.parametrize("run", WHOLE_EPOCHS)
def test_each_epoch_covers_as_much_as_a_plain_loaders_in_a_new_order(runs, everything, run):
    ours, plain = epochs(runs[f"ours {run}"]), epochs(runs[f"plain {run}"])
    assert [len(set(epoch)) for epoch in ours] == [len(set(epoch)) for epoch in plain]
    assert len(everything) - 16 < len(set(ours[0]))
    assert len(set(map(tuple, ours))) == 3


@pytest.mark.parametrize("run", ["lightning", "lightning hook", "lightning looking", "fabric"])
def test_a_frameworks_batches_are_those_of_a_plain_loop(runs, run):
    assert drawn(runs[f"ours {run}"]) == drawn(runs["ours ddp"])


def test_tensor_parallel_ranks_get_the_same_batches(runs):
    for run in ("lightning", "fabric"):
        assert all(first == second for first, second in runs[f"ours {run} tensor parallel"])


@pytest.mark.parametrize(
    ("run", "orders"),
    [("lightning limited", 3), ("accelerate left early", 3), ("lightning overfit", 1)],
)
def test_short_epochs_differ_unless_they_are_to_overfit(runs, run, orders):
    for kind in ("ours", "plain"):
        assert len(set(map(tuple, epochs(runs[f"{kind} {run}"])))) == orders


@pytest.mark.parametrize(
    ("run", "when", "done"),
    [
        *(("lightning", f"after {what}", 0) for what in ("an epoch", "validation", "a last batch")),
        ("trainer", "after an epoch", 0),
        *(
            (run, "within an epoch", 2)
            for run in ("lightning", "fabric", "accelerate", "accelerate stateful", "trainer")
        ),
    ],
)
def test_the_frameworks_own_way_to_resume_goes_on_at_the_next_batch(runs, run, when, done):
    unbroken = drawn(runs[f"ours {run}"])
    assert drawn(runs[f"ours {run} {when}"]) == unbroken[len(unbroken) // 3 + done :]


@pytest.mark.parametrize(("run", "passes"), [("ddp", 1), ("lightning", 3)])
def test_validation_has_each_window_once(runs, everything, run, passes):
    assert [w for step in drawn(runs[f"ours {run} val"]) for w in step] == everything * passes


def test_accelerate_gathers_each_window_once_for_metrics(runs, everything):
    assert [w for first, _ in runs["ours accelerate val"] for w in first["windows"]] == everything


def test_a_trainer_that_would_plan_for_the_undivided_loader_is_refused(runs):
    [step] = runs["ours trainer unprepared"]
    assert all("accelerator.prepare(loader)" in rank["refusal"] for rank in step)


def test_a_trainer_in_one_process_resumes_with_or_without_prepare(tmp_path):
    runs = run_ranks(tmp_path, 1)
    for run in ("trainer", "trainer unprepared"):
        assert outline(runs[f"ours {run}"]) == outline(runs[f"plain {run}"])
        unbroken = drawn(runs[f"ours {run}"])
        for when, done in {"after an epoch": 0, "within an epoch": 2}.items():
            assert drawn(runs[f"ours {run} {when}"]) == unbroken[len(unbroken) // 3 + done :]
