"""Render the reference pages from signatures, docstrings and the bundled recipes."""

import inspect
import json
from collections.abc import Iterator, Sequence

import click

from generated.markdown import render_table
from generated.python_api import render_python_api
from vqadata.cli.main import main
from vqadata.core import schema
from vqadata.exporters.registry import EXPORTERS
from vqadata.formats.registry import discover_readers
from vqadata.recipe.document import YamlDocument
from vqadata.recipe.parser import list_bundled_recipes
from vqadata.recipe.step_lookup import find_recipe_step, list_recipe_step_names
from vqadata.sources.catalogue import load_catalogue
from vqadata.steps.registry import FAMILIES

_GENERATED_MARKER = "<!-- Written by `make generate`. -->"
_SOURCE_OPTIONS = ("images", "column_mapping", "group", "format")


def render_files() -> dict[str, str]:
    page_renderers = {
        "commands": _render_commands,
        "steps": _render_steps,
        "formats": _render_formats,
        "recipes": _render_recipes,
        "columns": _render_columns,
        "python": render_python_api,
    }
    return {
        f"{name}.md": "\n\n".join([_GENERATED_MARKER, *render_blocks()]) + "\n"
        for name, render_blocks in page_renderers.items()
    }


def _render_commands() -> Iterator[str]:
    root = click.Context(main, info_name="vqadata", show_default=True)
    yield "# Commands"
    yield (
        "Exit 0 is success, 1 a failed check, and 2 bad input or usage. Results go to standard output, and "
        f"progress to standard error. `{'`, `'.join(FAMILIES)}` run [steps](steps.md)."
    )
    yield (
        "`SOURCE...` is any mix of dataset directories, files, archives, directories of those, `https://`, "
        "`s3://` and `hf://` URLs, and `catalogue:NAME`. Every command that takes it also takes:"
    )
    yield _render_options(
        [
            parameter
            for parameter in main.get_command(root, "import").params
            if parameter.name in _SOURCE_OPTIONS
        ],
        root,
    )
    for context in _iter_command_contexts(root):
        command = context.command
        yield f"## {context.command_path.removeprefix('vqadata ')}"
        yield f"`{context.command_path} {' '.join(command.collect_usage_pieces(context))}`"
        yield inspect.cleandoc(command.help or "").replace("\b\n", "")
        source_options = (
            _SOURCE_OPTIONS if any(parameter.name == "column_mapping" for parameter in command.params) else ()
        )
        if options := [
            parameter
            for parameter in command.params
            if isinstance(parameter, click.Option) and parameter.name not in source_options
        ]:
            yield _render_options(options, context)


def _iter_command_contexts(parent: click.Context) -> Iterator[click.Context]:
    group = parent.command
    for name in group.list_commands(parent):
        if parent.parent or name not in FAMILIES:
            context = click.Context(group.get_command(parent, name), parent, name)
            yield from (
                _iter_command_contexts(context) if isinstance(context.command, click.Group) else [context]
            )


def _render_options(options: Sequence[click.Parameter], context: click.Context) -> str:
    records = filter(None, (option.get_help_record(context) for option in options))
    return render_table(
        ["Option", "Description"], ([f"`{flag}`", description] for flag, description in records)
    )


def _render_steps() -> Iterator[str]:
    yield "# Steps"
    yield (
        "A step has one definition and three interfaces: "
        "`vqadata split vqa-cp SOURCE -o DIR --part-groups`, "
        "`vd.split.vqa_cp(data, part_groups=True)`, and `- split vqa-cp: {part_groups: true}` in a "
        "[recipe](../recipes.md). `filter`, `sql` and the `annotate` steps are for recipes only."
    )
    for step in map(find_recipe_step, list_recipe_step_names()):
        yield f"## {step.name}"
        yield step.description
        rows = [
            [
                f"`--{option.name.replace('_', '-')} {option.metavar}".strip() + "`",
                "required" if option.is_required else _format_value(option.default),
                option.help,
            ]
            for option in step.options.values()
        ]
        if rows:
            yield render_table(["Option", "Default", "Description"], rows)


def _render_formats() -> Iterator[str]:
    yield "# Formats"
    yield "## Read"
    yield (
        "Each format is detected from file contents; `--format` overrides that. "
        "Synthetic test files are generated from the format's documentation."
    )
    yield render_table(
        ["Format", "Reads", "Metric", "Tested on", "Citation"],
        (
            [
                f"`{name}`",
                reader.description,
                _format_value(reader.metric),
                "real files" if reader.tested_on_real_files else "synthetic files",
                reader.citation or "",
            ]
            for name, reader in sorted(discover_readers().items())
        ),
    )
    yield "## Written by `export --to`"
    yield render_table(
        ["Format", "Contents"], ([f"`{name}`", exporter.description] for name, exporter in EXPORTERS.items())
    )
    yield "## Catalogue"
    yield render_table(
        ["Source", "Contents"],
        (
            [f"`catalogue:{name}`", entry.description + ("" if entry.confirmed else " (URL unverified)")]
            for name, entry in load_catalogue().items()
        ),
    )


def _render_recipes() -> Iterator[str]:
    yield "# Bundled recipes"
    yield "Run one with `vqadata build NAME -o DIR --set KEY=VALUE`, and read it with `vqadata recipes NAME`."
    rows = []
    for name, path in list_bundled_recipes().items():
        recipe = YamlDocument.read(path).value
        parameters = [
            f"**`{key}`**"
            if value is None
            else f"`{key}`" + (f" = {_format_value(value)}" if _format_value(value) else "")
            for key, value in recipe["parameters"].items()
        ]
        rows.append([f"`{name}`", recipe["description"], ", ".join(parameters)])
    yield render_table(["Recipe", "Builds", "Parameters (required ones in bold)"], rows)


def _render_columns() -> Iterator[str]:
    yield "# Columns"
    yield "Source columns that are not listed here are passed through unchanged."
    tables = {
        "Every question table": schema.REQUIRED_COLUMNS,
        "Optional question columns": schema.OPTIONAL_COLUMNS,
        "Image table": schema.IMAGE_COLUMNS,
    }
    for title, columns in tables.items():
        yield f"## {title}"
        yield render_table(
            ["Column", "Type", "Description"],
            ([f"`{name}`", str(column.dtype), column.description] for name, column in columns.items()),
        )
    added = {"question": schema.ADDED_QUESTION_COLUMNS, "image": schema.ADDED_IMAGE_COLUMNS}
    for table, descriptions in added.items():
        yield f"## Added to the {table} table by steps and readers"
        yield render_table(
            ["Column", "Description"],
            ([f"`{name}`", description] for name, description in descriptions.items()),
        )


def _format_value(value: object) -> str:
    if value is None or value is False or value in ("", (), []):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"
