"""Families of similar images that are not duplicates, and transforms that produce duplicates."""

import io

import numpy as np
import polars as pl
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from vqadata.core import schema
from vqadata.core.dataset import Dataset


def make_image_dataset(files):
    """Return a dataset with no questions, from a mapping of `image_id` to bytes."""
    images = pl.LazyFrame({"image_id": list(files), "bytes": list(files.values())})
    return Dataset(schema.make_empty_frame(schema.REQUIRED_COLUMNS).lazy(), images)


def encode_image(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def resize_to_half(image, resample=Image.Resampling.BICUBIC):
    return image.resize((image.width // 2, image.height // 2), resample)


def draw_chart(variant):
    """Draw a bar chart in which one bar grows by three pixels per `variant`."""
    image = Image.new("RGB", (480, 360), "white")
    draw = ImageDraw.Draw(image)
    draw.text((170, 10), "Sales by region", "black", ImageFont.load_default(18))
    draw.line([(40, 40), (40, 320), (460, 320)], "black", 2)
    for bar, height in enumerate([200, 120, 60 + 3 * variant, 240, 90]):
        draw.rectangle([60 + 80 * bar, 319 - height, 110 + 80 * bar, 319], "#1f77b4")
        draw.text((70 + 80 * bar, 326), f"Q{bar + 1}", "black", ImageFont.load_default(12))
    return image


def draw_form(variant):
    """Draw a document in which only the invoice number depends on `variant`."""
    image = Image.new("L", (620, 800), 245)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    draw.rectangle([40, 30, 580, 70], 90)
    for line in range(18):
        sentence = "The goods listed below were delivered in full and in good order"
        draw.text((50, 130 + 32 * line), sentence[line % 7 : 62 - line * 5 % 23], 20, font)
    draw.text((50, 90), f"Invoice {4100 + variant}", 20, font)
    return image


def draw_scene(variant):
    """Draw three shapes. The colour and outline of the smallest depend on `variant`."""
    image = Image.new("RGB", (224, 224), "#e8e8e0")
    draw = ImageDraw.Draw(image)
    draw.rectangle([20, 30, 100, 110], "#3050c0")
    draw.ellipse([120, 110, 200, 190], "#d0a020")
    colour = ["#c83232", "#328232", "#9632c8", "#5f5f5f"][variant % 4]  # similar luminance
    [draw.rectangle, draw.ellipse][variant // 4 % 2]([40, 160, 58, 178], colour)
    return image


def draw_x_ray(variant):
    """Draw a 16-bit chest X-ray whose noise and faint nodule's position depend on `variant`."""
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    lungs = np.exp(-((abs(x) - 0.4) ** 2 / 0.06 + y**2 / 0.4))
    nodule = np.exp(-((x - 0.4) ** 2 + (y + 0.5 - 0.1 * variant) ** 2) / 0.002)
    noise = np.random.default_rng(variant).normal(0, 150, x.shape)
    intensities = 42000 - 9000 * x**2 + 3000 * y - lungs * (24000 + 2500 * np.sin(25 * y + 4 * x**2))
    return Image.fromarray((intensities + 3000 * nodule + noise).astype(np.uint16))


def draw_landscape(variant):
    """Draw a synthetic photograph with smooth regions, edges and noise, seeded by `variant`."""
    rng = np.random.default_rng(variant)
    image = Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8)).resize((322, 243), Image.BICUBIC)
    for x, y, size, *colour in rng.integers(10, 230, (8, 6)).tolist():
        ImageDraw.Draw(image).ellipse([x, y, x + size // 3, y + size // 4], tuple(colour))
    intensities = np.asarray(image.filter(ImageFilter.SMOOTH)) + rng.normal(0, 4, (243, 322, 1))
    return Image.fromarray(intensities.clip(0, 255).astype(np.uint8))


def draw_photo(variant):
    """Draw a 320 by 240 image with detail at every scale, as a photograph has, seeded by `variant`."""
    rng = np.random.default_rng(variant)
    octaves = (
        Image.fromarray(rng.integers(0, 256, (3 * scale, 4 * scale, 3), np.uint8)).resize((320, 240))
        for scale in (1, 3, 8, 30)
    )
    return Image.fromarray((np.mean(list(octaves), axis=0) * 2 - 128).clip(0, 255).astype(np.uint8))
