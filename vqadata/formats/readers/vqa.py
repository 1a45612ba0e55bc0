"""VQA v1, VQA v2 and VQA-CP: question, annotation and complementary-pair files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from vqadata.core.indexing import make_index_mask
from vqadata.core.schema import normalise_split_name
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, get_first_record, infer_split_from_name
from vqadata.formats.casting import cast_to_string, encode_categoricals, unnest_answers
from vqadata.formats.column_aliases import has_column, match_headers
from vqadata.formats.complete import validate_unique_ids
from vqadata.formats.parsers.json_tables import concat_frames, read_json_table
from vqadata.formats.readers.vqa_variants import create_variant_readers, identify_variant
from vqadata.sources.files import SourceFile
from vqadata.text.question_types import match_vqa_question_types

_ID_COLUMNS = {"question_id", "image_id"}
_QUESTION_FIELDS = _ID_COLUMNS | {"question", "multiple_choices", "coco_split", "rephrasing_of"}
_ANSWER_FIELDS = ("answer", "answers", "multiple_choice_answer")
_LABEL_FIELD = re.compile(r"(?i)(?<!tr)ans|label|choice|option|(?<![a-z])gt|target|gold|truth|reference|^a$")
_COLLECTIONS = {"mscoco": "coco", "abstract_v002": "abstract_scenes"}


@dataclass
class _ParsedFile:
    source: SourceFile
    rows: pl.DataFrame
    header: dict[str, Any]
    annotations: list[pl.DataFrame] = field(default_factory=list)

    @property
    def split(self) -> str | None:
        """The split in the header or file name. VQA-CP has no header; `coco_split` is only the image's."""
        if match := re.fullmatch(r"vqacp_v\d_(\w+)_(?:questions|annotations)\.json", self.source.path.name):
            return normalise_split_name(match[1])
        return infer_split_from_name(str(self.header.get("data_subtype", ""))) or infer_split_from_name(
            self.source
        )


def _has_questions(file: SourceFile) -> bool:
    fields = get_first_record(file, "questions").keys()
    if isinstance(file.json_preview, dict) and file.json_preview.keys() >= {"data_subtype", "questions"}:
        return not fields & {"answer", "answers"}
    return fields >= _ID_COLUMNS | {"question"} and not any(map(_is_table_field, fields - _QUESTION_FIELDS))


def _has_annotation_fields(file: SourceFile) -> bool:
    fields = get_first_record(file, "annotations").keys()
    return "question_id" in fields and not fields.isdisjoint(("answers", "multiple_choice_answer"))


def _has_annotations(file: SourceFile) -> bool:
    return _has_annotation_fields(file) and not has_column(get_first_record(file, "annotations"), "question")


def _has_pairs(file: SourceFile) -> bool:
    first = file.json_preview[0] if isinstance(file.json_preview, list) and file.json_preview else None
    return (
        isinstance(first, list)
        and len(first) == 2
        and all(isinstance(question_id, int | str) for question_id in first)
    )


def _is_table_field(name: str) -> bool:
    """Return whether field `name` suggests answers, a split or images, which the table reader handles."""
    is_known_alias = any(has_column([name], column) for column in ("answers", "split"))
    return is_known_alias or bool(
        re.search(r"(?i)ans|label|choice|option|gt|target|gold|truth|^a$|image|img", name)
    )


def _has_question_fields(file: SourceFile) -> bool:
    return get_first_record(file, "questions").keys() >= _ID_COLUMNS | {"question"}


def _has_unlabelled_questions(file: SourceFile) -> bool:
    return _has_question_fields(file) and get_first_record(file, "questions").keys().isdisjoint(
        _ANSWER_FIELDS
    )


def reassign_vqa_files(files_by_format: dict[str, list[SourceFile]]) -> None:
    """Move the VQA files that extra fields make look like generic tables from `table` to `vqa`.

    A question file has no labels of its own, and has VQA's layout or comes with annotations that need it.
    An annotation file labels a question of such a file.
    """
    tables, vqa_files = files_by_format.get("table", []), files_by_format.get("vqa", [])
    unlabelled = list(filter(_has_unlabelled_questions, [*vqa_files, *tables]))
    annotations = [
        file
        for file in filter(_has_annotation_fields, tables)
        if any(_is_annotation_of(file, questions) for questions in unlabelled)
    ]
    annotation_count = len(annotations) + sum(map(_has_annotations, vqa_files))
    lacks_questions = annotation_count > sum(map(_has_questions, vqa_files))
    for file in [*annotations, *filter(_has_unlabelled_questions, tables)]:
        fields = get_first_record(file, "questions").keys()
        has_vqa_layout = isinstance(file.json_preview, dict) or "coco_split" in fields
        may_have_labels = any(_LABEL_FIELD.search(name) for name in fields - _QUESTION_FIELDS)
        if file in annotations or lacks_questions or (has_vqa_layout and not may_have_labels):
            tables.remove(file)
            files_by_format.setdefault("vqa", []).append(file)


