import hashlib
import random
import shutil
import struct
import unicodedata
import zipfile
import zlib
from dataclasses import replace

import polars as pl
import pytest
from PIL import Image, ImageDraw, ImageFont

import vqadata as vd
from tests.images.image_factories import (
    draw_landscape,
    draw_x_ray,
    encode_image,
    make_image_dataset,
    resize_to_half,
)
from vqadata.images.duplicates.detection import find_copy_pairs


def encode_with_exif_rotation(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode_image(image.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)


def encode_with_declared_size(side):
    """Return a PNG and a JPEG whose headers declare `side` by `side` pixels."""
    png, jpeg = encode_image(draw_landscape(0)), encode_image(draw_landscape(0), "JPEG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    frame = jpeg.index(b"\xff\xc0") + 5
    return (
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        jpeg[:frame] + struct.pack(">HH", side, side) + jpeg[frame + 4 :],
    )


@pytest.fixture(scope="module")
def files():
    jpeg, png = encode_image(draw_landscape(20), "JPEG"), encode_image(draw_landscape(21))
    return {
        "cmyk.jpg": encode_image(draw_landscape(1).convert("CMYK"), "JPEG"),
        "grey.jpg": encode_image(draw_landscape(2).convert("L"), "JPEG"),
        "palette.gif": encode_image(draw_landscape(3).quantize(), "GIF"),
        "alpha.png": encode_image(draw_landscape(4).convert("LA")),
        "rotated.jpg": encode_with_exif_rotation(draw_landscape(5)),
        "a png.jpg": encode_image(draw_landscape(6)),
        "café.jpg": encode_image(draw_landscape(7), "JPEG", progressive=True),
        "padded.jpg": jpeg[:20] + b"\0\0\0" + jpeg[20:] + b"trailer",
        "deep.tif": encode_image(draw_x_ray(0).resize((322, 243)), "TIFF"),
        "empty.jpg": b"",
        "truncated.jpg": jpeg[:4000],
        "truncated-but-closed.jpg": jpeg[:4000] + b"\xff\xd9",
        "truncated-header.jpg": jpeg[:300],
        "truncated.png": png[:4000],
        "unreadable.jpg": b"<html>404</html>",
        "oversized.png": encode_with_declared_size(60_000)[0],
        "oversized.jpg": encode_with_declared_size(60_000)[1],
    }


@pytest.fixture(params=["directory", "zip"])
def source_arguments(files, tmp_path, request):
    (directory := tmp_path / "images").mkdir()
    for name, content in files.items():
        (directory / unicodedata.normalize("NFD", name)).write_bytes(content)
    names = [*files, "missing.jpg"]
    rows = {
        "question_id": [f"q-{name}" for name in names],
        "image": names,
        "question": "What?",
        "answer": "x",
    }
    pl.DataFrame(rows).write_csv(tmp_path / "rows.csv")
    image_location = (
        directory if request.param == "directory" else shutil.make_archive(directory, "zip", directory)
    )
    return tmp_path / "rows.csv", "--images", image_location


def test_every_kind_of_image_works_and_every_problem_is_listed_in_one_pass(
    files, source_arguments, tmp_path, cli
):
    output = cli("enrich", "images", *source_arguments, "-o", tmp_path / "out").stdout
    data = vd.load(tmp_path / "out")
    assert len(data) == len(files) + 1
    for row in data.images.collect().iter_rows(named=True):
        name = row["image_id"]
        kind = name.replace("-", ".").split(".")[0]
        if kind in ("empty", "truncated", "unreadable", "oversized", "missing"):
            assert row["problem"].startswith(kind), name
            assert f"q-{name}" in output
        else:
            assert (row["problem"], row["width"], row["height"], row["copy_of"]) == (None, 322, 243, None), (
                name
            )
            assert row["sha256"] == hashlib.sha256(files[name]).hexdigest()
    assert data.results["formats"] == {"GIF": 1, "JPEG": 5, "PNG": 2, "TIFF": 1}
    assert all(image.read() == files[image.image_id] for image in data.pictures())

    cli("enrich", "images", tmp_path / "out", "--drop", "-o", tmp_path / "clean")
    clean = vd.load(tmp_path / "clean")
    assert (len(clean), len(clean.images.collect()), len(clean.dropped)) == (9, 9, 9)
    assert clean.dropped.filter(question_id="q-empty.jpg")["reason"].item() == "its picture is empty"


def test_a_corrupt_archive_member_is_a_problem_of_that_image_alone(tmp_path):
    with zipfile.ZipFile(tmp_path / "images.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.bmp", encode_image(draw_landscape(1), "BMP"))
        archive.writestr("b.jpg", encode_image(draw_landscape(2), "JPEG"))
    content = (tmp_path / "images.zip").read_bytes()
    (tmp_path / "images.zip").write_bytes(content[:35] + b"\xff" * 100 + content[135:])
    results = vd.enrich.images(vd.load(tmp_path / "images.zip")).results
    assert (results["usable"], results["kinds_of_problem"]) == (1, {"unreadable": 1})


@pytest.mark.filterwarnings("ignore")
def test_no_corruption_of_a_file_escapes_as_an_exception():
    rng, files = random.Random(0), {}
    for format in ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF"):
        intact = encode_image(draw_landscape(1).resize((32, 24)), format)
        for trial in range(12):
            content = bytearray(intact)
            content[rng.randrange(min(len(intact), 200))] ^= 1
            files[f"{format} {trial}"] = bytes(content[: len(intact) // (1 + trial % 2)])
    images = vd.enrich.images(make_image_dataset(files)).images.collect()
    assert images["problem"][1::2].null_count() == 0


def test_a_declared_size_is_kept_with_the_decoded_size():
    data = make_image_dataset({"small": encode_image(resize_to_half(draw_landscape(1)))})
    data = replace(data, images=data.images.with_columns(width=322, height=243))
    enriched_twice = vd.enrich.images(vd.enrich.images(data))
    assert enriched_twice.images.select("width", "source_width").collect().row(0) == (161, 322)


def test_recorded_hashes_show_equal_files_when_the_files_are_gone(tmp_path):
    (tmp_path / "a.png").write_bytes(content := encode_image(draw_landscape(1)))
    other = vd.enrich.images(vd.load(tmp_path))
    (tmp_path / "a.png").unlink()
    assert find_copy_pairs(make_image_dataset({"b": content}), other).rows() == [("b", "a.png", True)]


def test_coco_images_are_found_under_their_2014_and_2017_names(real_data_directory):
    data = vd.enrich.images(
        vd.load(real_data_directory / "vqa_v2" / "with_images", images=real_data_directory / "coco")
    )
    assert (data.results["usable"], data.results["problems"]) == (143, [])


@pytest.mark.parametrize("enrich", [vd.enrich.images, vd.enrich.ocr])
def test_without_images_the_remedy_is_named(enrich):
    with pytest.raises(vd.InputError, match="--images"):
        enrich(vd.load(pl.DataFrame({"image_id": ["1"], "question": ["What?"]})))


def test_rosetta_files_replace_the_engine(real_data_directory):
    directory = real_data_directory / "textvqa"
    data = vd.enrich.ocr(
        vd.load(directory / "TextVQA_0.5.1_val.json.gz", directory / "ocr" / "val_ocr_tokens.json")
    )
    assert (data.results["read"], data.results["given"], data.results["with_text"]) == (0, 3166, 3166 - 84)


@pytest.mark.full
def test_the_engine_reads_words_with_their_boxes_once(monkeypatch):
    sign, font = draw_landscape(1).resize((640, 480)), ImageFont.load_default(48)
    draw = ImageDraw.Draw(sign)
    draw.rectangle([80, 280, 560, 380], "white")
    draw.text((110, 300), "FRESH BREAD", "black", font)
    files = {
        "sign": encode_image(sign),
        "rotated": encode_with_exif_rotation(sign),
        "large": encode_image(sign.resize((2560, 1920)), "JPEG"),
    }
    files |= {
        "none": encode_image(draw_landscape(2)),
        "strip": encode_image(sign.resize((3000, 2))),
        "cut": encode_image(sign)[:99],
    }
    data = vd.enrich.ocr(make_image_dataset(files))
    rows = {row["image_id"]: row for row in data.images.collect().iter_rows(named=True)}
    expected_box = draw.textbbox((110, 300), "FRESH", font)
    for name, scale in [("sign", 1), ("rotated", 1), ("large", 4)]:
        assert rows[name]["ocr_tokens"] == ["FRESH", "BREAD"]
        x, y, width, height = (side / scale for side in rows[name]["ocr_boxes"][0])
        assert (x, y, x + width, y + height) == pytest.approx(expected_box, abs=20)
        assert min(rows[name]["ocr_confidence"]) > 0.9
    assert [rows[name]["ocr_tokens"] for name in ("none", "strip", "cut")] == [[], [], None]
    monkeypatch.setattr("vqadata.images.ocr._get_engine", None)
    assert vd.enrich.ocr(make_image_dataset(files)).images.collect().equals(data.images.collect())


@pytest.mark.full
def test_a_run_of_chinese_characters_is_one_word(real_data_directory):
    sign = (real_data_directory / "scene_text" / "easyocr" / "chinese.jpg").read_bytes()
    assert "愚园路" in vd.enrich.ocr(make_image_dataset({"sign": sign})).images.collect()["ocr_tokens"][0]


@pytest.mark.full
def test_the_textvqa_recipe_with_real_ocr_on_real_photos(real_data_directory, tmp_path):
    photos = {
        "street": (real_data_directory / "scene_text").rglob("*.jpg"),
        "coco": (real_data_directory / "coco" / "val2014").glob("*.jpg"),
    }
    for name, paths in photos.items():
        (tmp_path / "pool" / name).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, tmp_path / "pool" / name)
    data = vd.build("textvqa", tmp_path / "out", set={"source": tmp_path / "pool", "size": 10, "probe": 8})
    results = next(step.results for step in data.history if step.name == "sample ocr-weighted")
    assert [entry["name"] for entry in results["classes"]] == ["street", "coco"]
    assert results["mean_boxes"] > results["uniform_mean_boxes"]
    assert data.images.select(pl.col("ocr_tokens").count()).collect().item() == 10
