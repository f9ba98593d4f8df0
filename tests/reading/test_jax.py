"""The manual's examples for JAX, on hosts of two CPU devices each."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import dsbuild
from tests.reading.samples import STATIC, built
from tests.test_docs import BLOCK, ROOT

pytestmark = pytest.mark.extras

DATA = STATIC | {"env_options": {"steps": 90}, "total_episodes_val": 3, "seed": 2}

_BEFORE = """
import json, sys, dsbuild, jax
host, hosts = map(int, sys.argv[2:])
if hosts > 1:
    jax.distributed.initialize("127.0.0.1:7000", hosts, host, cluster_detection_method="deactivate")
windows, val = (dsbuild.open(sys.argv[1])[split].windows(16) for split in ("train", "val"))
"""
_AFTER = """
batch = jax.make_array_from_process_local_data(sharding, next(batches))
embedded = jax.jit(lambda table, batch: table[batch["start_step"]])(jax.numpy.arange(99), batch)
whole = jax.device_put(embedded, jax.NamedSharding(mesh, jax.P()))
try:
    val.batches(16, shuffle=False, host_index=host, host_count=hosts)
    refusal = None
except dsbuild.UsageError as error:
    refusal = str(error)
found = {"devices": jax.device_count(), "mean": total / count, "refusal": refusal}
Path(f"{host}.json").write_text(json.dumps(found | {"steps": whole.addressable_data(0).tolist()}))
"""
# Gloo listens on the address of the machine's name, so the hosts get a network of their own.
_ON_LOOPBACK = """
ip link set lo up && hostname localhost || exit
for host in $(seq 1 $(($2 - 1))); do "$0" host.py "$1" "$host" "$2" & done
"$0" host.py "$1" 0 "$2" && wait
"""


def run_hosts(folder, count):
    section = (ROOT / "docs/training.md").read_text().split("### JAX")[1].split("\n## ")[0]
    examples = [code for _, code in BLOCK.findall(section)]
    (folder / "host.py").write_text("\n".join([_BEFORE, *examples, _AFTER]))
    namespaces = ["--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child"]
    arguments = [sys.executable, built(DATA), str(count)]
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = ["unshare", *namespaces, "bash", "-c", _ON_LOOPBACK, *arguments]
    subprocess.run(command, cwd=folder, env=os.environ | devices, check=True, timeout=600)
    return [json.loads((folder / f"{host}.json").read_text()) for host in range(count)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run on two hosts, and then one that resumes it on a single host."""
    folder = tmp_path_factory.mktemp("jax")
    return [*run_hosts(folder, 2), *run_hosts(folder, 1)]


def test_validation_gives_the_true_mean_on_any_hosts(runs):
    val = dsbuild.open(built(DATA))["val"].windows(16)
    assert len(val) % 2 and [run["devices"] for run in runs] == [4, 4, 2]
    expected = np.mean([window["frames"] for window in val])
    assert [run["mean"] for run in runs] == pytest.approx([expected] * 3, rel=1e-5)


def test_parts_of_unequal_size_are_refused_on_several_hosts(runs):
    assert ["pad_batches=True" in str(run["refusal"]) for run in runs] == [True, True, False]


def test_a_checkpoint_of_two_hosts_resumes_on_one(runs):
    windows = dsbuild.open(built(DATA))["train"].windows(16)
    parts = [windows.batches(16, host_index=host, host_count=2) for host in range(2)]
    steps = [[n for own in parts for n in next(own)["start_step"].tolist()] for _ in range(4)]
    assert [run["steps"] for run in runs] == [steps[2], steps[2], steps[3]]
