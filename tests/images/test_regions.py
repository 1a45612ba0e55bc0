import numpy as np
from PIL import Image, ImageDraw

from vqadata.images.regions import count_regions


def test_regions_are_counted_by_colour_and_shape():
    image = Image.new("RGB", (64, 64), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((2, 2, 12, 12), "red")
    draw.rectangle((20, 2, 30, 12), "red")
    draw.ellipse((2, 20, 18, 36), "blue")
    draw.polygon([(30, 50), (46, 50), (38, 34)], "black")
    draw.point((60, 60), "yellow")
    by_colour_and_shape = count_regions(np.asarray(image)[None])[0, :40].reshape(8, 5)
    black, blue, red, rectangular, round_, asymmetric = 0, 1, 4, 1, 2, 3
    expected = np.zeros((7, 5))
    expected[red, rectangular], expected[blue, round_], expected[black, asymmetric] = 2, 1, 1
    assert by_colour_and_shape[:7].tolist() == expected.tolist()
