"""Makes `dsbuild/coinrun-v0` and the other games known to Gymnasium, without importing it.

Gymnasium brings NumPy with it, which `import dsbuild` should not pay for. So unless it is loaded
already, registration waits until somebody imports it.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def register_with_gymnasium() -> None:
    if gymnasium := sys.modules.get("gymnasium"):
        _register(gymnasium)
    else:
        sys.meta_path.insert(0, _Watcher())


def _register(gymnasium: ModuleType) -> None:
    from dsbuild.games import MODES

    for game in MODES:
        if (name := f"dsbuild/{game}-v0") not in gymnasium.registry:
            gymnasium.register(
                name, "dsbuild.engines.procgen_env:ProcgenEnv", kwargs={"game": game}
            )


class _Watcher:
    """An import finder that lets the others find Gymnasium, and acts once it has loaded."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "gymnasium":
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # An archive has one loader for all of its modules.
                    _register(module)

            spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec
