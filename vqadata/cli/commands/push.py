from typing import Any

import click

from vqadata.cli.options import SourceLoader, pop_load_options, print_lines, with_source_options
from vqadata.cli.publishing import format_size, publishing_options, to_export_arguments


@click.command("push")
@click.argument("sources", metavar="DIR", nargs=-1, required=True)
@click.argument("repository", metavar="OWNER/NAME")
@with_source_options
@click.option("--public", is_flag=True, help="Make a new repository public. By default it is private.")
@click.option("--dry-run", is_flag=True, help="List the files and columns, without uploading.")
@click.option("--tag", metavar="VERSION", help="Tag the commit with a new version, such as v2.0.")
@click.option("--replace-card", is_flag=True, help="Replace a card that was written or edited on the Hub.")
@click.option(
    "--replace-pseudonyms", is_flag=True, help="Push although the previous release used another secret key."
)
@publishing_options
def command(
    load: SourceLoader, repository: str, public: bool, dry_run: bool, tag: str | None, **options: Any
) -> None:
    """Publish a dataset, or a Hub export, on the Hugging Face Hub.

    A push is one commit, so a failed push changes nothing. Log in first with `hf auth login`.
    """
    from vqadata.errors import InputError
    from vqadata.hub.card_merge import GENERATED_CARD_FILENAME
    from vqadata.hub.push import find_hub_export, push, validate_target

    validate_target(repository, tag)
    parameters = click.get_current_context().params
    first_source, *other_sources = parameters["sources"]
    is_exported = find_hub_export(first_source) is not None
    has_loader_options = any(pop_load_options(dict(parameters)).values())
    if is_exported and (other_sources or has_loader_options):
        raise InputError(
            f"{first_source} is exported already, so it takes no other sources or source options."
        )
    result = push(
        first_source if is_exported else load(),
        repository,
        public=public,
        dry_run=dry_run,
        tag=tag,
        **to_export_arguments(options),
    )
    manifest = result.export
    lines = [f"{format_size(size):>10}  {name}" for name, size in manifest.files.items()] if dry_run else []
    lines += [f"Columns: {', '.join(manifest.columns)}.", *manifest.describe_omissions()]
    lines += manifest.describe_leakage()
    if result.kept_card:
        lines.append(
            f"Kept the hand-written card, and wrote the generated one to {GENERATED_CARD_FILENAME}. "
            "--replace-card replaces it."
        )
    version = f" as {tag}" if tag else ""
    if result.removed:
        lines.append(f"Removed stale files of the previous push: {', '.join(result.removed)}.")
    if dry_run:
        visibility = "public" if public else "private"
        target = f"{repository}{version}, {visibility} if new"
        lines.append(f"Would push {manifest.size_summary} to {target}. Nothing was sent.")
    else:
        visibility = "private" if result.private else "public"
        lines.append(f"Pushed {manifest.size_summary} to {result.url}{version}, which is {visibility}.")
    print_lines(lines)
