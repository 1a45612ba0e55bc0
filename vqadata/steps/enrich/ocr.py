import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.errors import InputError, format_count, format_examples
from vqadata.images.executor import Executor
from vqadata.images.ocr import MIN_TOKEN_LENGTH, list_images_needing_ocr, run_ocr
from vqadata.steps.step import PositiveInt, step


class OcrResults(Results, frozen=True):
    #: The number of images that the engine read, that already had tokens, and that still have none.
    read: int
    given: int
    without: int
    with_text: int
    tokens: int
    #: The first 20 unreadable images, each with its problem.
    problems: list[str]

    def summary(self) -> list[str]:
        kept = f", and kept the existing tokens of {self.given:,}" if self.given else ""
        lines = [
            f"Ran OCR on {format_count(self.read, 'image')}{kept}. "
            f"Found {format_count(self.tokens, 'token')} in {format_count(self.with_text, 'image')}."
        ]
        if self.without:
            examples = f", such as {format_examples(self.problems, 3)}" if self.problems else ""
            lines.append(f"Skipped {format_count(self.without, 'missing or corrupt image')}{examples}.")
        return lines


@step
def ocr(
    data: Dataset,
    *,
    replace: bool = False,
    min_length: PositiveInt = MIN_TOKEN_LENGTH,
    executor: Executor = "local",
) -> Dataset:
    """Run OCR on each image, and add `ocr_tokens`, `ocr_boxes` and `ocr_confidence` to the image table.

    The engine is RapidOCR, from the extra `ocr`. Results are cached by image content, so an interrupted
    run resumes. Images that already have tokens keep them. To use Rosetta's tokens instead of the
    engine's, pass its files among the sources.

    Args:
        replace: Also run OCR on images that already have tokens.
        min_length: An image whose longest token has fewer characters is treated as having no text.
        executor: Run on local threads, or on a Ray cluster.
    """
    pending_ids = list_images_needing_ocr(data, overwrite=replace)
    data, problems = run_ocr(data, pending_ids, executor, min_length)
    token_counts = data.images.select(pl.col("ocr_tokens").list.len()).collect().to_series()
    if not token_counts.count() or (replace and not len(pending_ids)):
        detail = (
            f"None could be read: {format_examples(problems, 2)}."
            if problems
            else "Pass --images with their directory."
        )
        raise InputError(f"No images are available for OCR. {detail}")
    read_count = len(pending_ids) - len(problems)
    results = OcrResults(
        read=read_count,
        given=token_counts.count() - read_count,
        without=token_counts.null_count(),
        with_text=int((token_counts > 0).sum()),
        tokens=int(token_counts.sum()),
        problems=problems[:20],
    )
    return data.reporting(results)
