"""Caption datasets. Each image becomes one row with a null `question` and its captions as `answers`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.hashing import hash_text
from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import InputError, format_examples
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, get_first_record, read_each
from vqadata.formats.casting import cast_to_string_list, get_image_id_columns
from vqadata.formats.image_names import extract_coco_id, resolve_image_collections
from vqadata.formats.parsers.text_lines import get_first_line, read_lines
from vqadata.formats.parsers.typed_json import JsonRecord, build_frame, decode_json_file
from vqadata.formats.table.table_format import TableFormat, add_image_metadata
from vqadata.sources.files import SourceFile

_ENTITY_PATTERN = r"\[/EN#\d+(?:/\w+)* ([^\]]*)\]"
_TOKEN_LINE_PATTERN = r"^([^\t]+\.jpg)#\d+\t(.*)$"
_URL_LINE_PATTERN = r"^([^\t]+)\t(https?://[^\t]+)$"


def group_captions(output: ReaderOutput) -> ReaderOutput:
    """Merge each image's rows into one. The captions are read from `answers`, or else from `answer`."""
    rows = output.questions
    assert rows is not None
    ids = get_image_id_columns(rows)
    captions = cast_to_string_list(rows["answers" if "answers" in rows.columns else "answer"])
    rows = rows.drop("question", "answer", strict=False).with_columns(
        image_id=pl.coalesce(ids), answers=captions
    )
    if rows["image_id"].has_nulls():
        raise InputError(
            f"{output.name}, record {rows['image_id'].is_null().arg_true()[0] + 1:,}, has no image."
        )
    keys = [name for name in ("image_id", "file_name", "split") if name in rows.columns]
    if rows.select(keys).is_duplicated().any():
        groups = rows.drop("question_id", strict=False).group_by(keys, maintain_order=True)
        rows = groups.agg(pl.col("answers").explode(), pl.exclude("answers").first())
    references = pl.col("answers").list.drop_nulls().fill_null([])
    rows = rows.with_columns(
        answers=references,
        answer=references.list.sort().list.first(),
        question_type=pl.lit("caption"),
        answer_type=pl.when(references.list.len() > 0).then(pl.lit("other")).otherwise(pl.lit("unknown")),
    )
    if "question_id" not in rows.columns and rows["image_id"].is_unique().all():
        rows = rows.with_columns(question_id="image_id")  # caption result files are keyed by image id
    images = rows.select("image_id", captions="answers")
    output = replace(output, questions=rows, is_supplementary=True, metric="cider")
    return add_image_metadata(output, images) if rows["image_id"].is_unique().all() else output


class _Sentence(JsonRecord):
    raw: str


class _KarpathyImage(JsonRecord):
    filename: str
    split: str
    sentences: list[_Sentence]
    filepath: str = ""


class _KarpathyFile(JsonRecord):
    images: list[_KarpathyImage]


