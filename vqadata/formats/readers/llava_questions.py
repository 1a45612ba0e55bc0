"""LLaVA's evaluation questions."""

from vqadata.formats.image_names import resolve_image_collections
from vqadata.formats.question_ids import keep_id_if_unique
from vqadata.formats.table.choices import extract_inline_choices
from vqadata.formats.table.table_format import TableFormat

_QUESTIONS = TableFormat(
    "question_id image text -question",
    column_mapping={"text": "question"},
    preprocess=lambda rows: extract_inline_choices(keep_id_if_unique(rows, "question_id")),
    postprocess=resolve_image_collections,
    has_common_fields=True,
)

READERS = [
    _QUESTIONS.create_reader(
        "llava-questions", "LLaVA's evaluation files of question_id, image and text", order=55
    )
]
