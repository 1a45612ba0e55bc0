from pathlib import Path
from typing import TYPE_CHECKING

import click

from vqadata.cli.options import output_directory_options, print_lines, write_dataset

if TYPE_CHECKING:
    from vqadata.core.dataset import Dataset

REPORT_FILENAME = "report.html"


@click.command("demo")
@output_directory_options
@click.option("--scenes", default=3000, metavar="N", help="The number of images to render.")
@click.option("--seed", default=0, metavar="N", help="The same seed gives the same data.")
def command(output: Path, overwrite: bool, scenes: int, seed: int) -> None:
    """Generate a synthetic dataset, re-split it and audit it, offline.

    The images show shapes and signs, and the questions have injected answer priors and word shortcuts.
    The output directory contains their changing-prior split, the images, and report.html.
    """
    import vqadata as vd

    def build_dataset() -> Dataset:
        data = vd.demo(scenes=scenes, seed=seed)
        print_lines(line for record in data.history for line in record.summary)
        return data

    def write_report(data: Dataset, directory: Path) -> None:
        audit = vd.audit(data, name="demo")
        audit.save(directory / REPORT_FILENAME)
        print_lines([audit.verdict[0].text])

    write_dataset(build_dataset, output, overwrite, write_report)
    print_lines([f"Wrote the audit report to {output / REPORT_FILENAME}."])
