"""Render a stage as a Label Studio labelling configuration, and a task as the data that fills it.

Text from users and workers goes only into `Text` tags, which do not interpret HTML.
"""

from collections.abc import Mapping
from html import escape
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from vqadata.annotate.stage import CANDIDATES, IMAGE_ID, NOT_POSSIBLE, FormField, Stage
from vqadata.annotate.task_engine import AnnotationTask

_STYLE = """
.rules { margin-bottom: 12px; padding: 8px 12px; border-left: 4px solid #4c78a8; background: #4c78a81a; }
.shown .lsf-richtext__container { font-size: 18px; }
.candidates .lsf-choice { margin: 0 6px 6px 0; padding: 4px; border: 1px solid #8886; border-radius: 4px; }
.candidates img { width: 128px; height: 96px; object-fit: contain; }
"""


def render_label_config(stage: Stage, has_image: bool) -> str:
    root = Element("View")
    SubElement(root, "Style").text = _STYLE
    SubElement(root, "Header", value=stage.heading, size="3")
    header = SubElement(root, "View", className="rules")
    for line in stage.instructions:
        SubElement(header, "Header", value=line, style="margin: 2px 0; font-size: 15px; font-weight: 400")
    row = SubElement(root, "View", style="display: flex; flex-wrap: wrap; gap: 8px 24px")
    if has_image:
        width = 280 if stage.has_candidates else 480
        container = SubElement(row, "View", style=f"flex: 0 1 {width}px; min-width: 0")
        SubElement(container, "Image", name="picture", value="$picture", zoom="true", zoomControl="true")
    form = SubElement(row, "View", style="flex: 1 1 300px; min-width: 0")
    for name, label in stage.input_labels.items():
        _add_label(form, label)
        SubElement(SubElement(form, "View", className="shown"), "Text", name=name, value=f"${name}")
    target = "picture" if has_image else next(iter(stage.input_labels))
    for field in stage.all_fields:
        _add_control(root if field.selects_image else form, field, target, field.required and not stage.flag)
    indent(root)
    return tostring(root, encoding="unicode")


def build_task_data(task: AnnotationTask, image_urls: Mapping[str, str]) -> dict[str, Any]:
    """Return all data that a worker's browser receives: no source ids, filenames or undisplayed answers."""
    data: dict[str, Any] = {"key": task.key, **{name: task.inputs[name] for name in task.stage.input_labels}}
    if task.inputs[IMAGE_ID] in image_urls:
        data["picture"] = image_urls[task.inputs[IMAGE_ID]]
    if task.stage.has_candidates:
        data[CANDIDATES] = [
            {"value": str(number), "html": f'<img src="{escape(image_urls[image_id])}" alt="{number}"/>'}
            for number, image_id in enumerate(task.inputs[CANDIDATES], 1)
        ] + [{"value": NOT_POSSIBLE}]
    return data


def _add_label(parent: Element, text: str) -> None:
    SubElement(parent, "Header", value=text, style="margin: 10px 0 2px; font-size: 14px; font-weight: 600")


def _add_control(parent: Element, field: FormField, target: str, required: bool) -> None:
    _add_label(parent, field.prompt)
    attributes = {"name": field.name, "toName": target}
    if required:
        attributes |= {"required": "true", "requiredMessage": f"Please fill this in: {field.prompt}"}
    if field.selects_image:
        container = SubElement(parent, "View", className="candidates")
        SubElement(
            container, "Choices", attributes, value=f"${CANDIDATES}", choice="single-radio", showInline="true"
        )
    elif field.options:
        # An optional choice uses checkboxes, because a radio button cannot be cleared.
        choice_type = "single-radio" if required else "single"
        show_inline = str(max(map(len, field.options)) < 10).lower()
        choices = SubElement(parent, "Choices", attributes, choice=choice_type, showInline=show_inline)
        for option in field.options:
            # With Label Studio's default hotkeys, key 1 would select the option "0".
            SubElement(choices, "Choice", {"hotkey": option} if len(option) == 1 else {}, value=option)
    else:
        SubElement(
            parent, "TextArea", attributes, placeholder=field.placeholder, rows="1", maxSubmissions="1",
            editable="true", showSubmitButton="false",
        )  # fmt: skip
