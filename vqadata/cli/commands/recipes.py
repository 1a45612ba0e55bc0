import click

from vqadata.cli.options import print_lines


@click.command("recipes")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the bundled recipes, or print one to read or copy."""
    from vqadata.errors import InputError, format_unknown_name
    from vqadata.recipe.document import YamlDocument
    from vqadata.recipe.parser import list_bundled_recipes
    from vqadata.text.tables import format_text_table

    recipes = list_bundled_recipes()
    if name is None:
        rows = [(key, YamlDocument.read(path).value["description"]) for key, path in recipes.items()]
        print_lines(format_text_table(rows, text_column_count=2))
    elif name in recipes:
        print_lines(recipes[name].read_text(encoding="utf-8").splitlines())
    else:
        raise InputError(format_unknown_name("recipe", name, recipes))
