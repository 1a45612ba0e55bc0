"""The parts of a worksheet that openpyxl does not expose in read-only mode. Indices start at 0."""

import io
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

_EMU_PER_POINT = 12_700


class SheetImage(NamedTuple):
    row_index: int
    column_index: int
    content: bytes


@dataclass
class SheetLayout:
    #: Ranges such as `B4:B5`.
    merged_ranges: list[str] = field(default_factory=list)
    #: The formulas that no spreadsheet program has calculated, by (row index, column index).
    uncached_formulas: dict[tuple[int, int], str] = field(default_factory=dict)
    #: In points, by row index.
    row_heights: dict[int, float] = field(default_factory=dict)
    default_row_height: float = 15.0


def read_sheet_layout(archive: ZipFile, sheet_path: str, is_recalculated_on_load: bool) -> SheetLayout:
    """Parse the sheet's XML. If `is_recalculated_on_load`, a cached 0 is XlsxWriter's placeholder."""
    from openpyxl.utils.cell import coordinate_to_tuple

    layout, xml = SheetLayout(), archive.read(sheet_path)
    if not re.search(rb"[<:](?:mergeCell|f|drawing)[\s>]", xml):
        return layout
    for _, element in iterparse(io.BytesIO(xml)):
        match element.tag.rpartition("}")[2]:
            case "mergeCell":
                layout.merged_ranges.append(element.attrib["ref"])
            case "sheetFormatPr":
                layout.default_row_height = float(element.get("defaultRowHeight") or 15)
            case "c" if (formula := element.findtext("{*}f")) is not None:
                value = element.findtext("{*}v")
                is_missing = not value and element.get("t") not in ("str", "inlineStr")
                if is_missing or (is_recalculated_on_load and value == "0"):
                    row, column = coordinate_to_tuple(element.attrib["r"])
                    layout.uncached_formulas[row - 1, column - 1] = f"={formula}"
            case "row":
                if "ht" in element.attrib and "r" in element.attrib:
                    layout.row_heights[int(element.attrib["r"]) - 1] = float(element.attrib["ht"])
                element.clear()
    return layout


def read_sheet_images(archive: ZipFile, sheet_path: str, layout: SheetLayout) -> list[SheetImage]:
    """Return the images that are placed over the sheet's cells, from top to bottom and left to right."""
    from openpyxl.packaging.relationship import get_dependents, get_rels_path
    from openpyxl.reader.drawings import find_images

    relations_path = get_rels_path(sheet_path)  # type: ignore[no-untyped-call]
    if relations_path not in archive.namelist():
        return []
    relations = get_dependents(archive, relations_path)
    drawings = [relation for relation in relations if str(relation.Type).endswith("/drawing")]
    images: list[Any] = [image for drawing in drawings for image in find_images(archive, drawing.target)[1]]
    return sorted(
        SheetImage(_find_anchor_row(corner, layout), corner.col, image.ref.getvalue())
        for image in images
        if (corner := getattr(image.anchor, "_from", None)) is not None
    )


def _find_anchor_row(corner: Any, layout: SheetLayout) -> int:
    """Return the row whose top edge is nearest to `corner`: a dragged image often overlaps the row above."""
    height = layout.row_heights.get(corner.row, layout.default_row_height)
    return int(corner.row + (corner.rowOff > height * _EMU_PER_POINT / 2))
