"""The `vqadata` command."""

import importlib
import io
import logging
import pkgutil
import sys
from contextlib import nullcontext
from typing import Any

import click

from vqadata.cli import commands
from vqadata.cli.options import print_lines
from vqadata.cli.steps import FamilyGroup
from vqadata.core.version import __version__
from vqadata.errors import VqadataError, format_unknown_name
from vqadata.progress import logger, report_progress
from vqadata.steps.registry import FAMILIES


class _StderrHandler(logging.Handler):
    """Prints log records to standard error, without disturbing the progress display."""

    def emit(self, record: logging.LogRecord) -> None:
        print_lines([record.getMessage()], err=True)


class LazyCommandGroup(click.Group):
    """Imports each command from `commands` on demand, and converts errors to messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(
            [*FAMILIES, *(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))]
        )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in FAMILIES:
            return FamilyGroup(cmd_name)
        if cmd_name not in self.list_commands(ctx):
            ctx.fail(format_unknown_name("command", cmd_name, self.list_commands(ctx)))
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"{commands.__name__}.{module}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode every character
            sys.stdout.reconfigure(errors="backslashreplace")
        logger.addHandler(handler := _StderrHandler())
        logger.setLevel(logging.INFO)
        is_help_request = not {*ctx.args}.isdisjoint(ctx.help_option_names)
        try:
            with nullcontext() if is_help_request else report_progress("Working"):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (VqadataError, OSError) as error:
            print_lines([f"Error: {error}"], err=True)
            sys.exit(error.exit_code if isinstance(error, VqadataError) else 2)
        except KeyboardInterrupt:
            print_lines(["Interrupted."], err=True)
            sys.exit(130)
        finally:
            logger.removeHandler(handler)


@click.group(
    "vqadata",
    cls=LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="vqadata")
def main() -> None:
    """Build, rebalance, re-split and audit visual question answering datasets.

    To get started, run `vqadata demo -o demo`. It needs no data and no network.
    """
