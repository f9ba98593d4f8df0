"""`merge`, for our workers' files or another tool's."""

from dsbuild.checks.crew import Crew
from dsbuild.checks.foreign import adopt, is_foreign
from dsbuild.manifest.folder import Folder
from dsbuild.manifest.manifest import AdoptedManifest, Manifest
from dsbuild.manifest.merge import merge_workers


def merge_folder(folder: Folder, crew: Crew) -> Manifest | AdoptedManifest:
    return adopt(folder, crew) if is_foreign(folder) else merge_workers(folder)
