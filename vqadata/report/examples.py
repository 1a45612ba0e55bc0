"""The example rows that a report's sections refer to, and thumbnails of their images."""

import base64
import io
from collections import Counter
from collections.abc import Iterator

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import ImageFile
from vqadata.errors import InputError
from vqadata.report.findings import ExampleRow, Findings
from vqadata.report.formatting import truncate_text
from vqadata.threads import map_in_threads

#: The number of shortcuts, and of overlaps, that are shown with example rows.
MAX_SHORTCUT_EXAMPLES = 6
MAX_OVERLAP_EXAMPLES = 6

_THUMBNAIL_SIDE = 176
_MAX_THUMBNAILS = 144
_MAX_REFERENCES = 5


def collect_examples(data: Dataset, findings: Findings) -> dict[str, ExampleRow]:
    ids = list(dict.fromkeys(_iter_example_ids(findings)))
    if not ids:
        return {}
    columns = ("question_id", "split", "image_id", "question", "answer", "answers")
    rows = data.questions.filter(pl.col("question_id").is_in(ids))
    examples = {
        row["question_id"]: ExampleRow(
            split=row["split"],
            image_id=row["image_id"],
            question=row["question"] and truncate_text(row["question"], 400),
            answer=row.get("answer") and truncate_text(row["answer"], 200),
            references=dict(
                Counter(truncate_text(text, 60) for text in row.get("answers") or ()).most_common(
                    _MAX_REFERENCES
                )
            ),
        )
        for row in rows.select(name for name in columns if name in data.columns).collect().to_dicts()
    }
    return {question_id: examples[question_id] for question_id in ids}


def make_thumbnails(data: Dataset, findings: Findings, other: Dataset | None = None) -> dict[str, str]:
    """Return a data URL for each example image that is available and decodable.

    The matching images of `other`, the `--against` dataset, have the prefix `against:`.
    """
    pairs = findings.leakage.matched_pairs if findings.leakage else []
    ids = [image_id for pair in pairs for image_id in pair.image_ids]
    ids += [example.image_id for example in findings.examples.values() if example.image_id]
    other_ids = []
    for overlap in findings.against.overlaps[:MAX_OVERLAP_EXAMPLES] if findings.against else ():
        ids += [image_id for image_id, _ in overlap.examples]
        other_ids += [image_id for _, image_id in overlap.examples]
    thumbnails = map_in_threads(_make_thumbnail, data.pictures(list(dict.fromkeys(ids))[:_MAX_THUMBNAILS]))
    urls = {image_id: url for image_id, url in thumbnails if url}
    other_thumbnails = map(_make_thumbnail, () if other is None else other.pictures(other_ids))
    return urls | {f"against:{image_id}": url for image_id, url in other_thumbnails if url}


def _iter_example_ids(findings: Findings) -> Iterator[str]:
    if findings.baselines:
        yield from findings.baselines.solved_blind.get(findings.main_split, ())
    for shortcut in findings.shortcuts.strongest[:MAX_SHORTCUT_EXAMPLES] if findings.shortcuts else ():
        yield from filter(None, (shortcut.example, shortcut.counterexample))
    for overlap in findings.leakage.overlaps[:MAX_OVERLAP_EXAMPLES] if findings.leakage else ():
        yield from (question_id for pair in overlap.examples for question_id in pair)
    if defects := findings.defects:
        coverage = defects.coverage.get(findings.main_split)
        for rows in (
            defects.contradicting,
            defects.repeated,
            defects.low_agreement,
            defects.duplicate_options,
        ):
            yield from rows.examples if rows else ()
        yield from coverage.unseen_answers.examples if coverage else ()


def _make_thumbnail(file: ImageFile) -> tuple[str, str | None]:
    from vqadata.images.decode import InvalidImageError, decoded

    try:
        image = decoded(file.read(), _THUMBNAIL_SIDE)
    except InvalidImageError, InputError:  # `enrich images` reports these
        return file.image_id, None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.info.clear()  # a JPEG's comment would be copied
    image.save(content := io.BytesIO(), "JPEG", quality=72)
    return file.image_id, "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
