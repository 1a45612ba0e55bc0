"""Scene-text datasets: TextVQA with its OCR files, and ST-VQA."""

from collections.abc import Iterator, Sequence

import polars as pl

from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.formats.base import ReaderOutput, ReadOptions, get_first_record
from vqadata.formats.image_names import resolve_image_collections
from vqadata.formats.parsers.json_tables import read_json_lines
from vqadata.formats.parsers.typed_json import JsonRecord, build_frame, decode_json_file
from vqadata.formats.table.table_format import TableFormat
from vqadata.sources.files import SourceFile

_SIZE_COLUMNS = {"image_width": "width", "image_height": "height"}
_OCR_PROMPT_MARKER = "\nReference OCR token: "

_TEXTVQA = TableFormat(
    "question image_id image_classes set_name|question_tokens",
    image_columns=_SIZE_COLUMNS
    | {"image_classes": "classes", "ocr_tokens": "ocr_tokens"}
    | {"flickr_original_url": "url", "flickr_300k_url": "thumbnail_url"},
    collection="open_images",
)


class _Box(JsonRecord):
    top_left_x: float
    top_left_y: float
    width: float
    height: float


class _Word(JsonRecord):
    bounding_box: _Box


class _OcrRecord(JsonRecord):
    image_id: str
    ocr_tokens: list[str]
    ocr_info: list[_Word] | None = None


class _OcrFile(JsonRecord):
    data: list[_OcrRecord]


def _is_ocr(file: SourceFile) -> bool:
    fields = get_first_record(file, "data").keys()
    return (
        isinstance(file.json_preview, dict)
        and fields >= {"image_id", "ocr_tokens"}
        and "question" not in fields
    )


def _is_prompts(file: SourceFile) -> bool:
    return isinstance(file.json_preview, dict) and _OCR_PROMPT_MARKER in str(file.json_preview.get("text"))


def _read_textvqa(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    question_outputs = list(
        _TEXTVQA.read([file for file in files if not _is_ocr(file) and not _is_prompts(file)], options)
    )
    yield from question_outputs
    yield from (_read_ocr(file, question_outputs) for file in filter(_is_ocr, files))
    yield from map(_read_prompts, filter(_is_prompts, files))


def _read_ocr(file: SourceFile, question_outputs: Sequence[ReaderOutput]) -> ReaderOutput:
    """Read a Rosetta OCR file. Its boxes are normalised, and only `question_outputs` have the image sizes."""
    sizes: dict[str, tuple[int, int]] = {}
    for metadata in (output.images.lazy() for output in question_outputs if output.images is not None):
        if {"width", "height"} <= set(metadata.collect_schema()):
            size_rows = metadata.select("image_id", "width", "height").drop_nulls().collect()
            sizes |= {image_id: (width, height) for image_id, width, height in size_rows.iter_rows()}
    records = [
        {
            "image_id": record.image_id,
            "ocr_tokens": record.ocr_tokens,
            "ocr_boxes": _scale_boxes_to_pixels(record, sizes),
        }
        for record in decode_json_file(file, _OcrFile).data
    ]
    images = build_frame(
        records, {"image_id": TEXT, "ocr_tokens": TEXT_LIST, "ocr_boxes": pl.List(pl.List(pl.Float32))}
    )
    return ReaderOutput(
        file,
        images=images if images["ocr_boxes"].count() else images.drop("ocr_boxes"),
        collection="open_images",
    )


def _scale_boxes_to_pixels(record: _OcrRecord, sizes: dict[str, tuple[int, int]]) -> list[list[float]] | None:
    if record.ocr_info is None or record.image_id not in sizes:
        return None
    width, height = sizes[record.image_id]
    boxes = (word.bounding_box for word in record.ocr_info)
    return [[b.top_left_x * width, b.top_left_y * height, b.width * width, b.height * height] for b in boxes]


def _read_prompts(file: SourceFile) -> ReaderOutput:
    """Read LLaVA's TextVQA prompts. Their `question_id` is an image id, so it is dropped."""
    tokens = pl.col("text").str.extract(_OCR_PROMPT_MARKER + "(.*)").replace("", None).str.split(", ")
    rows = read_json_lines(file).select(
        image_id=pl.col("image").str.strip_suffix(".jpg"),
        question=pl.col("text").str.split("\n").list.first(),
        ocr_tokens=tokens.fill_null([]),
    )
    images = rows.select("image_id", "ocr_tokens").unique("image_id", keep="first", maintain_order=True)
    return ReaderOutput(
        file, rows.drop("ocr_tokens"), images, collection="open_images", is_supplementary=True
    )


def _qualify_file_names(rows: pl.DataFrame) -> pl.DataFrame:
    """Include the directory in `file_name`, because bare names repeat across ST-VQA's source collections."""
    if "file_path" in rows.columns:
        return rows.with_columns(file_name="file_path").drop("file_path")
    if {"dataset", "file_name"} <= set(rows.columns):
        return rows.with_columns(file_name=pl.concat_str("dataset", "file_name", separator="/"))
    return rows


def _is_st_vqa(file: SourceFile) -> bool:
    is_native = isinstance(file.json_preview, dict) and ST_VQA_FORMAT.match_headers(
        get_first_record(file, "data")
    )
    rows = file.json_preview if isinstance(file.json_preview, list) else []
    dataset_names = {str(row.get("dataset_name", "STVQA")) for row in rows if isinstance(row, dict)}
    is_in_ocrbench = get_first_record(file).get("dataset_name") == "STVQA" and len(dataset_names) == 1
    return is_native or is_in_ocrbench


ST_VQA_FORMAT = TableFormat(
    "question dataset file_name",
    image_columns=_SIZE_COLUMNS,
    preprocess=_qualify_file_names,
    postprocess=resolve_image_collections,
)

READERS = [
    _TEXTVQA.create_reader(
        "textvqa",
        "TextVQA questions, Rosetta OCR files, and LLaVA's prompts with OCR tokens",
        recognises=lambda file: _is_ocr(file) or _is_prompts(file) or _TEXTVQA.can_read(file),
        read=_read_textvqa,
        order=40,
        metric="evalai",
        tested_on_real_files=True,
        credit="TextVQA, by Singh et al.; images from Open Images (Flickr photographers)",
        citation="Singh et al. (2019)",
        licence="CC BY 4.0",
    ),
    ST_VQA_FORMAT.create_reader(
        "st-vqa",
        "ST-VQA tasks, or its rows in OCRBench (only those were tested on a real file)",
        recognises=_is_st_vqa,
        metric="anls",
        tested_on_real_files=True,
        credit="ST-VQA, by Biten et al.",
        citation="Biten et al. (2019)",
        reads_frames=False,
    ),
]
