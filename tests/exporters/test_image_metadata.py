import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin

import vqadata as vd
from vqadata.images.metadata import remove_image_metadata

FORMATS = ["JPEG", "MPO", "PNG", "WEBP", "TIFF", "AVIF"]


def encode_image(image_format):
    """Return an image whose metadata contains `Okonkwo`, a GPS position and an orientation."""
    image, exif = Image.radial_gradient("L").resize((24, 16)).convert("RGB"), Image.Exif()
    exif.update({ExifTags.Base.Artist: "Okonkwo", ExifTags.Base.Orientation: 6})
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.CameraOwnerName: "Okonkwo"}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (6.0, 27.0, 1.0)}
    (text := PngImagePlugin.PngInfo()).add_text("PatientName", "Okonkwo")
    options = {"xmp": b"<x:xmpmeta>Okonkwo</x:xmpmeta>", "comment": "Okonkwo", "pnginfo": text}
    options |= {"save_all": True, "append_images": [image]} if image_format == "MPO" else {}
    image.save(content := io.BytesIO(), image_format, exif=exif.tobytes(), **options)
    return content.getvalue()


@pytest.mark.parametrize("image_format", FORMATS)
def test_identifying_metadata_is_removed_and_pixels_and_orientation_are_kept(image_format):
    content = encode_image(image_format)
    cleaned = remove_image_metadata(content)
    assert b"Okonkwo" in content
    assert b"Okonkwo" not in cleaned
    before, after = (Image.open(io.BytesIO(each)) for each in (content, cleaned))
    assert before.getexif().get_ifd(ExifTags.IFD.GPSInfo)
    assert not after.getexif().get_ifd(ExifTags.IFD.GPSInfo)
    assert after.getexif()[ExifTags.Base.Orientation] == 6
    assert (after.tobytes(), getattr(after, "n_frames", 1)) == (
        before.tobytes(),
        getattr(before, "n_frames", 1),
    )
    assert remove_image_metadata(cleaned) == cleaned


@pytest.mark.parametrize("image_format", FORMATS)
@given(
    edits=st.dictionaries(st.integers(4, 400), st.integers(0, 255), max_size=12), length=st.integers(4, 900)
)
def test_a_corrupt_image_raises_no_error(image_format, edits, length):
    content = bytes(edits.get(index, byte) for index, byte in enumerate(encode_image(image_format)[:length]))
    assert len(remove_image_metadata(content)) <= len(content)


@pytest.mark.parametrize("to", ["hub", "vlmevalkit", "jsonl"])
def test_exported_images_have_no_identifying_metadata(to, tmp_path):
    data = vd.load({"question": ["Who?"], "answer": ["x"], "image": [encode_image("JPEG")]})
    vd.export(data, tmp_path / "out", to=to)
    (image,) = vd.load(tmp_path / "out").pictures()
    assert dict(Image.open(io.BytesIO(image.read())).getexif()) == {ExifTags.Base.Orientation: 6}
