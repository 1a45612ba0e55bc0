from pathlib import Path

import click

from vqadata.cli.options import SourceLoader, print_lines, with_sources
from vqadata.cli.reports import validate_output_is_not_input
from vqadata.errors import format_count


@click.command("baseline")
@click.argument("name")
@with_sources
@click.option(
    "-o", "--output", required=True, metavar="FILE", type=click.Path(path_type=Path),
    help="The predictions file: JSON, or JSON Lines or CSV according to its extension.",
)  # fmt: skip
@click.option("--split", metavar="NAME", help="Predict this split only. It may be unlabelled.")
@click.option("--cross-validate", is_flag=True, help="Fit within each predicted split, not on train.")
@click.option("--seed", default=0, metavar="N", help="The same seed gives the same result.")
def command(
    load: SourceLoader, name: str, output: Path, split: str | None, cross_validate: bool, seed: int
) -> None:
    """Write the predictions of a blind baseline, which does not use the image.

    NAME is majority, prior, inverted-prior or question-only; for multiple choice, choices-only,
    gold-position, longest-option or random-option; with OCR tokens, random-ocr or commonest-ocr; for
    counting, guess-1 or guess-2.

    The baseline is fitted on train and predicts every other labelled split. With one labelled split, it
    predicts each row by five-fold cross-validation, with folds grouped by image.
    """
    from vqadata.baselines.registry import baseline
    from vqadata.formats.predictions import write_predictions

    validate_output_is_not_input(output)
    predictions = baseline(load(), name, split=split, cross_validate=cross_validate, seed=seed)
    write_predictions(predictions, output)
    print_lines([f"Wrote {format_count(len(predictions), 'prediction')} to {output}."])
