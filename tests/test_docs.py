"""Every `python` and `sh` block in the manual runs, and what the manual lists is true."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.spec.recipe import read_recipe
from tests.datasets import read_records
from tests.reading.samples import INDEXINGS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def python_of(page):
    """A page's Python blocks build on each other, and on what its commands made."""
    return "\n".join(code for kind, code in BLOCK.findall(page.read_text()) if kind == "python")


def listed_names():
    return re.findall(r"^\| `(\w+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "quickstart"
    smaller = {"total_episodes_train": 60, "total_episodes_val": 10, "total_episodes_test": 10}
    dsbuild.build(read_recipe(ROOT / "manifests/quickstart.toml").fields | smaller, folder, jobs=1)
    return folder


@pytest.mark.extras
@each_page
def test_examples_run(page, quickstart, tmp_path):
    for name in ("manifests", "policies"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copytree(quickstart, tmp_path / "data/quickstart")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"

    for language, code in BLOCK.findall(page.read_text()):
        if language == "sh":
            run("bash", "-euo", "pipefail", "-c", code)
    (tmp_path / "page.py").write_text(python_of(page))
    run(sys.executable, "page.py")


@pytest.mark.extras
def test_examples_pass_mypy_in_a_users_project(tmp_path):
    for page in PAGES:
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(python_of(page))
    # Strict mypy reports a comment that ignores nothing, so these lines must really be errors.
    (tmp_path / "mistakes.py").write_text(
        "import dsbuild\n"
        f"from dsbuild import {', '.join(listed_names())}\n"
        "dsbuild.opne  # type: ignore[attr-defined]\n"
        "dsbuild.open('a')['val'].windows('16')  # type: ignore[arg-type]\n"
        "dsbuild.open('a')['val'].episodes()[0].frame  # type: ignore[attr-defined]\n"
    )
    untyped = "[mypy-array_record.*,grain.*,h5py.*,minari.*,orbax.*,pyarrow.*,datasets.*]"
    settings = f"[mypy]\nuntyped_calls_exclude = jax\n{untyped}\nignore_missing_imports = true\n"
    (tmp_path / "mypy.ini").write_text(settings)
    command = [sys.executable, "-m", "mypy", "--strict", "."]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_api_page_lists_exactly_the_public_names():
    listed = sorted(listed_names())
    assert listed == sorted([*dsbuild.__all__, "Batches", "TorchLoader"])
    assert all(hasattr(dsbuild, name) for name in dsbuild.__all__)
    seen_by_type_checkers = re.findall(r"    from .* as (\w+)", Path(dsbuild.__file__).read_text())
    assert sorted(seen_by_type_checkers) == listed


def test_the_api_page_gives_each_functions_real_arguments():
    rows = re.findall(r"^\| `(\w+)(\(.*?\))`", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert {name for name, _ in rows} == {name for name in dsbuild.__all__ if name.islower()}
    for name, shown in rows:
        real = inspect.signature(getattr(dsbuild, name))
        untyped = [p.replace(annotation=p.empty) for p in real.parameters.values()]
        assert shown == str(inspect.Signature(untyped)).replace("'", '"')


@pytest.mark.official_engine
def test_the_indexing_table_is_what_its_command_stores(cli, tmp_path):
    section = (ROOT / "docs/format.md").read_text().split("## Indexing")[1].split("\n#")[0]
    _, *command = shlex.split(BLOCK.search(section)[2].replace("\\\n", ""))
    table = re.findall(r"^\| \d.*?\|(.*)\|$", section, re.MULTILINE)
    columns = zip(*(row.split("|") for row in table), strict=True)
    for indexing, column in zip(INDEXINGS, columns, strict=True):
        cli(*command, "--indexing", indexing, "-o", tmp_path / indexing)
        [record] = read_records(tmp_path / indexing, "train")
        shown = [[float(n) for n in re.findall(r"\d+|NaN", cell)] for cell in column]
        assert_array_equal(shown, np.transpose([record["actions"], record["rewards"]]))
