"""The cases of `dsbuild.score`, as files."""

from dsbuild.exporting.interface import Conversion, Format, Request
from dsbuild.measuring.cases.choosing import NUMBERS, Chooser, Settings
from dsbuild.measuring.cases.files import write_cases
from dsbuild.measuring.cases.truth import ChosenCases
from dsbuild.system.errors import UsageError


def _plan(request: Request) -> Conversion:
    if len(request.sources) > 1:
        raise UsageError("cases come from one split, so give --split once")
    [(split, indices)] = request.indices.items()
    cases = ChosenCases(Chooser(request.sources[split], indices, Settings(**request.options)))
    return Conversion({split: len(cases)}, lambda to: write_cases(cases, to.folder, to.advance))


FORMAT = Format(
    description="a model's inputs, for `dsbuild score`",
    plan=_plan,
    numbers=NUMBERS,
    shared_options=["allow_import"],
    unit="cases",
    default_splits=["test"],
    needs_whole_episodes=False,
    only_frames=True,
)
