"""COCO instances and captions, and nocaps, which has the same layout."""

import re
from dataclasses import replace

import polars as pl

from vqadata.core.schema import TEXT, normalise_split_name
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.base import Reader, ReaderOutput, get_first_record, infer_split_from_name, read_each
from vqadata.formats.column_aliases import has_column
from vqadata.formats.image_names import extract_coco_id
from vqadata.formats.parsers.json_tables import read_json_table
from vqadata.formats.parsers.typed_json import JsonId, JsonRecord, build_frame, decode_json_file
from vqadata.formats.readers.captions import group_captions
from vqadata.formats.readers.objects import CLASSES_FROM_OBJECTS, OBJECTS_DTYPE
from vqadata.formats.table.table_format import add_image_metadata
from vqadata.sources.files import SourceFile


class _Image(JsonRecord):
    id: JsonId
    file_name: str | None = None
    width: int | None = None
    height: int | None = None
    license: JsonId | None = None
    coco_url: str | None = None
    open_images_id: str | None = None
    domain: str | None = None


class _Annotation(JsonRecord):
    image_id: JsonId
    id: JsonId | None = None
    caption: str | None = None
    category_id: JsonId | None = None
    bbox: list[float] | None = None
    iscrowd: int | bool = 0


class _NamedId(JsonRecord):
    id: JsonId
    name: str = ""


class CocoFile(JsonRecord):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_NamedId] = []  # noqa: RUF012
    licenses: list[_NamedId] = []  # noqa: RUF012


def is_coco(file: SourceFile) -> bool:
    if not isinstance(file.json_preview, dict):
        return False
    image, annotation = (get_first_record(file, key).keys() for key in ("images", "annotations"))
    if "question_id" in annotation or (annotation and not annotation & {"caption", "category_id"}):
        return False
    return image >= {"id", "file_name"} or ("image_id" in annotation and "question" not in annotation)


def to_annotation_frame(coco: CocoFile) -> pl.DataFrame:
    """Return `id, image_id, caption, name, box, crowd` per annotation, where `name` is the category's."""
    schema = dict.fromkeys(["id", "image_id", "caption", "category_id", "iscrowd"], TEXT)
    names = {str(category.id): category.name for category in coco.categories}
    return build_frame(coco.annotations or [], schema | {"bbox": pl.List(pl.Float32)}).select(
        "id",
        "image_id",
        "caption",
        name=pl.col("category_id").replace(names),
        box="bbox",
        crowd=pl.col("iscrowd").is_in(["1", "true"]),
    )


def convert_coco(file: SourceFile, coco: CocoFile) -> ReaderOutput:
    """Convert a caption file to rows, and an instance file or image list to image metadata only."""
    string_columns = dict.fromkeys(
        ["id", "file_name", "license", "coco_url", "open_images_id", "domain"], TEXT
    )
    images = build_frame(coco.images, string_columns | {"width": pl.Int32, "height": pl.Int32})
    licences = {str(licence.id): licence.name for licence in coco.licenses}
    images = images.with_columns(pl.col("license").replace_strict(licences, default=None, return_dtype=TEXT))
    annotations = to_annotation_frame(coco)
    orphans = annotations.join(images, left_on="image_id", right_on="id", how="anti")
    if len(unknown_ids := orphans["image_id"].unique().sort()):
        raise InputError(
            f"{file.name} has annotations for {format_count(len(unknown_ids), 'image')} not listed in "
            f"`images`: {format_examples(unknown_ids)}. Add those images or remove their annotations."
        )
    output = _convert_images(file, images)
    assert isinstance(output.images, pl.DataFrame)
    rows = images.select("id", "domain", output.images["image_id"])
    if annotations["caption"].count() or output.format == "nocaps":
        captions = annotations.group_by(id="image_id").agg(answers="caption")
        rows = rows.join(captions, on="id", how="left", maintain_order="left").rename({"id": "question_id"})
        slices = ("domain",) if rows["domain"].count() else ()
        return group_captions(
            replace(output, questions=rows if slices else rows.drop("domain"), slices=slices)
        )
    if coco.annotations is None:
        return output
    object_struct = pl.struct(
        "name", attributes=pl.lit([], pl.List(TEXT)), box="box", crowd="crowd", relations=[]
    )
    objects = (
        annotations.with_columns(object_struct=object_struct)
        .group_by(id="image_id")
        .agg(objects="object_struct")
    )
    rows = rows.join(objects, on="id", how="left").select(
        "image_id", pl.col("objects").cast(OBJECTS_DTYPE).fill_null([])
    )
    return add_image_metadata(output, rows.with_columns(classes=CLASSES_FROM_OBJECTS, exhaustive=True))


def _convert_images(file: SourceFile, images: pl.DataFrame) -> ReaderOutput:
    """Identify the collection. Other datasets use COCO's layout too, and their ids are not COCO ids."""
    id_in_name = pl.coalesce(
        extract_coco_id(pl.col("coco_url")),
        extract_coco_id(pl.col("file_name")),
        extract_coco_id("val2017/" + pl.col("file_name").str.extract(r"^(\d{12}\.jpg)$")),
    )
    collection: str | None
    if images["open_images_id"].count():
        collection, format, image_id = "open_images", "nocaps", pl.coalesce("open_images_id", "id")
    elif images.select(id_in_name.eq_missing(pl.col("id")).all()).item():
        collection, format, image_id = "coco", "coco", pl.col("id")
    else:
        collection, format, image_id = None, "table", pl.coalesce("file_name", "id")
    metadata = images.select(
        image_id.alias("image_id"), "file_name", "width", "height", licence="license",
        split=pl.lit(normalise_split_name(infer_split_from_name(file) or "train")),
    )  # fmt: skip
    return ReaderOutput(file, images=metadata, collection=collection, format=format)


def _is_blip_nocaps(file: SourceFile) -> bool:
    record = get_first_record(file)
    has_own_rows = has_column(record, "question") or not record.keys().isdisjoint(["caption", "captions"])
    is_nocaps_image = re.fullmatch(r"(?:val|test)/[0-9a-f]{16}\.jpg", str(record.get("image"))) is not None
    return record.keys() == {"image", "img_id"} or (
        "img_id" in record and is_nocaps_image and not has_own_rows
    )


def _read_coco(file: SourceFile) -> ReaderOutput:
    if _is_blip_nocaps(file):
        rows = read_json_table(file, None).rows.select(
            question_id="img_id",
            file_name="image",
            image_id=pl.col("image").str.extract(r"([^/.]+)\.\w+$"),
            answer=pl.lit(None, TEXT),
        )
        return group_captions(ReaderOutput(file, rows, collection="open_images"))
    return convert_coco(file, decode_json_file(file, CocoFile))


READERS = [
    Reader(
        "coco",
        "COCO instances, captions and image lists, and other data in their layout",
        is_coco,
        read_each(_read_coco),
        order=60,
        metric="cider",
        tested_on_real_files=True,
        credit="COCO, by Lin et al. and the COCO Consortium; photographs from Flickr",
        citation="Lin et al. (2014)",
        licence="each photograph has its own Flickr licence, and some are non-commercial",
    ),
    Reader(
        "nocaps",
        "nocaps captions, or BLIP's lists of its images (only the lists were tested on real files)",
        lambda file: _is_blip_nocaps(file) or "open_images_id" in get_first_record(file, "images"),
        read_each(_read_coco),
        metric="cider",
        tested_on_real_files=True,
        credit="nocaps, by Agrawal et al.",
        citation="Agrawal et al. (2019)",
    ),
]
