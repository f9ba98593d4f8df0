"""The Hub's storage: its commits, and what it says when it refuses."""

import subprocess
import sys

import pytest

from dsbuild.system.errors import RemoteError
from dsbuild.system.remote.urls import storage_at
from tests.remote.server import Response


@pytest.mark.parametrize("folder", ["", "/inner"])
def test_a_commit_writes_and_deletes_in_one_step(hub, folder):
    storage = storage_at(hub.url + folder)
    _, head = storage.create(private=True)
    head = storage.commit({"a/old.json": b"1", "a/kept.json": b"2"}, "First", head, 1)
    with pytest.raises(RemoteError):
        storage.commit({"a/new.json": b"3"}, "Refused", head, 1, deleted=["a/absent.json"])
    assert storage.names_in("a") == ["kept.json", "old.json"]
    head = storage.commit({"a/new.json": b"3"}, "Second", head, 1, deleted=["a/old.json"])
    assert storage.names_in("a") == ["kept.json", "new.json"]
    storage.commit({}, "Third", head, 1, deleted=["a/kept.json"])
    assert storage.names_in("a") == ["new.json"]
    assert len(hub.server.repositories[storage.repository].commits) == 3


def refused_push(hub, pristine, cli, status, words, endpoint="/commit/"):
    refusal = Response.json({"error": words}, status)
    hub.server.fault = lambda request: refusal if endpoint in request.path else None
    result = cli("push", pristine, hub.url)
    assert result.exit_code == 1
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("endpoint", ["/repos/create", "/objects/batch", "/commit/"])
def test_full_storage_is_reported_in_the_words_of_the_hub(hub, pristine, cli, endpoint):
    words = "Private repository storage limit reached, please upgrade your plan"
    line = refused_push(hub, pristine, cli, 403, words, endpoint)
    assert line.endswith(f'(HTTP 403). The Hub says: "{words}"') and "login" not in line


@pytest.mark.parametrize("status", [400, 403])
def test_the_words_of_the_hub_are_one_printable_line_without_secrets(hub, pristine, cli, status):
    words = (
        f"No\x1b[2J\nroom for dummy-hub-token or hf_{'x' * 34} at http://127.0.0.1:7003/a, "
        f"https://bob:secret@localhost/b?Signature=secret&Expires=1 Why? See https://localhost/plans"
    )
    assert refused_push(hub, pristine, cli, status, words).endswith(
        r'"No\x1b[2J room for ... or ... at /a, https://...@localhost/b?... '
        r'Why? See https://localhost/plans"'
    )


def test_a_push_leaves_the_start_method_open(hub, pristine):
    script = (
        "import dsbuild, multiprocessing, sys; dsbuild.push(*sys.argv[1:]);"
        "dsbuild.open(sys.argv[2])['val'][0]; multiprocessing.set_start_method('spawn')"
    )
    subprocess.run([sys.executable, "-c", script, pristine, hub.url], check=True)
