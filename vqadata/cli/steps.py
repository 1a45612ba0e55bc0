"""Generates a command for each step from its signature and docstring."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vqadata.cli.options import (
    SourceLoader,
    output_directory_options,
    print_lines,
    with_sources,
    write_dataset,
)
from vqadata.cli.variadic import VariadicCommand
from vqadata.steps import registry

if TYPE_CHECKING:
    from vqadata.core.dataset import Dataset
    from vqadata.steps.step import StepDefinition, StepOption

DEFAULT_METHODS = {"split": "changing-prior"}


class FamilyGroup(click.Group):
    """The command group of a step family, such as `split`, with a subcommand for each method."""

    def __init__(self, family: str) -> None:
        super().__init__(
            family, help=registry.describe_family(family), subcommand_metavar="METHOD SOURCE... -o DIR"
        )
        self.family = family

    def list_commands(self, ctx: click.Context) -> list[str]:
        return registry.list_methods(self.family)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return build_step_command(registry.find_step(f"{self.family} {cmd_name}"))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        starts_with_source = bool(args) and (Path(args[0]).exists() or "://" in args[0])
        if starts_with_source and self.family in DEFAULT_METHODS and args[0] not in self.list_commands(ctx):
            args = [DEFAULT_METHODS[self.family], *args]
        return super().parse_args(ctx, args)


def build_step_command(step: StepDefinition) -> click.Command:
    def run_step(load: SourceLoader, output: Path, overwrite: bool, **arguments: Any) -> None:
        options = step.validate_options(
            {name: value for name, value in arguments.items() if value not in (None, ())}
        )

        def build_dataset() -> Dataset:
            data = step.run(load(), **options)
            print_lines(data.history[-1].summary)
            return data

        write_dataset(build_dataset, output, overwrite)

    command = click.command(step.name.split()[-1], cls=VariadicCommand, help=step.description)(
        with_sources(output_directory_options(run_step))
    )
    step_options = [_build_click_option(option) for option in step.options.values()]
    if "seed" not in step.options:  # so that one script can pass --seed to every step
        step_options.append(click.Option(["--seed"], hidden=True, expose_value=False))
    command.params[1:1] = step_options
    return command


def _build_click_option(option: StepOption) -> click.Option:
    flag = "--" + option.name.replace("_", "-")
    if option.annotation is bool:
        declaration = f"{flag}/--no-{flag[2:]}" if option.default else flag
        return click.Option([declaration], is_flag=True, default=option.default, help=option.help)
    default = None if option.is_required or option.default in (None, ()) else option.default
    return click.Option(
        [flag], type=str, metavar=option.metavar, required=option.is_required, multiple=option.is_repeatable,
        help=option.help + (f"  [default: {default}]" if default is not None else ""),
    )  # fmt: skip
