"""`dsbuild score`."""

import json
from pathlib import Path
from typing import Any

import click

from dsbuild.cli import completion
from dsbuild.cli.flags import json_option
from dsbuild.measuring.cases.case import stored_cases
from dsbuild.measuring.scoring.scorer import score_files
from dsbuild.measuring.scoring.scores import Scores, scores_file
from dsbuild.outputs.report.page import page_file
from dsbuild.system.errors import UsageError, printable
from dsbuild.system.files import local_path


@click.command("score")
@click.argument("cases", shell_complete=completion.files)
@click.argument("predictions", nargs=-1, shell_complete=completion.files)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    shell_complete=completion.files,
    help="Also write a report to this .html file.",
)
@click.option(
    "--save",
    metavar="FILE",
    shell_complete=completion.files,
    help="Also save the first model's scores to this .json file.",
)
@json_option
def command(
    cases: str, predictions: tuple[str, ...], output: str | None, save: str | None, as_json: bool
) -> None:
    """Score a world model's predictions for exported cases. The first is compared with the others.

    \b
    dsbuild score cases predictions -o score.html
    dsbuild score cases large small -o both.html
    dsbuild score new.json old.json -o both.html

    CASES comes from `dsbuild export DIR --format cases`. For each file in CASES/inputs, PREDICTIONS
    has an .npz file of the same name with `frames`: a future for each row of the input's `actions`.
    A file of saved scores can stand in for a folder of predictions, and needs no CASES.
    """
    page = None if output is None else page_file(output)
    saved = None if save is None else scores_file(save)
    folder = local_path(cases)
    names = (cases, *predictions) if folder.is_file() else predictions
    if not names:
        raise UsageError(f"{cases} is no file of saved scores, so give PREDICTIONS after it")
    if not folder.is_file():
        stored_cases(folder)  # A mistyped name must not go unnoticed before saved scores.
    models = {name: _scores_of(folder, local_path(name)) for name in names}
    (name, first), *others = models.items()
    if saved:
        first.save(saved)
    differences = {other: first.compare(scores) for other, scores in others}
    if as_json:
        described = [{"predictions": name, **_described(own)} for name, own in models.items()]
        if differences:
            described[0]["differences"] = {key: one.as_dict() for key, one in differences.items()}
        click.echo(json.dumps(described if len(names) > 1 else described[0], indent=2))
    else:
        shown = [*models.items(), *((f"{name} less {k}", one) for k, one in differences.items())]
        click.echo("\n\n".join(f"{printable(title)}: {figures}" for title, figures in shown))
    if page:
        first.report(page, name=name, others=dict(others))


def _scores_of(cases: Path, model: Path) -> Scores:
    return Scores.load(model) if model.is_file() or cases.is_file() else score_files(cases, model)


def _described(scores: Scores) -> dict[str, Any]:
    facts = ("cases_sha256", "count", "drawing", "warnings", "absent")
    return {key: getattr(scores, key) for key in facts} | {"figures": scores.as_dict()}
