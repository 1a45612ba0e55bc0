"""Renders the demo's scenes, coloured shapes and an optional sign, with exhaustive annotations."""

import io
import math
from functools import cache
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from vqadata.steps._random_stream import RandomStream
from vqadata.steps.derive.scene_questions.programs import LEFT, RIGHT
from vqadata.steps.derive.scene_questions.scenes import TEXT_PREFIX
from vqadata.text.inflect import to_plural

WIDTH, HEIGHT = 200, 150
PALETTE = {
    "red": (215, 35, 35),
    "blue": (35, 80, 220),
    "green": (25, 150, 60),
    "yellow": (250, 215, 20),
    "purple": (150, 45, 190),
    "black": (25, 25, 25),
}
# Each word always appears on a sign of the same colour.
SIGN_COLORS = {
    "stop": "red",
    "open": "blue",
    "exit": "green",
    "taxi": "yellow",
    "sale": "purple",
    "cafe": "black",
}

_COLUMN_COUNT = 5
_RADII = {"small": 11, "large": 18}
_SIGN_SIZE = (84, 34)
_SIGN_PROBABILITY = 0.6
_SHAPE_COUNT_WEIGHTS = {1: 1, 2: 3, 3: 3, 4: 2, 5: 1}
_SHAPE_WEIGHTS = {"circle": 4, "square": 3, "triangle": 3, "star": 2}
_COLOR_WEIGHTS = dict.fromkeys(PALETTE, 1) | {"red": 2}
_CORNERS: dict[str, list[tuple[float, float]]] = {
    "square": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    "triangle": [(0, -1), (1, 1), (-1, 1)],
    "star": [
        (math.sin(index * math.pi / 5) / (1 + index % 2), -math.cos(index * math.pi / 5) / (1 + index % 2))
        for index in range(10)
    ],
}


def render_scene(random_stream: RandomStream) -> dict[str, Any]:
    """Render one scene and return its row of the image table, without `image_id`."""
    # A random background makes every image distinct, even to a perceptual hash.
    background = Image.frombytes("L", (6, 5), bytes(175 + random_stream.draw_index(80) for _ in range(30)))
    image = background.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR).convert("RGB")
    draw = ImageDraw.Draw(image)
    columns = random_stream.shuffle(range(_COLUMN_COUNT))[
        : random_stream.choose_weighted(_SHAPE_COUNT_WEIGHTS)
    ]
    objects = [_draw_shape(draw, random_stream, column) for column in sorted(columns)]
    words, boxes = [], []
    if random_stream.draw_uniform() < _SIGN_PROBABILITY:
        word = random_stream.choose_weighted(dict.fromkeys(SIGN_COLORS, 1) | {"stop": 3})
        sign_image, word_box = _render_sign(word)
        x, y = 2 + random_stream.draw_index(WIDTH - sign_image.width - 4), 4 + random_stream.draw_index(10)
        image.paste(sign_image, (x, y))
        attributes = [SIGN_COLORS[word], TEXT_PREFIX + word]
        objects.append({"name": "sign", "attributes": attributes, "box": [x, y, *sign_image.size]})
        words, boxes = [word.upper()], [[x + word_box[0], y + word_box[1], *word_box[2:]]]
    for annotation in objects:
        annotation.update(crowd=False, relations=_list_relations(annotation, objects))
    image.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return {
        "bytes": encoded.getvalue(),
        "classes": sorted({annotation["name"] for annotation in objects}),
        "objects": objects,
        "captions": _generate_captions(objects),
        "ocr_tokens": words,
        "ocr_boxes": boxes,
        "ocr_confidence": [1.0] * len(words),
    }


def _generate_captions(objects: list[dict[str, Any]]) -> list[str]:
    shapes = [annotation for annotation in objects if annotation["name"] != "sign"]
    name = shapes[0]["name"]
    same_shape_count = sum(annotation["name"] == name for annotation in shapes)
    subject = f"A {' '.join(shapes[0]['attributes'])} {name}"
    if same_shape_count > 1:
        subject = f"{('Two', 'Three', 'Four', 'Five')[same_shape_count - 2]} {to_plural(name)}"
    signs = [f"{subject} below a {sign['attributes'][0]} sign." for sign in objects[len(shapes) :]]
    return [f"{subject} on a gray wall.", *signs]


def _draw_shape(draw: ImageDraw.ImageDraw, random_stream: RandomStream, column: int) -> dict[str, Any]:
    name, size = random_stream.choose_weighted(_SHAPE_WEIGHTS), random_stream.choose(list(_RADII))
    color = random_stream.choose_weighted(
        _COLOR_WEIGHTS | {"yellow": 5} if name == "triangle" else _COLOR_WEIGHTS
    )
    x, y, radius = (
        (2 * column + 1) * WIDTH // (2 * _COLUMN_COUNT),
        75 + random_stream.draw_index(54),
        _RADII[size],
    )
    if name == "circle":
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), PALETTE[color])
    else:
        corners = [(x + round(radius * dx), y + round(radius * dy)) for dx, dy in _CORNERS[name]]
        draw.polygon(corners, PALETTE[color])
    box = [x - radius, y - radius, 2 * radius + 1, 2 * radius + 1]
    return {"name": name, "attributes": [size, color], "box": box}


@cache
def _render_sign(word: str) -> tuple[Image.Image, list[float]]:
    """Return the image of the sign for `word`, and the word's box within it."""
    sign_image = Image.new("RGB", _SIGN_SIZE, PALETTE[SIGN_COLORS[word]])
    draw, font = ImageDraw.Draw(sign_image), ImageFont.load_default(24)
    centre = (sign_image.width // 2, sign_image.height // 2)
    draw.text(centre, word.upper(), "black" if SIGN_COLORS[word] == "yellow" else "white", font, anchor="mm")
    left, top, right, bottom = draw.textbbox(centre, word.upper(), font, anchor="mm")
    return sign_image, [left, top, right - left, bottom - top]


def _list_relations(annotation: dict[str, Any], objects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def is_left_of(first: dict[str, Any], other: dict[str, Any]) -> bool:
        return bool(first["box"][0] + first["box"][2] <= other["box"][0])

    return [
        {"name": LEFT if is_left_of(annotation, other) else RIGHT, "object": index}
        for index, other in enumerate(objects)
        if is_left_of(annotation, other) or is_left_of(other, annotation)
    ]
