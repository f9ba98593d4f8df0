"""`dsbuild score`."""

import json
from typing import Any

import click

from dsbuild.cli import completion
from dsbuild.cli.flags import json_option
from dsbuild.measuring.scoring.scorer import score_files
from dsbuild.measuring.scoring.scores import Scores
from dsbuild.outputs.report.page import page_file
from dsbuild.system.errors import printable
from dsbuild.system.files import local_path


@click.command("score")
@click.argument("cases", shell_complete=completion.folders)
@click.argument("predictions", nargs=-1, required=True, shell_complete=completion.folders)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    shell_complete=completion.files,
    help="Also write a report to this .html file.",
)
@json_option
def command(cases: str, predictions: tuple[str, ...], output: str | None, as_json: bool) -> None:
    """Score a world model's predictions for exported cases. Several folders are compared.

    \b
    dsbuild score cases predictions -o score.html
    dsbuild score cases small large -o both.html

    CASES comes from `dsbuild export DIR --format cases`. For each file in CASES/inputs, PREDICTIONS
    has an .npz file of the same name with `frames`: a future for each row of the input's `actions`.
    """
    target = None if output is None else page_file(output)
    models = {name: score_files(local_path(cases), local_path(name)) for name in predictions}
    if as_json:
        described = [{"predictions": name, **_described(own)} for name, own in models.items()]
        click.echo(json.dumps(described if len(predictions) > 1 else described[0], indent=2))
    else:
        texts = (f"{printable(name)}: {scores}" for name, scores in models.items())
        click.echo("\n\n".join(texts))
    if target:
        (name, scores), *others = models.items()
        scores.report(target, name=name, others=dict(others))


def _described(scores: Scores) -> dict[str, Any]:
    facts = ("cases_sha256", "count", "drawing", "warnings", "absent")
    return {key: getattr(scores, key) for key in facts} | {"figures": scores.as_dict()}
