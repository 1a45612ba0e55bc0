"""Matching the images of two datasets by id, across directories, extensions and zero padding."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import IMAGE_SUFFIXES
from vqadata.core.schema import SOURCE_IMAGE_ID, TEXT, TEXT_LIST
from vqadata.formats.image_names import extract_coco_id, extract_visual_genome_id

_SUFFIX = "(?:{})$".format("|".join("\\" + suffix for suffix in sorted(IMAGE_SUFFIXES)))
_BARE_COCO_NAME = r"(?i)(?:^|coco[^/]*/(?:images/)?|(?:train|val|test)20\d\d/)0{6}(\d{6})(?:\.\w+)?$"
_GQA_NAME = r"(?i)(?:^|/)(?:gqa|vg|visual_?genome)/(?:[^/]+/)?(n?\d+)(?:\.\w+)?$"
_GENERIC_WORD = (
    r"images?|img|pictures?|pic|photos?|frames?|dsc[nf]?|pages?|scans?|scenes?|charts?|fig(?:ure)?|doc|file"
    r"|sample|item|slice|case|patient|study|train|val(?:id|idation)?|test|dev|id"
)
# A name that more images than this have in both datasets, such as `source.jpg`, needs its directory too.
_MAX_NAME_REPEATS = 3
_MAX_NAME_DEPTH = 4

_NAME, _PATH = pl.col("name"), pl.col("path")


class ImageNames:
    """The names of one dataset's images."""

    def __init__(self, data: Dataset) -> None:
        dtypes = {"collection": TEXT, "file_name": TEXT, "aliases": TEXT_LIST}
        images = data.images.select(
            "image_id",
            *(
                (pl.col(n) if n in data.image_columns else pl.lit(None)).cast(t).alias(n)
                for n, t in dtypes.items()
            ),
            source_id=SOURCE_IMAGE_ID,
        ).collect()
        paths = pl.concat(
            [
                images.select("image_id", path="source_id"),
                images.filter(pl.col("file_name") != pl.col("source_id")).select(
                    "image_id", path="file_name"
                ),
            ]
        ).with_columns(_PATH.str.replace_all("\\", "/", literal=True).str.replace(r"(://[^?]*)\?.*", "$1"))
        coco_id = pl.coalesce(
            extract_coco_id(_PATH), _PATH.str.extract(_BARE_COCO_NAME).str.strip_chars_start("0")
        )
        genome_id = pl.coalesce(extract_visual_genome_id(_PATH), _PATH.str.extract(_GQA_NAME))
        without_collection = paths.join(
            images.filter(pl.col("collection").is_null()), on="image_id", how="semi"
        )
        names = [
            images.select("image_id", name=pl.col("collection") + ":" + pl.col("source_id")),
            without_collection.select(
                "image_id", name=pl.coalesce("coco:" + coco_id, "visual_genome:" + genome_id)
            ),
            images.select("image_id", name="aliases").explode("name"),
        ]
        #: `image_id, name` for each name of the form `collection:id`. Aliases come last.
        self.global_names = pl.concat(names).drop_nulls()
        collections = self.global_names.unique("image_id", keep="first").select(
            "image_id", collection=_NAME.str.split(":").list.first()
        )
        #: `image_id, collection` for every image. `collection` is null if it is unknown.
        self.collections = images.select("image_id").join(collections, on="image_id", how="left")
        paths = paths.with_columns(_PATH.str.to_lowercase().str.replace(_SUFFIX, ""))
        #: `image_id, path, name`, where `path` has no extension and `name` is its last component.
        self.local_names = paths.with_columns(name=_select_path_tail(1))

    def match_global_names(self, other: ImageNames) -> pl.DataFrame:
        """Return `image_id, other_image_id` for the images with one id in one collection."""
        pairs = self.global_names.join(other.global_names, on="name")
        return pairs.select("image_id", other_image_id="image_id_right").unique()

    def match_local_names(self, other: ImageNames) -> pl.DataFrame:
        """Return `image_id, other_image_id, is_distinctive` for equal names, unless both have a collection.

        A distinctive name, such as `n235859`, is unlikely to denote two images. `7` and `img_0001` are not.
        """
        names, other_names = self.local_names, other.local_names
        for depth in (*range(2, _MAX_NAME_DEPTH + 1), None):
            names = names.join(other_names, on="name", how="semi")
            other_names = other_names.join(names, on="name", how="semi")
            repeated, other_repeated = (
                table.unique(["image_id", "name"]).filter(pl.len().over("name") > _MAX_NAME_REPEATS)["name"]
                for table in (names, other_names)
            )
            is_repeated = _NAME.is_in(repeated.filter(repeated.is_in(other_repeated.implode())).implode())
            longer_name = (
                pl.when(is_repeated).then(_select_path_tail(depth) if depth else _PATH).otherwise(_NAME)
            )
            names, other_names = (table.with_columns(name=longer_name) for table in (names, other_names))
        names, other_names = (
            table.with_columns(is_distinctive=_is_distinctive()).join(source.collections, on="image_id")
            for table, source in ((names, self), (other_names, other))
        )
        pairs = names.join(other_names, on="name").filter(
            pl.col("collection").is_null() | pl.col("collection_right").is_null()
        )
        return pairs.group_by("image_id", other_image_id="image_id_right").agg(
            (pl.col("is_distinctive") & pl.col("is_distinctive_right")).any()
        )


def _select_path_tail(depth: int) -> pl.Expr:
    """Select the last `depth` components of `path`, without a COCO prefix or a number's leading zeros."""
    tail = _PATH.str.split("/").list.tail(depth).list.join("/")
    return tail.str.replace(r"^(?:coco_[a-z]+20\d\d_)?0+(\d+)$", "$1")


def _is_distinctive() -> pl.Expr:
    stem = _PATH.str.split("/").list.last()
    has_own_letters = stem.str.replace_all(_GENERIC_WORD, "").str.contains(r"\p{L}")
    is_long = (stem.str.count_matches(r"\d") >= 5) | (stem.str.len_chars() >= 20)
    return (has_own_letters & is_long) | stem.str.contains(r"(?:^|\D)[1-9]\d{6}")
