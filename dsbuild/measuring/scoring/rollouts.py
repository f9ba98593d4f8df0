"""The stages that a case goes through: inferring its actions, reconstructing it, and predicting.

Each takes cases with a model's outputs so far, and adds to those. Batches run across cases, so all
but the last are full.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dsbuild.format.columns import Arrays
from dsbuild.measuring.cases.case import Case, Description, StoredCases, action_rows, read_arrays
from dsbuild.measuring.cases.truth import ChosenCases
from dsbuild.measuring.scoring.model import Model
from dsbuild.spec.environment import Frames
from dsbuild.system.errors import MissingFileError, UsageError

Stream: TypeAlias = Iterable[tuple[Case, Arrays]]

_CLIPS_FOR_RANDOM_ACTIONS = 256


def outputs_of(model: Model, cases: ChosenCases | StoredCases, files: Path | None) -> Stream:
    """Each recorded case, with the outputs of all the functions that the model has."""
    stream: Stream = ((case, {}) for case in cases.recorded())
    if model.has("infer_actions"):
        stream = _inferred(model, stream, cases.description, cases.clips())
    if model.has("reconstruct"):
        stream = _reconstructed(model, stream, cases.description.horizon)
    if model.has("predict") or files:
        stream = predicted(model, stream, cases.description.horizon, files)
    return stream


def _inferred(model: Model, stream: Stream, about: Description, clips: Iterable[Frames]) -> Stream:
    """Adds `actions`, with the rows of a case's own, but inferred from each true future.

    Random ones are drawn evenly from the distinct codes or vectors that some `clips` give.
    """
    if wants_others := about.futures and model.has("predict"):
        seen = model.infer_from(itertools.islice(clips, _CLIPS_FOR_RANDOM_ACTIONS))
        in_use, rng = np.unique(seen, axis=0), np.random.default_rng(about.seed)

    def infer(batch: Frames) -> Arrays:
        return {"actions": model.infer_actions(batch)}

    def futures(case: Case, _: Arrays) -> list[tuple[Frames]]:
        return [(case.clip,), *((np.concatenate([case.context, each]),) for each in case.branches)]

    stream = (
        (replace(case, branches=list(case.branches if wants_others else ())), outputs)
        for case, outputs in stream
    )
    for case, outputs in _through(model, infer, futures, stream):
        if wants_others:
            recorded, *branches = outputs["actions"]
            rows = action_rows(recorded, [rng.choice(in_use, about.horizon)])
            outputs["actions"] = np.stack([*rows, *branches])
        yield case, outputs


def _reconstructed(model: Model, stream: Stream, horizon: int) -> Stream:
    """Adds `reconstruction`: one row, with the future's part of the whole recorded clip."""

    def reconstruct(clips: Frames) -> Arrays:
        return {"reconstruction": model.reconstruct(clips)[:, -horizon:]}

    return _through(model, reconstruct, lambda case, _: [(case.clip,)], stream)


def predicted(model: Model, stream: Stream, horizon: int, files: Path | None = None) -> Stream:
    """Adds `frames`, and maybe `rewards` and `terminated`, with a row for each row of actions."""
    if files:
        return _read_from(files, model, stream, horizon)

    def rollouts(case: Case, outputs: Arrays) -> list[tuple[Any, Any]]:
        actions = outputs.get("actions", case.actions)
        return [(case.context, row) for row in ([None] if actions is None else actions)]

    return _through(model, functools.partial(model.predict, horizon=horizon), rollouts, stream)


def _read_from(folder: Path, model: Model, stream: Stream, horizon: int) -> Stream:
    """Predictions from a file for each case, with the name of the case's inputs."""
    for case, _ in stream:
        path, shape = folder / f"{case.name}.npz", (case.rollouts, horizon, *case.context.shape[1:])
        try:
            arrays = read_arrays(path)
        except MissingFileError as error:
            raise UsageError(
                f"{error}. Each file of inputs needs a prediction with the same name."
            ) from None
        yield case, model.checked_prediction(arrays, shape, f"{path} has")


def _through(
    model: Model,
    function: Callable[..., Arrays],
    rows_of: Callable[[Case, Arrays], Sequence[tuple[Any, ...]]],
    stream: Stream,
) -> Stream:
    """Call the function on each case's rows of arguments, and add its results to the outputs."""
    rows = (
        (item, arguments, number == len(own))
        for item in stream
        for own in [rows_of(*item)]
        for number, arguments in enumerate(own, 1)
    )
    finished: list[Arrays] = []
    for batch in model.batches(rows):
        columns = zip(*(arguments for _, arguments, _ in batch), strict=True)
        results = function(*(None if each[0] is None else np.stack(each) for each in columns))
        for number, ((case, outputs), _, is_last) in enumerate(batch):
            finished.append({key: values[number] for key, values in results.items()})
            if is_last:
                yield case, outputs | {k: np.stack([row[k] for row in finished]) for k in results}
                finished.clear()