def _is_annotation_of(file: SourceFile, questions: SourceFile) -> bool:
    """Return whether the first record of `file` has the ids of a row of `questions`, in the same split."""
    record = get_first_record(file, "annotations")
    is_table = isinstance(file.json_preview, list) and "question" in record and "coco_split" not in record
    splits = {infer_split_from_name(each) for each in (file, questions)} - {None}
    if is_table or len(splits) > 1 or not record.keys() >= _ID_COLUMNS:
        return False
    rows = _parse_file(questions, "questions").rows
    return not rows.filter(pl.col(name) == str(record[name]) for name in _ID_COLUMNS).is_empty()


def _rename_aliases(rows: pl.DataFrame, source_name: str) -> pl.DataFrame:
    """Give extra fields such as `image_path` and `set` their canonical names."""
    headers = match_headers(rows.columns, {}, source_name)
    return rows.rename({headers[name]: name for name in ("file_name", "split") if name in headers})


def _read_vqa(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    sources = [file for file in files if _has_questions(file) or _has_question_fields(file)]
    if any(map(_has_unlabelled_questions, sources)):  # VQA-CP's annotations may repeat the question
        sources = [file for file in sources if not get_first_record(file).keys() >= {"coco_split", "answers"}]
    question_files = _merge_multiple_choice_files([_parse_file(file, "questions") for file in sources])
    combined_files = [
        question_file.source for question_file in question_files if question_file.header.get("annotations")
    ]
    for file in files:
        if (
            file in combined_files
            or _has_annotations(file)
            or (_has_annotation_fields(file) and file not in sources)
        ):
            _assign_annotations(_parse_file(file, "annotations"), question_files)
        elif _has_pairs(file):
            yield ReaderOutput(file, attached=_read_pairs(file))
        elif file not in sources:
            file.read_json()  # raises a more specific error if the JSON is invalid
            raise InputError(f"{file.name} contains no VQA questions, annotations or pairs.")
    for question_file in question_files:
        if options.version > 1:
            question_file.rows = _rename_aliases(question_file.rows, question_file.source.name)
        yield _convert_questions(question_file)


def _parse_file(file: SourceFile, key: str) -> _ParsedFile:
    def transform_batch(rows: pl.DataFrame) -> pl.DataFrame:
        if "answer" not in rows.columns:
            rows = rows.rename({"multiple_choice_answer": "answer"}, strict=False)
        return encode_categoricals(unnest_answers(rows))

    rows, header = read_json_table(file, key, transform_batch)
    if not len(rows):
        return _ParsedFile(
            file, pl.DataFrame(schema=dict.fromkeys([*_ID_COLUMNS, "question"], pl.String)), header
        )
    for name in ("question_id", "question") if key == "questions" else ("question_id",):
        if name not in rows.columns or rows[name].has_nulls():
            record_index = rows[name].is_null().arg_true()[0] if name in rows.columns else 0
            raise InputError(
                f"{file.name}, record {record_index + 1:,}, has no {name}. Add it or remove the record."
            )
    rows = rows.with_columns(cast_to_string(rows[name]) for name in _ID_COLUMNS & set(rows.columns))
    return _ParsedFile(file, rows, header)


def _merge_multiple_choice_files(files: list[_ParsedFile]) -> list[_ParsedFile]:
    """Join each VQA v1 multiple-choice file's choices to the open-ended file with the same questions."""
    for choice_file in [file for file in files if "multiple_choices" in file.rows.columns]:
        keys = ["question_id", "image_id", "question"]
        for open_file in (file for file in files if "multiple_choices" not in file.rows.columns):
            if open_file.rows.select(keys).sort(keys).equals(choice_file.rows.select(keys).sort(keys)):
                choices = choice_file.rows.select("question_id", "multiple_choices").unique("question_id")
                open_file.rows = open_file.rows.join(
                    choices, on="question_id", how="left", maintain_order="left"
                )
                files = [file for file in files if file is not choice_file]
                break
        else:
            choice_file.rows = choice_file.rows.rename({"multiple_choices": "choices"})
    return files


def _assign_annotations(annotations: _ParsedFile, question_files: list[_ParsedFile]) -> None:
    """Append each annotation to the file that has its question, trying files by descending `score_match`."""

    def score_match(file: _ParsedFile) -> tuple[bool, ...]:
        is_same_directory = file.source.path.parent == annotations.source.path.parent
        is_same_size = len(file.rows) == len(annotations.rows)
        return file.split == annotations.split, not file.annotations, is_same_size, is_same_directory

    unassigned, name = annotations.rows, annotations.source.name
    keys = [key for key in ("question_id", "image_id") if key in unassigned.columns]
    for file in sorted(question_files, key=score_match, reverse=True):
        join_keys = [key for key in keys if key in file.rows.columns]
        if all(unassigned[key].equals(file.rows[key]) for key in join_keys):
            validate_unique_ids(unassigned["question_id"], f"{file.source.name} and {name}")
            file.annotations.append(unassigned)
            return
    validate_unique_ids(unassigned["question_id"], name)
    for file in sorted(question_files, key=score_match, reverse=True):
        join_keys = [key for key in keys if key in file.rows.columns]
        matches = (
            unassigned.select(join_keys)
            .with_row_index()
            .join(file.rows.select(join_keys), on=join_keys, how="semi", nulls_equal=True)
        )
        is_matched = make_index_mask(matches["index"], len(unassigned))
        if is_matched.any():
            file.annotations.append(unassigned if is_matched.all() else unassigned.filter(is_matched))
            unassigned = unassigned.filter(~is_matched)
    if len(unassigned):
        ids = unassigned["question_id"]
        if any(file.rows["question_id"].is_in(ids.implode()).any() for file in question_files):
            raise InputError(
                "No question has the same question_id and image_id as "
                f"{format_count(len(ids), 'annotation')} in {name}, such as {format_examples(ids, 3)}. "
                "Pass the question file of the same release."
            )
        raise InputError(
            f"Found no question for {format_count(len(ids), 'annotation')} in {name}: "
            f"question_id {format_examples(ids)}. Pass the matching question file."
        )


def _convert_questions(file: _ParsedFile) -> ReaderOutput:
    rows = file.rows
    if file.annotations:
        answers = concat_frames(file.annotations, file.source.name)
        answers = answers.drop(set(rows.columns) & set(answers.columns) - {"question_id"})
        if not answers["question_id"].equals(rows["question_id"]):
            validate_unique_ids(answers["question_id"], f"the annotations of {file.source.name}")
            indexed = answers.select("question_id").with_row_index()
            order = rows.select("question_id").join(
                indexed, on="question_id", how="left", maintain_order="left"
            )
            answers = answers.select(pl.all().gather(order["index"]))
        rows = rows.hstack(answers.drop("question_id"))
    has_types = "question_type" in rows.columns
    if not has_types or rows["question_type"].has_nulls():
        derived = match_vqa_question_types(rows["question"].cast(pl.String))
        existing = rows["question_type"].cast(pl.String) if has_types else derived
        rows = rows.with_columns(question_type=existing.fill_null(derived))
    header_type = str(file.header.get("data_type") or "").strip().lower()
    collection = _COLLECTIONS.get(header_type, header_type) or None
    if collection is None and ("coco_split" in rows.columns or _has_vqa_ids(rows)):
        collection = "coco"
    return identify_variant(
        ReaderOutput(file.source, rows, split=file.split, collection=collection), file.header
    )


def _has_vqa_ids(rows: pl.DataFrame) -> bool:
    """Return whether each `question_id` is its `image_id` plus three digits, as in VQA v2."""
    ids = rows.head(1000)
    return "image_id" in ids.columns and ids["question_id"].str.head(-3).equals(ids["image_id"])


def _read_pairs(file: SourceFile) -> pl.DataFrame:
    """Return `pair_id, question_id` for both questions of each complementary pair."""
    pairs = file.read_json()
    for number, pair in enumerate(pairs, 1):
        if not isinstance(pair, list) or len(pair) != 2:
            raise InputError(
                f"{file.name}, record {number:,}, is {format_examples([pair])}, not two question ids."
            )
    pair_frame = pl.DataFrame({side: [str(pair[index]) for pair in pairs] for index, side in enumerate("ab")})
    pair_frame = pair_frame.select(a=pl.min_horizontal("a", "b"), b=pl.max_horizontal("a", "b")).unique()
    ids = pair_frame.with_columns(pair_id=pl.col("a") + "+" + pl.col("b")).unpivot(
        index="pair_id", value_name="question_id"
    )
    ids = ids.drop("variable")
    if not ids["question_id"].is_duplicated().any():
        return ids
    # A question can be in several pairs. `pair_id` is the smallest, and `pair_ids` lists them all.
    return ids.group_by("question_id").agg(pl.col("pair_id").min(), pair_ids=pl.col("pair_id").sort())


READERS = create_variant_readers(
    Reader(
        "vqa",
        "VQA v1 and v2 questions, annotations and complementary pairs",
        lambda file: _has_questions(file) or _has_annotations(file) or _has_pairs(file),
        _read_vqa,
        order=70,
    )
)
