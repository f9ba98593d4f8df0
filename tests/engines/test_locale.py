"""Playing leaves the process's locale alone, and draws the same frames in every locale."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dsbuild

PROGRAM = """
import concurrent.futures, hashlib, json, locale, sys
import dsbuild
from dsbuild.engines.backends import backend

if sys.argv[2] == "adopted":
    locale.setlocale(locale.LC_ALL, "")
locales = [locale.setlocale(locale.LC_ALL)]

def play(game):
    spec = dsbuild.Spec(engine=sys.argv[1], env=game)
    engine = backend(spec).open_engine(spec)
    frames = [engine.reset(3).tobytes(), *(engine.step(7)[0].tobytes() for _ in range(3))]
    locales.append(locale.setlocale(locale.LC_ALL))
    return hashlib.sha256(b"".join(frames)).hexdigest()

with concurrent.futures.ThreadPoolExecutor(1) as thread:
    hashes = [thread.submit(play, "coinrun").result(), play("starpilot")]
if sys.argv[1] == "procgen":  # The planner loads a second copy of the library.
    dsbuild.evaluate("expert", env="maze", episodes=1)
    locales.append(locale.setlocale(locale.LC_ALL))
print(json.dumps({"locales": locales, "hashes": hashes, "file": dsbuild.__file__}))
"""
GERMAN = ["de_DE.UTF-8", "de_DE.ISO-8859-1"]  # with a decimal comma


@pytest.fixture(scope="module")
def locales(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    if not Path("/usr/share/i18n/locales/de_DE").exists():
        pytest.skip("needs the sources of locales, which Debian has in `locales`")
    for name in GERMAN:
        language, encoding = name.split(".")
        subprocess.run(["localedef", "-i", language, "-f", encoding, folder / name], check=True)
    return folder


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A copy of the package, in a folder whose name is neither ASCII nor Latin-1."""
    folder = tmp_path_factory.mktemp("copy") / "größe-数据"
    shutil.copytree(Path(dsbuild.__file__).parent, folder / "dsbuild")
    yield folder
    shutil.rmtree(folder)


def play(engine, folder, how="left", **variables):
    others = {k: v for k, v in os.environ.items() if not k.startswith(("LANG", "LC_"))}
    command = [sys.executable, "-c", PROGRAM, engine, how]
    done = subprocess.run(
        command, cwd=folder, env=others | variables, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("procgen", marks=pytest.mark.official_engine),
        pytest.param("envpool", marks=pytest.mark.extras),
    ],
)
def engine(request):
    if request.param == "envpool":
        pytest.importorskip("envpool")
    return request.param


@pytest.fixture(scope="module")
def usual_hashes(engine):
    return play(engine, Path(dsbuild.__file__).parents[1], LC_ALL="C")["hashes"]


@pytest.mark.extras
@pytest.mark.parametrize(
    ("variable", "name", "how"),
    [
        ("LANG", "C.UTF-8", "left"),
        ("LC_ALL", "POSIX", "left"),
        ("LANG", GERMAN[0], "left"),
        ("LC_ALL", GERMAN[1], "left"),
        ("LC_ALL", GERMAN[0], "adopted"),
    ],
)
def test_the_locale_and_the_frames_stay_the_same(
    engine, usual_hashes, installed, request, variable, name, how
):
    found = {"LOCPATH": str(request.getfixturevalue("locales"))} if name in GERMAN else {}
    played = play(engine, installed, how, **{variable: name}, **found)
    before, *after = played["locales"]
    assert name not in GERMAN or name in before
    assert set(after) == {before}
    assert played["hashes"] == usual_hashes
    assert not played["file"].isascii()
