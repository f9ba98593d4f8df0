"""Every `python` and `sh` block in the manual runs, and every link leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dsbuild
from dsbuild.spec.recipe import read_recipe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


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

    blocks = BLOCK.findall(page.read_text())
    for language, code in blocks:
        if language == "sh":
            run("bash", "-euo", "pipefail", "-c", code)
    # A page's Python blocks build on each other, and on what its commands made.
    (tmp_path / "page.py").write_text("\n".join(code for kind, code in blocks if kind == "python"))
    run(sys.executable, "page.py")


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
    listed = re.findall(r"^\| `(\w+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(dsbuild.__all__)
    assert all(hasattr(dsbuild, name) for name in listed)
    seen_by_type_checkers = re.findall(r"    from .* as (\w+)", Path(dsbuild.__file__).read_text())
    assert sorted(seen_by_type_checkers) == sorted(listed)
