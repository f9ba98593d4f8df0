"""The cases of `dsbuild.score`, as files."""

from dataclasses import replace

import numpy as np

from dsbuild.exporting import branches
from dsbuild.exporting.interface import Conversion, Request
from dsbuild.measuring.cases.choosing import DEFAULT_COUNT, ChosenCases
from dsbuild.measuring.cases.files import write_cases
from dsbuild.measuring.cases.sampling import Settings
from dsbuild.system.errors import UsageError


def _plan(request: Request) -> Conversion:
    if len(request.sources) > 1:
        raise UsageError("cases come from one split, so give --split once")
    [(split, indices)] = request.indices.items()
    settings = replace(Settings(DEFAULT_COUNT), **request.options)
    cases = ChosenCases(request.sources[split], np.sort(indices), settings)
    return Conversion({split: len(cases)}, lambda to: write_cases(cases, to.folder, to.advance))


FORMAT = replace(
    branches.FORMAT,
    description="a model's inputs, for `dsbuild score`",
    plan=_plan,
    needs_whole_episodes=False,
    only_frames=True,
)