def _read_karpathy(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    for file in files:
        if not _is_karpathy(file):
            yield from _CAPTION_TABLE.read([file], options)
            continue
        records = [
            {
                "file_name": f"{image.filepath}/{image.filename}".lstrip("/"),
                "split": "train" if image.split == "restval" else image.split,  # by convention
                "karpathy_split": image.split,
                "answers": [sentence.raw for sentence in image.sentences],
            }
            for image in decode_json_file(file, _KarpathyFile).images
        ]
        rows = build_frame(
            records, {"file_name": TEXT, "split": TEXT, "karpathy_split": TEXT, "answers": TEXT_LIST}
        )
        if rows.select(pl.col("file_name").str.contains(r"^\d+\.jpg$").all()).item():
            yield replace(_convert_flickr_rows(file, rows), format="flickr30k")
        else:
            yield group_captions(resolve_image_collections(ReaderOutput(file, rows)))


def _is_karpathy(file: SourceFile) -> bool:
    return get_first_record(file, "images").keys() >= {"sentences", "filename"}


def _is_blip_karpathy(file: SourceFile) -> bool:
    record = get_first_record(file)
    coco_id = (
        pl.select(extract_coco_id(pl.lit(str(record.get("image"))))).item() if "caption" in record else None
    )
    if coco_id is None:
        return False
    is_named = "karpathy" in file.path.name.lower()
    return record.keys() <= {"image", "caption", "image_id"} or (is_named and _CAPTION_TABLE.can_read(file))


def _convert_flickr_rows(file: SourceFile, rows: pl.DataFrame) -> ReaderOutput:
    rows = rows.with_columns(image_id=pl.col("file_name").str.strip_suffix(".jpg"))
    return group_captions(ReaderOutput(file, rows, collection="flickr"))


def _is_flickr(file: SourceFile) -> bool:
    return bool(
        re.search(_ENTITY_PATTERN, get_first_line(file))
        or re.match(_TOKEN_LINE_PATTERN, get_first_line(file))
    )


def _read_flickr(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    files_by_directory = defaultdict(list)
    for file in files:
        if re.match(_TOKEN_LINE_PATTERN, get_first_line(file)):
            yield _convert_flickr_rows(file, _parse_lines(file, _TOKEN_LINE_PATTERN, "file_name", "answer"))
        else:
            files_by_directory[file.path.parent].append(file)
    for directory, directory_files in files_by_directory.items():
        records = [
            {
                "file_name": f"{file.path.stem}.jpg",
                "answers": re.sub(_ENTITY_PATTERN, r"\1", file.read_text()).strip().splitlines(),
            }
            for file in directory_files
        ]
        rows = build_frame(records, {"file_name": TEXT, "answers": TEXT_LIST})
        directory_source = replace(
            directory_files[0],
            name=directory_files[0].name.replace(directory_files[0].path.name, "*.txt"),
            path=directory,
        )
        yield _convert_flickr_rows(directory_source if directory.name else directory_files[0], rows)


def _read_conceptual_captions(file: SourceFile) -> ReaderOutput:
    rows = _parse_lines(file, _URL_LINE_PATTERN, "answer", "url")
    # A URL can repeat. Each line stays a separate row, with the same image_id.
    ids = "p" + pl.Series(hash_text(rows["url"])).cast(TEXT)
    rows = rows.with_columns(image_id=ids, question_type=pl.lit("caption"), answer_type=pl.lit("other"))
    images = rows.group_by("image_id", maintain_order=True).agg(pl.col("url").first(), captions="answer")
    return ReaderOutput(
        file, rows.drop("url"), images, collection="conceptual_captions", is_supplementary=True
    )


def _parse_lines(file: SourceFile, pattern: str, *names: str) -> pl.DataFrame:
    """Return the capture groups of `pattern` as the columns `names`. Every non-empty line must match."""
    lines = read_lines(file)
    fields = lines.str.extract_groups(pattern).struct.rename_fields(names).struct.unnest()
    if len(invalid_lines := (fields[names[0]].is_null() & (lines != "")).arg_true()):
        raise InputError(
            f"{file.name}, line {invalid_lines[0] + 1:,}, does not match the format of the previous "
            f"lines: {format_examples([lines[invalid_lines[0]]])}. The file may be truncated."
        )
    return fields.drop_nulls()


_CAPTION_TABLE = TableFormat(
    "caption|captions image|image_id|file_name|filename|image_path -question -answer|answers",
    column_mapping={"captions": "answers", "caption": "answer"},
    preprocess=lambda rows: rows.with_columns(question=pl.lit(None, TEXT)),
    postprocess=lambda output: group_captions(resolve_image_collections(output)),
    has_common_fields=True,
)

READERS = [
    Reader(
        "karpathy",
        "Karpathy's caption splits, as published or as BLIP lists them",
        lambda file: _is_karpathy(file) or _is_blip_karpathy(file),
        _read_karpathy,
        metric="cider",
        tested_on_real_files=True,
        credit="COCO captions, by Chen et al., in the splits of Karpathy and Fei-Fei",
        citation="Karpathy, Fei-Fei (2015); Chen et al. (2015)",
    ),
    Reader(
        "flickr30k",
        "Flickr30k captions: the token file, or the Sentences directory of Flickr30k Entities",
        _is_flickr,
        _read_flickr,
        metric="cider",
        tested_on_real_files=True,
        credit="Flickr30k, by Young et al., and its Entities, by Plummer et al.; photographs from Flickr",
        citation="Young et al. (2014); Plummer et al. (2015)",
    ),
    Reader(
        "conceptual-captions",
        "Conceptual Captions: a caption and an image URL on each line",
        lambda file: bool(re.match(_URL_LINE_PATTERN, get_first_line(file))),
        read_each(_read_conceptual_captions),
        metric="cider",
        tested_on_real_files=True,
        credit="Conceptual Captions, by Sharma et al., Google",
        citation="Sharma et al. (2018)",
    ),
    _CAPTION_TABLE.create_reader(
        "captions",
        "Any table with an image column and a caption column",
        order=85,
        metric="cider",
    ),
]
