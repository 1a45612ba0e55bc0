"""Options and output functions that all commands share."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import vqadata
from vqadata.errors import format_count
from vqadata.progress import suspend_progress
from vqadata.storage.checksums import hash_in_background
from vqadata.threads import THREAD_COUNT

if TYPE_CHECKING:
    from vqadata.core.dataset import Dataset
    from vqadata.storage.ownership import OwnershipCheck

type SourceLoader = Callable[..., Dataset]
type CommandHandler = Callable[..., None]

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def parse_key_values(
    context: click.Context, parameter: click.Parameter, entries: tuple[str, ...]
) -> dict[str, str]:
    """Click callback: convert repeated `KEY=VALUE` entries to a dict, rejecting conflicting values."""
    values: dict[str, str] = {}
    for key, value in split_key_values(parameter, entries):
        if values.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given as both {values[key]!r} and {value!r}. Keep one.")
    return values


def split_key_values(parameter: click.Parameter, entries: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not equals:
            flags = [flag for option in click.get_current_context().command.params for flag in option.opts]
            hint = " To include a column in the output, use --columns." if "--columns" in flags else ""
            raise click.BadParameter(f"{entry!r} is not of the form {parameter.metavar}.{hint}")
        yield key.strip(), value


def combine_options(
    *options: Callable[[CommandHandler], CommandHandler],
) -> Callable[[CommandHandler], CommandHandler]:
    """Return one decorator that adds `options` to a command, in the order given."""
    return lambda handler: functools.reduce(lambda inner, option: option(inner), reversed(options), handler)


loader_options = combine_options(
    click.option("--images", multiple=True, metavar="PATH", help="An image directory or zip. Repeatable."),
    click.option(
        "--column", "column_mapping", multiple=True, metavar="NAME=HEADER", callback=parse_key_values,
        help="Read the column NAME (question, answer, image, ...) from the source's HEADER. `a+b` is a "
        "composite id, and `metadata.task` is a nested field. Repeatable.",
    ),
    click.option(
        "--group", multiple=True, metavar="COLUMN",
        help="Keep rows with the same value of COLUMN in the same split. Repeatable.",
    ),
    click.option("--format", metavar="NAME", help="The reader to use. By default it is detected."),
    click.option("--default-split", metavar="NAME", help="The split of sources whose own cannot be told."),
    click.option("--encoding", metavar="NAME", help="The encoding of text sources, if it is not UTF-8."),
    click.option(
        "--no-header", is_flag=True,
        help="The tables have no header row. Use --column NAME=POSITION, where the first column is 1.",
    ),
    click.option(
        "--drop-invalid", is_flag=True, help="Drop a table's malformed rows and record the reasons."
    ),
    click.option(
        "--word-lists", metavar="FILE",
        help="A TOML file of yes, no, how_many and numbers, for a language that is not bundled.",
    ),
    click.option(
        "--exact-copies", is_flag=True,
        help="Link only identical, resized and recompressed images, and not cropped or edited ones.",
    ),
)  # fmt: skip
#: The argument of `vqadata.load` for each parameter that `loader_options` declares.
_LOAD_ARGUMENTS = {"column_mapping": "columns", "group": "groups"} | {
    name: name
    for name in (
        "images",
        "format",
        "default_split",
        "encoding",
        "no_header",
        "drop_invalid",
        "word_lists",
        "exact_copies",
    )
}
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace an output directory that vqadata wrote."
)
output_directory_options = combine_options(
    click.option(
        "-o", "--output", required=True, metavar="DIR", type=click.Path(path_type=Path),
        help="The output directory.",
    ),
    overwrite_option,
)  # fmt: skip


def pop_load_options(parameters: dict[str, Any]) -> dict[str, Any]:
    """Remove the values of `loader_options` from `parameters`, and return them as arguments of `load`."""
    return {argument: parameters.pop(name) for name, argument in _LOAD_ARGUMENTS.items()}


def with_sources(handler: CommandHandler) -> CommandHandler:
    """Add the `SOURCE...` argument and the loader options. See `with_source_options`."""
    return click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)(
        with_source_options(handler)
    )


def with_source_options(handler: CommandHandler) -> CommandHandler:
    """Add the loader options to a command that declares its own `sources` argument.

    In place of those parameters, `handler` receives a function that loads the sources, so that it can
    validate its other arguments first.
    """

    @loader_options
    @functools.wraps(handler)
    def call_with_loader(sources: tuple[str, ...], **command_options: Any) -> None:
        load_options = pop_load_options(command_options)

        def load(**other_options: Any) -> Dataset:
            return vqadata.load(*sources, **load_options | other_options)

        with hash_in_background(map(Path, sources[:THREAD_COUNT])):
            handler(load, **command_options)

    return call_with_loader


def write_dataset(
    build_dataset: Callable[[], Dataset],
    output: Path,
    overwrite: bool,
    write_extra_files: Callable[[Dataset, Path], object] | None = None,
    ownership: OwnershipCheck | None = None,
) -> None:
    """Validate `output`, then call `build_dataset`, save its result and print the sizes.

    `write_extra_files(data, directory)` adds files to the same atomic write, and `ownership` identifies
    the files of a previous output that may be replaced.
    """
    from vqadata.core import store
    from vqadata.storage.atomic import check_replaceable
    from vqadata.storage.s3 import parse_s3_url

    check_replaceable(output, overwrite, store.match_dataset_files)
    data = build_dataset()
    write_extra = functools.partial(write_extra_files, data) if write_extra_files else None
    store.save_dataset(data, output, overwrite, write_extra, ownership)
    if len(data):
        sizes = ", ".join(f"{name} {row_count:,}" for name, row_count in data.splits.items())
        contents = f"{format_count(len(data), 'question')} ({sizes})"
    else:
        image_count = data.images.select("image_id").collect().height
        contents = f"{format_count(image_count, 'image')} and no questions"
    message = f"Wrote {contents} to {parse_s3_url(output) or output}."
    if len(data.dropped):
        message += f" Its dropped table has {format_count(len(data.dropped), 'row')}."
    print_lines([message])


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    """Print `lines`, to standard error if `err`. Control characters are escaped, as they may be user data."""
    for line in lines:
        with suspend_progress():
            click.echo(_CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], line), err=err)


def print_raw(text: str) -> None:
    """Write `text` to standard output as UTF-8, without escaping, for another program to read."""
    with suspend_progress():
        click.echo(text.encode(), nl=False)
