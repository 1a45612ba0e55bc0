"""The export formats. Other packages add theirs under the entry point group `vqadata.exporters`."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

from vqadata.core.registry import Registry
from vqadata.errors import InputError
from vqadata.exporters.base import Exporter, FormatOption
from vqadata.exporters.hub_names import validate_licence_id, validate_repository_name


def _import_lazily(target: str) -> Callable[..., Any]:
    """Return a proxy for the function `module:name` of vqadata, so that help needs no heavy import."""
    return lambda *arguments: pkgutil.resolve_name(f"vqadata.{target}")(*arguments)


_HUB = Exporter(
    description="Parquet with embedded images, a dataset card and Croissant metadata",
    write=_import_lazily("hub.repository:write_repository"),
    options=("columns", "name", "license", "card", "previous"),
    images="embedded",
    is_published=True,
)
_LLAVA = Exporter(
    description="LLaVA's conversations",
    write=_import_lazily("exporters.conversations:write_conversations"),
    suffix=".json",
    other_suffixes=(".jsonl",),
    options=("partial_conversations",),
    list_inline_images=_import_lazily("exporters.conversations:list_inline_images"),
    stores_links=True,
)
_BUILT_IN = {
    "hub": _HUB,
    "lmms-eval": replace(
        _HUB,
        description="A Hub export with an lmms-eval task for each split",
        write=_import_lazily("hub.repository:write_lmms_eval_repository"),
    ),
    "vqa": Exporter(
        description="VQA's questions, annotations and pairs, for the official evaluator",
        write=_import_lazily("exporters.vqa:write_vqa"),
        stores_links=True,
    ),
    "vqa-cp": Exporter(
        description="VQA-CP's top-level lists, with coco_split",
        write=_import_lazily("exporters.vqa:write_vqa_cp"),
        stores_links=True,
    ),
    "training": Exporter(
        description="Answer vocabulary, soft targets and per-type priors, from train only",
        write=_import_lazily("exporters.training:write_training"),
        options=("min_count",),
        images="unused",
    ),
    "llava": _LLAVA,
    "llava-next": replace(_LLAVA, description="LLaVA's conversations, with a list for several images"),
    "messages": replace(
        _LLAVA, description="Chat messages with role and content", suffix=".jsonl", other_suffixes=(".json",)
    ),
    "vlmevalkit": Exporter(
        description="VLMEvalKit's TSV, with the images in base64",
        write=_import_lazily("exporters.vlmevalkit:write_vlmevalkit"),
        stores_links=True,
        suffix=".tsv",
        images="embedded",
    ),
    "jsonl": Exporter(
        description="The question table as JSON Lines",
        write=_import_lazily("exporters.tables:write_jsonl"),
        suffix=".jsonl",
        options=("columns",),
    ),
    "csv": Exporter(
        description="The question table as CSV, with lists as JSON",
        write=_import_lazily("exporters.tables:write_csv"),
        suffix=".csv",
        options=("columns",),
    ),
    "parquet": Exporter(
        description="The question table as Parquet",
        write=_import_lazily("exporters.tables:write_parquet"),
        suffix=".parquet",
        options=("columns",),
    ),
}
EXPORTERS = Registry("export format", "vqadata.exporters", _BUILT_IN)


def validate_options(to: str, **options: object) -> None:
    """Raise `InputError` if an option that is not None does not apply to the format `to`."""
    for option in get_args(FormatOption.__value__):
        if options.get(option) is not None and option not in EXPORTERS[to].options:
            formats = ", ".join(name for name, exporter in EXPORTERS.items() if option in exporter.options)
            raise InputError(f"--{option.replace('_', '-')} has no effect on {to}. It applies to {formats}.")
    if options["name"] is not None:
        validate_repository_name(str(options["name"]))
    if options["license"] is not None:
        validate_licence_id(str(options["license"]))
