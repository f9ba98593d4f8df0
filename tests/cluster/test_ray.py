import json
import os
import signal

import pytest

import dsbuild
from tests.cluster.namespace import DSBUILD, finish
from tests.datasets import SMALL, flags, reproducible_bytes
from tests.gate import Gate, wait_for


@pytest.fixture
def gate(ray_cluster, tmp_path):
    """Its policy, and the module that it imports, lie where no node sees them."""
    folder = ray_cluster.unshared / tmp_path.name
    folder.mkdir()
    gate = Gate(tmp_path, folder)
    yield gate
    gate.open()


def test_two_nodes_give_the_bytes_of_a_local_build(ray_cluster, tmp_path, pristine):
    spec = {key: value for key, value in SMALL.items() if key != "num_workers"}  # one for each CPU
    result = finish(ray_cluster.build("-o", "out", *flags(spec), cwd=tmp_path))
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("out: coinrun") and "15/15 episodes" in result.stderr
    assert reproducible_bytes(tmp_path / "out") == reproducible_bytes(pristine)


def test_a_client_address_gives_the_same_bytes(ray_cluster, tmp_path, pristine):
    address = "--ray-address=ray://127.0.0.1:10001"
    result = finish(ray_cluster.build("-o", tmp_path, *flags(SMALL), address))
    assert result.returncode == 0, result.stderr
    assert reproducible_bytes(tmp_path) == reproducible_bytes(pristine)


def test_the_code_of_a_finished_game_is_not_run(ray_cluster, tmp_path):
    code, ran, out = tmp_path / "mine.py", tmp_path / "ran", tmp_path / "out"
    code.write_text(
        "import pathlib\nfrom dsbuild.play.policies.loading import BUILTINS\n"
        f"def make(context):\n    pathlib.Path({str(ran)!r}).touch()\n"
        "    return BUILTINS['random'].factory(context)"
    )
    spec = SMALL | {"policy": "random", "max_episode_length": 3}
    dsbuild.build(spec | {"env": ["heist"], "policy": f"{code}:make"}, out, jobs=1)
    dsbuild.build(spec | {"env": ["maze"]}, out, worker_ids=[0], jobs=1)
    ran.unlink()
    result = finish(ray_cluster.build("-o", out))
    assert result.returncode == 0 and not ran.exists(), result.stderr


def test_a_folder_that_the_nodes_do_not_share_is_refused(ray_cluster):
    result = finish(ray_cluster.build("-o", ray_cluster.unshared / "new/out", *flags(SMALL)))
    assert result.returncode == 2 and result.stderr.count("does not see the same folder") == 2
    assert not (ray_cluster.unshared / "new").exists()


def test_a_failing_module_policy_is_reported_in_plain_words(ray_cluster, cli, tmp_path, gate):
    gate.sabotage()
    spec = gate.spec | {"policy": "gated:Policy", "num_workers": 1}
    cwd = ray_cluster.unshared / tmp_path.name
    result = finish(ray_cluster.build("-o", tmp_path / "out", *flags(spec), cwd=cwd))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "error: worker 0: in train episode 3" in result.stderr
    [worker] = json.loads(cli("info", tmp_path / "out", "--json").stdout)["unfinished_workers"]
    assert "out of luck" in worker["last_error"]


def test_sigterm_stops_the_tasks(ray_cluster, tmp_path, gate):
    gate.close()
    driver = ray_cluster.build("-o", tmp_path / "out", *flags(gate.spec))
    workers = gate.arrivals(2)
    driver.send_signal(signal.SIGTERM)
    result = finish(driver)
    assert result.returncode == 143 and "Finished shards are kept" in result.stderr
    wait_for(lambda: not set(workers) & set(ray_cluster.namespace.pids()))


def test_a_wrong_address_fails_at_once(ray_cluster, tmp_path):
    result = finish(ray_cluster.build("-o", tmp_path / "out", "--ray-address=127.0.0.1:1"))
    assert result.returncode == 1 and "no Ray cluster answers at 127.0.0.1:1" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("token", ["", "stale"])
def test_a_missing_or_stale_token_is_reported_in_plain_words(ray_cluster, tmp_path, token):
    result = finish(ray_cluster.build("-o", tmp_path / "out", env={"RAY_AUTH_TOKEN": token}))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "token" in result.stderr.partition("error: can't use Ray")[2]
    assert not (tmp_path / "out").exists()


def test_without_an_address_ray_starts_on_this_machine(ray_cluster, tmp_path, pristine):
    command = ["build", "-o", tmp_path / "out", *flags(SMALL), "--executor=ray", "--jobs=1"]
    ray_cluster.namespace.output(*DSBUILD, *command)
    assert reproducible_bytes(tmp_path / "out") == reproducible_bytes(pristine)


def test_losing_a_process_and_then_a_node_still_completes_the_dataset(ray_cluster, tmp_path, gate):
    spec = gate.spec | {"total_episodes_train": 20}
    expected = gate.undisturbed(**spec)
    gate.close()
    driver = ray_cluster.build("-o", tmp_path / "out", *flags(spec))
    first, second = gate.arrivals(2)
    os.kill(first, signal.SIGKILL)
    gate.arrivals(3)
    ray_cluster.kill_node_of(second)
    gate.open()
    result = finish(driver)
    ray_cluster.add_node()
    assert result.returncode == 0, result.stderr
    assert reproducible_bytes(tmp_path / "out") == expected
