from pathlib import Path
from typing import Any

import click

from vqadata.cli.options import loader_options, pop_load_options
from vqadata.cli.reports import emit_report, report_options, validate_report_paths


@click.command("compare")
@click.argument("before")
@click.argument("after")
@report_options
@loader_options
def command(
    before: str,
    after: str,
    html: Path | None,
    json: Path | None,
    only: tuple[str, ...],
    seed: int,
    **parameters: Any,
) -> None:
    """Audit two datasets, and show before and after side by side.

    BEFORE and AFTER are each a dataset directory, a file, a directory of files, a URL, or the output of
    `audit --json`.
    """
    import vqadata as vd
    from vqadata.core.manifest import is_dataset_directory
    from vqadata.report.document import is_report_json
    from vqadata.report.source_name import get_source_name

    validate_report_paths(html, json)
    load_options = pop_load_options(parameters)

    def load_audit(source: str) -> vd.Audit:
        if is_report_json(source):
            return vd.Audit.read(source)
        is_stored = is_dataset_directory(Path(source))
        overrides: dict[str, Any] = {"columns": None, "no_header": False} if is_stored else {}
        data = vd.load(source, **load_options | overrides)
        return vd.audit(data, only=only, thumbnails=False, name=get_source_name(source), seed=seed)

    emit_report(vd.compare(load_audit(before), load_audit(after)), html, json)
