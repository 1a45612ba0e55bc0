from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vqadata.cli.options import output_directory_options, print_lines, split_key_values, write_dataset
from vqadata.errors import format_count

if TYPE_CHECKING:
    from vqadata.core.dataset import Dataset


def _parse_parameters(
    context: click.Context, parameter: click.Parameter, entries: tuple[str, ...]
) -> dict[str, Any]:
    """Click callback for `--set`. A repeated key, or a value such as `[a, b]`, gives a list."""
    values: dict[str, list[str]] = {}
    for key, value in split_key_values(parameter, entries):
        is_list = value.startswith("[") and value.endswith("]")
        items = (
            [item.strip(" '\"") for item in value[1:-1].split(",") if item.strip()] if is_list else [value]
        )
        values.setdefault(key, []).extend(items)
    return {key: items[0] if len(items) == 1 else items for key, items in values.items()}


@click.command("build", context_settings={"allow_extra_args": True})
@click.argument("recipe")
@output_directory_options
@click.option(
    "--set", "parameters", multiple=True, metavar="KEY=VALUE", callback=_parse_parameters,
    help="A value for one of the recipe's parameters. Repeat a key to give a list.",
)  # fmt: skip
def command(recipe: str, output: Path, overwrite: bool, parameters: dict[str, Any]) -> None:
    """Run a recipe: a YAML file, or one that `vqadata recipes` lists.

    A bundled recipe runs on your own files with `--set source=PATH`.
    """
    if extra_arguments := click.get_current_context().args:  # other commands take their sources this way
        raise click.UsageError(
            f"build takes only a recipe. Give data as a parameter: --set source={extra_arguments[0]}"
        )

    from vqadata.recipe.build import match_recipe_files, run_recipe, write_outputs
    from vqadata.recipe.parser import read_recipe
    from vqadata.storage.s3 import parse_s3_url

    parsed_recipe = read_recipe(recipe, parameters)

    def build_dataset() -> Dataset:
        data = run_recipe(parsed_recipe)
        for record in data.history[len(data.history) - len(parsed_recipe.steps) :]:
            heading = f"{record.name}: {format_count(record.rows_out, 'row')}"
            print_lines([heading, *(f"  {line}" for line in record.summary)])
        return data

    write_dataset(
        build_dataset,
        output,
        overwrite,
        partial(write_outputs, parsed_recipe),
        partial(match_recipe_files, parsed_recipe),
    )
    print_lines(f"Wrote {parse_s3_url(output / name) or output / name}." for name in parsed_recipe.outputs)
