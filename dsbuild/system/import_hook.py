"""Doing something once a library has been imported, without importing it ourselves."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType


def when_imported(library: str, *, then_import: str) -> None:
    """Import the module `then_import` as soon as `library` is loaded, which may be now."""
    if sys.modules.get(library):
        importlib.import_module(then_import)
    else:
        sys.meta_path.insert(0, _ImportHook(library, then_import))


@dataclass(eq=False)
class _ImportHook:
    """An import finder that lets the others find the library, and acts once it has loaded."""

    library: str
    then_import: str

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.library:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_both(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # An archive has one loader for all of its modules.
                    importlib.import_module(self.then_import)

            spec.loader.exec_module = load_both  # type: ignore[method-assign]
        return spec
