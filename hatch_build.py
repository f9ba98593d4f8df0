"""Build hook that puts OpenAI's Procgen engine into the wheel.

The official wheel installs only on Python 3.10 and older, but the engine inside it is a plain
C library. We take that library and its assets, and leave the Python package behind.
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

REQUIREMENT = "procgen==0.10.7"
PLATFORM = "manylinux2014_x86_64"
SHA256 = "4b594d14e42f0f2166e59a9e294477b906eb99c90c3343b570b7124cbc865f53"
LOCAL_COPY = "DSBUILD_PROCGEN_WHEEL"
BUNDLE = "dsbuild/engines/procgen_bundle"
MEMBERS = {
    "procgen/data/prebuilt/libenv.so": "libenv.so",
    "procgen/data/assets/": "assets/",
    "procgen-0.10.7.dist-info/LICENSE": "LICENSE",
}


class ProcgenHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            return  # EnvPool is the Procgen of other platforms.
        scratch = Path(self._scratch.name)
        wheel = official_wheel(scratch)
        if version == "editable":
            unpack(wheel, Path(self.root, BUNDLE))
        else:
            unpack(wheel, scratch / "bundle")
            build_data["force_include"][str(scratch / "bundle")] = BUNDLE
            build_data.update(pure_python=False, tag=f"py3-none-{PLATFORM}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def official_wheel(scratch: Path) -> Path:
    """The user's local copy, or else a download from the user's package index; checked."""
    if local := os.environ.get(LOCAL_COPY):
        wheel = Path(local)
        if not wheel.is_file():
            raise SystemExit(f"{LOCAL_COPY} names {wheel}, which is not a file")
    else:
        wheel = download(scratch)
    found = hashlib.sha256(wheel.read_bytes()).hexdigest()
    if found != SHA256:
        raise SystemExit(
            f"{wheel} is not OpenAI's {REQUIREMENT} wheel for Python 3.10 and {PLATFORM}:\n"
            f"  its SHA-256 is {found}, not {SHA256}"
        )
    return wheel


def download(folder: Path) -> Path:
    command = ["pip", "download", "--no-deps", "--only-binary=:all:", "--python-version=3.10"]
    command += [f"--platform={PLATFORM}", REQUIREMENT]
    if subprocess.run([sys.executable, "-m", *command, "--quiet", "--dest", folder]).returncode:
        raise SystemExit(
            f"could not download the Procgen engine. To build offline, run\n  {' '.join(command)}\n"
            f"on another machine, and set {LOCAL_COPY} to the path of that file."
        )
    return next(folder.glob("procgen-*.whl"))


def unpack(wheel: Path, bundle: Path) -> None:
    shutil.rmtree(bundle, ignore_errors=True)
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            for prefix, replacement in MEMBERS.items():
                if name.startswith(prefix) and not name.endswith("/"):
                    target = bundle / (replacement + name.removeprefix(prefix))
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(archive.read(name))
