from pathlib import Path

import click

from vqadata.cli.options import SourceLoader, parse_key_values, with_sources
from vqadata.cli.reports import emit_report, report_options, validate_report_paths
from vqadata.cli.scoring import ignore_prompts_option, prediction_column_option
from vqadata.cli.variadic import VariadicCommand
from vqadata.errors import CheckError


@click.command("audit", cls=VariadicCommand)
@with_sources
@report_options
@click.option("--split", metavar="NAME", help="Audit this split only.")
@click.option("--metric", metavar="NAME", help="The baselines' metric. By default, the dataset's.")
@click.option(
    "--fail-over", "limits", multiple=True, metavar="MEASURE=LIMIT", callback=parse_key_values,
    help="Exit 1 if MEASURE exceeds LIMIT, as in question-only=40 or shared-pictures=0. Repeatable.",
)  # fmt: skip
@click.option(
    "--against", multiple=True, metavar="SOURCE",
    help="Another dataset to check for overlapping images and questions. Repeatable.",
)  # fmt: skip
@click.option("--against-images", multiple=True, metavar="PATH", help="The images of --against. Repeatable.")
@click.option(
    "--debias", multiple=True, type=click.Choice(["rubi", "lmh"]),
    help="Also train the multimodal probe against the question-only model. Needs embeddings. Repeatable.",
)  # fmt: skip
@click.option(
    "--blind-predictions", multiple=True, metavar="FILE_OR_DIR...",
    help="Predictions of models that ran without the images, to score as blind baselines. Repeatable.",
)  # fmt: skip
@click.option(
    "--predictions", multiple=True, metavar="FILE_OR_DIR...",
    help="Predictions of models that saw the images, to report their gain from vision. Repeatable.",
)  # fmt: skip
@click.option("--subset", is_flag=True, help="Score the models on the questions that they all predict.")
@prediction_column_option
@ignore_prompts_option
@click.option("--no-thumbnails", is_flag=True, help="Omit images from the HTML report.")
def command(
    load: SourceLoader,
    html: Path | None,
    json: Path | None,
    only: tuple[str, ...],
    seed: int,
    split: str | None,
    metric: str | None,
    limits: dict[str, str],
    against: tuple[str, ...],
    against_images: tuple[str, ...],
    debias: tuple[str, ...],
    blind_predictions: tuple[str, ...],
    predictions: tuple[str, ...],
    subset: bool,
    columns: dict[str, str],
    ignore_prompts: bool,
    no_thumbnails: bool,
) -> None:
    """Measure language bias, shortcuts and leakage.

    Measures the answer priors and their shift between splits, scores blind baselines, mines shortcuts
    from words and objects to answers, and detects shared images, duplicates and other defects.
    """
    import vqadata as vd
    from vqadata.report.limits import parse_limits
    from vqadata.report.source_name import get_source_name

    if against_images and not against:
        raise click.UsageError("--against-images needs --against.")
    validate_report_paths(html, json)
    parsed_limits = parse_limits(limits)
    result = vd.audit(
        load(),
        only=only,
        split=split,
        metric=metric,
        against=vd.load(*against, images=against_images, default_split="train")
        if against_images
        else against or None,
        debias=debias,
        blind_predictions=blind_predictions,
        predictions=predictions,
        subset=subset,
        columns=columns,
        ignore_prompts=ignore_prompts,
        thumbnails=html is not None and not no_thumbnails,
        name=get_source_name(click.get_current_context().params["sources"]),
        seed=seed,
    )
    emit_report(result, html, json)
    if violations := result.over(parsed_limits):
        raise CheckError(" ".join(violations))
