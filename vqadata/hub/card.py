"""The dataset card of a Hub export."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
import yaml

from vqadata.annotate.provenance import describe_model_stages
from vqadata.core.card import build_default_config
from vqadata.core.dataset import Dataset
from vqadata.core.schema import IS_LABELLED
from vqadata.core.version import __version__
from vqadata.errors import format_count
from vqadata.exporters.base import ExportContext
from vqadata.formats.base import Reader
from vqadata.formats.registry import discover_readers
from vqadata.hub.card_columns import describe_column
from vqadata.hub.card_metadata import CardMetadata
from vqadata.hub.provenance import WITHHELD, RebuildScript, Redactor
from vqadata.report.formatting import truncate_text
from vqadata.text.tables import escape_markdown, format_markdown_table

_SIZE_CATEGORIES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B")
_USAGE = '```python\nfrom datasets import load_dataset\n\ndata = load_dataset("{name}")\n```'
_MAX_LISTED_INPUTS = 20
_MAX_EXAMPLE_LENGTH = 200


@dataclass(frozen=True)
class HubCard:
    """All statistics come from `data`, the published rows, so none depends on a withheld answer.

    Of the source's history, only step names, row counts and options are shown: results may quote rows.
    """

    data: Dataset
    context: ExportContext
    #: The columns of the Parquet shards, including the image features.
    columns: tuple[str, ...]
    metadata: CardMetadata

    def render_text(self, statistics: list[str]) -> str:
        """Return the card's Markdown, with the sections `statistics` after the description of the data."""
        sections = [
            f"# {escape_markdown(self._title)}",
            _format_author_text(self.metadata.description),
            self._description,
            self._render_model_stages(),
            _USAGE.format(name=self.context.name or "OWNER/NAME"),
            self._render_example(),
            _render_section("Intended use", _format_author_text(self.metadata.intended_use)),
            _render_section("Limitations", _format_author_text(self.metadata.limitations)),
            self._render_splits(),
            self._render_columns(),
            *statistics,
            self._render_sources(),
            _render_section("Citation", _format_code_block(self.metadata.citation)),
            self._render_provenance(),
        ]
        return "\n\n".join(filter(None, sections)) + "\n"

    def get_schema_org_properties(self) -> dict[str, Any]:
        """Return the card's title, description, licence and citations, for Croissant metadata."""
        return {
            "name": self._title,
            "description": self.metadata.description.strip() or self._description,
            "inLanguage": self.metadata.language_codes,
            "license": self.context.license,
            "url": self.context.name and f"https://huggingface.co/datasets/{self.context.name}",
            "citeAs": self.metadata.citation.strip()
            or "\n".join(reader.citation for reader in self._credited_readers if reader.citation),
        }

    @property
    def _title(self) -> str:
        return (
            self.metadata.title or (self.context.name or "").partition("/")[2] or "Visual question answering"
        )

    @cached_property
    def _description(self) -> str:
        image_count = self.data.select(pl.col("image_id").drop_nulls().n_unique()).item()
        kind = "A synthetic" if self.context.source.metadata.synthetic else "A"
        note = " The images are not included." if image_count and "image" not in self.columns else ""
        return (
            f"{kind} visual question answering dataset of {format_count(len(self.data), 'question')} about "
            f"{format_count(image_count, 'image')}, built with vqadata {__version__}.{note}"
        )

    @cached_property
    def _credited_readers(self) -> list[Reader]:
        readers = map(discover_readers().get, self.context.source.metadata.formats)
        return [reader for reader in readers if reader and reader.credit]

    def render_front_matter(self, shards: dict[str, list[str]], digest: str) -> str:
        # The shard count in the pattern excludes other shards that the repository may contain.
        files = [
            {"split": split, "path": f"data/{split}-*-of-{len(names):05}.parquet"}
            for split, names in shards.items()
        ]
        fields = {
            "pretty_name": self._title,
            **({"license": self.context.license} if self.context.license else {}),
            **({"language": self.metadata.language_codes} if self.metadata.language_codes else {}),
            "task_categories": ["visual-question-answering"],
            "size_categories": [_SIZE_CATEGORIES[max(0, len(str(len(self.data))) - 3)]],
            "tags": ["vqadata", "synthetic"] if self.context.source.metadata.synthetic else ["vqadata"],
            "configs": [build_default_config(files, digest)],
        }
        return f"---\n{yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)}---"

    def _render_model_stages(self) -> str:
        """State which rows are model-written or model-labelled, even if the column is withheld."""
        source = self.context.source
        sentences = describe_model_stages(source.where(source.in_split(self.context.split)))
        return escape_markdown(" ".join(sentences))

    def _render_splits(self) -> str:
        counts = self.data.questions.group_by("split").agg(
            pl.col("image_id").drop_nulls().n_unique(), IS_LABELLED.sum()
        )
        split_counts = counts.collect().rows_by_key("split", unique=True)
        rows = []
        for split, row_count in self.data.splits.items():
            image_count, labelled_count = split_counts[split]
            labelled = "withheld" if split in self.context.hide_answers else f"{labelled_count:,}"
            rows.append([split, f"{row_count:,}", f"{image_count:,}", labelled])
        blocks = [
            "## Splits",
            format_markdown_table([["Split", "Questions", "Images", "With answers"], *rows]),
        ]
        if hidden := [split for split in self.data.splits if split in self.context.hide_answers]:
            blocks.append(
                f"The publisher scores predictions for {escape_markdown(', '.join(hidden))}. Submit them as "
                '`[{"question_id": ..., "answer": ...}]`.'
            )
        return "\n\n".join(blocks)

    def _render_example(self) -> str:
        """Show the first row of the first split: one with an answer, if there is any."""
        questions = self.data.questions.filter(pl.col("split") == next(iter(self.data.splits)))
        rows = questions.filter(IS_LABELLED).head(1).collect()
        row = (rows if len(rows) else questions.head(1).collect()).row(0, named=True)
        cells = [
            [name, truncate_text(str(value), _MAX_EXAMPLE_LENGTH)]
            for name, value in row.items()
            if value not in (None, []) and not isinstance(value, bytes)
        ]
        return "## Example\n\n" + format_markdown_table([["Column", "Value"], *cells], text_column_count=2)

    def _render_columns(self) -> str:
        rows = [
            [name, self.metadata.columns.get(name) or describe_column(self.data, name)]
            for name in self.columns
        ]
        return "## Columns\n\n" + format_markdown_table(
            [["Column", "Description"], *rows], text_column_count=2
        )

    def _render_sources(self) -> str:
        paragraphs = ["## Sources and licences"]
        if self._credited_readers:
            rows = [
                [str(reader.credit), reader.licence or "Not stated in its files", reader.citation or ""]
                for reader in self._credited_readers
            ]
            paragraphs.append(
                format_markdown_table([["Source", "Licence", "Citation"], *rows], text_column_count=3)
            )
        if self.context.license:
            paragraphs.append(f"This dataset is published under {escape_markdown(self.context.license)}.")
        else:
            paragraphs.append("The publisher has named no licence for this dataset.")
        if not self.context.source.metadata.synthetic:
            paragraphs[-1] += " The terms of its sources still apply, and images may have terms of their own."
        # The checksum of a file with hidden answers would confirm a guess of them.
        if (inputs := self.context.source.metadata.inputs) and not self.context.hide_answers:
            rows = [
                [self._redactor.redact(file.location), file.sha256] for file in inputs[:_MAX_LISTED_INPUTS]
            ]
            if len(inputs) > _MAX_LISTED_INPUTS:
                rows.append([f"and {len(inputs) - _MAX_LISTED_INPUTS:,} more", ""])
            paragraphs.append(format_markdown_table([["Input file", "SHA-256"], *rows], text_column_count=2))
        return "\n\n".join(paragraphs)

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(self.context.source, self.context.omitted_columns)

    def _render_provenance(self) -> str:
        rows = [
            [
                step.name,
                *(f"{count:,}" if step.rows_in else "" for count in (step.rows_out, step.rows_dropped)),
            ]
            for step in self.context.source.metadata.steps
        ]
        steps = format_markdown_table([["Step", "Rows after", "Rows dropped"], *rows])
        return f"## Provenance\n\n{steps}\n\n{self._render_rebuild_commands()}"

    def _render_rebuild_commands(self) -> str:
        if self.context.hide_answers:
            return (
                "The steps' options are withheld, because rebuilding the dataset would restore its answers."
            )
        script = RebuildScript(self._redactor)
        directory = script.add_history(self.context.source.history)
        if not script.is_complete or not directory:
            return "It was created or edited in Python, so no command rebuilds it."
        export_command = shlex.join(["vqadata", "export", directory, *self._list_export_flags(), "-o", "hub"])
        block = _format_code_block("\n".join([*script.lines, export_command]))
        lead_in = "These commands rebuild it"
        if self.context.source.metadata.inputs:
            lead_in += ", with the source files in the current directory"
        if WITHHELD in block:
            lead_in += f", once each {WITHHELD} is replaced by its private value"
        if self.context.pseudonym_columns:
            lead_in += ", except for its pseudonyms"
        return f"{lead_in}:\n\n{block}"

    def _list_export_flags(self) -> list[str]:
        values = {
            "--to": self.context.format,
            "--split": self.context.split,
            "--columns": ",".join(self.context.columns),
            "--name": self.context.name,
            "--license": self.context.license,
        }
        flags = [argument for flag, value in values.items() if value for argument in (flag, value)]
        return flags if self.context.images else [*flags, "--no-images"]


def _render_section(title: str, text: str) -> str:
    return f"## {title}\n\n{text}" if text else ""


def _format_author_text(text: str | list[str]) -> str:
    """Return the author's Markdown, with HTML as plain text. A list becomes bullet points."""
    markdown = text if isinstance(text, str) else "\n".join(f"- {' '.join(item.split())}" for item in text)
    return re.sub(r"<(?!https?://)", "&lt;", markdown.strip())


def _format_code_block(text: str) -> str:
    """Indent `text`, so that it is never parsed as markup."""
    return textwrap.indent("\n".join(text.strip().splitlines()), "    ")
