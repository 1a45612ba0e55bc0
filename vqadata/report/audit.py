"""`audit`: measure a dataset, and return a report."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from vqadata.baselines.context import choose_metric
from vqadata.bias.audit_context import AuditContext
from vqadata.bias.baseline_scores import list_baseline_names, score_baselines
from vqadata.bias.contamination.overlaps import find_contamination
from vqadata.bias.defects import find_defects
from vqadata.bias.duplicate_keys import DuplicateKeys
from vqadata.bias.leakage import find_leakage
from vqadata.bias.model_comparison import AuditedModels
from vqadata.bias.priors import measure_priors
from vqadata.bias.probes import validate_debias_methods
from vqadata.bias.question_prefixes import build_prefix_tree
from vqadata.bias.shortcuts.mining import mine_shortcuts
from vqadata.core.dataset import Dataset
from vqadata.core.schema import IS_LABELLED
from vqadata.core.version import __version__
from vqadata.errors import InputError, format_examples, format_unknown_name
from vqadata.formats.load import Source, load
from vqadata.images.units import create_row_per_image, describe_moved_images, ensure_duplicates_marked
from vqadata.metrics.model_runs import PredictionSources
from vqadata.metrics.scorer import validate_metric
from vqadata.progress import logger, report_progress
from vqadata.report import overview
from vqadata.report.document import Report
from vqadata.report.examples import collect_examples, make_thumbnails
from vqadata.report.findings import Findings
from vqadata.report.formatting import truncate_text
from vqadata.report.limits import Limits, find_exceeded_limits
from vqadata.report.measures import MEASURES
from vqadata.report.redaction import redact_report
from vqadata.report.source_name import get_source_name
from vqadata.report.summary import build_verdict
from vqadata.report.terminal import format_audit

SECTIONS = ("priors", "baselines", "shortcuts", "leakage")
MAX_SPLITS = 100


class Audit(Report):
    """The result of `audit`. The fields of `findings`, such as `priors` and `baselines`, are its attributes.

    It prints as a short table, renders as the full report in a notebook, and saves as HTML or JSON.
    """

    def __init__(self, findings: Findings, thumbnails: dict[str, str] | None = None) -> None:
        self.findings = findings
        #: Data URLs by image id. They go into the page, and never into JSON.
        self.thumbnails = thumbnails or {}

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Audit:
        """Open an audit that was saved as JSON."""
        try:
            return cls(msgspec.json.decode(Path(path).read_bytes(), type=Findings))
        except msgspec.MsgspecError as error:
            raise InputError(f"{path} is not an audit: {error}. Write one with `audit --json`.") from error

    def __getattr__(self, name: str) -> Any:
        if name not in Findings.__struct_fields__:
            raise AttributeError(name)
        return getattr(self.findings, name)

    def over(self, limits: Limits) -> list[str]:
        """Return a message for each of `limits` that is exceeded, given as in `{"question-only": 40}`."""
        return find_exceeded_limits(self.findings, limits)

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self.findings))

    def to_html(self) -> str:
        from vqadata.report.page import render_audit_page

        return render_audit_page(self.findings, self.thumbnails)

    def summary(self) -> list[str]:
        return format_audit(self.findings)


def audit(
    data: Source,
    *,
    only: str | Iterable[str] | None = None,
    split: str | None = None,
    metric: str | None = None,
    against: Source | None = None,
    debias: str | Iterable[str] = (),
    blind_predictions: PredictionSources = (),
    predictions: PredictionSources = (),
    subset: bool = False,
    columns: Mapping[str, str] | None = None,
    ignore_prompts: bool = False,
    thumbnails: bool = True,
    name: str | None = None,
    seed: int = 0,
) -> Audit:
    """Measure how much of a dataset can be answered without the image, its shortcuts, and its leakage.

    Args:
        data: A dataset, or anything that `load` reads.
        only: Some of `priors`, `baselines`, `shortcuts` and `leakage`. By default, all.
        split: Audit this split alone.
        metric: How the baselines are scored. By default, the dataset's own.
        against: Another dataset, to search for this one's images and questions.
        debias: `rubi`, `lmh` or both: also train the multimodal probe against the question-only model.
        blind_predictions: The predictions of models that ran without the images, each scored as a blind
            baseline: files, directories of them, or a mapping from model names to predictions.
        predictions: The same for models that saw the images, to report their gain from vision.
        subset: Score the models on the questions that they all predict, even if others lack a prediction.
        columns: The predictions' headers for `question_id` and `answer`, if they are not recognised.
        ignore_prompts: Accept predictions whose prompts differ from their questions.
        thumbnails: Embed thumbnails of the example rows' images in the page.
        name: The report's title.
        seed: Determines the folds and the random splits.
    """
    sections = _parse_sections(only)
    name = truncate_text(name or get_source_name(data), 200)
    full_data = data = _load_source(data)
    validate_debias_methods(data, debias := _parse_names(debias))
    if split is not None:
        data = _select_split(data, split)
    if len(data.splits) > MAX_SPLITS:
        raise InputError(
            f"The audit compares every two splits, and takes up to {MAX_SPLITS}, but there are "
            f"{len(data.splits):,}: {format_examples(data.splits)}. "
            "Audit one with --split, or import with --as-split."
        )
    if metric:
        validate_metric(data, metric)
    models = None
    if blind_predictions or predictions:
        if "baselines" not in sections:
            raise InputError("--blind-predictions and --predictions need `baselines` in --only.")
        rows = full_data.select(IS_LABELLED & full_data.in_split(split)).to_series().to_numpy()
        models = AuditedModels.from_sources(
            full_data, blind_predictions, predictions, rows, [*list_baseline_names(), *MEASURES],
            metric=choose_metric(data, metric), split=split, subset=subset, columns=columns,
            ignore_prompts=ignore_prompts,
        )  # fmt: skip
    results: dict[str, Any] = {}
    other = None if against is None else _load_source(against, default_split="train")
    if other is not None:
        results["against"] = find_contamination(data, other, truncate_text(get_source_name(against), 200))
    if missing_files := "leakage" in sections and describe_moved_images(data):
        logger.warning(missing_files)
    data = ensure_duplicates_marked(data)
    context = AuditContext(data if len(data) else create_row_per_image(data), seed=seed, metric=metric)
    with report_progress("Auditing"):
        results |= _measure_sections(context, sections, debias, models, has_questions=len(data) > 0)
    if missing_files:
        results["leakage"] = msgspec.structs.replace(results["leakage"], has_missing_files=True)
    findings = Findings(
        vqadata_version=__version__,
        name=name,
        seed=seed,
        synthetic=data.metadata.synthetic,
        splits=overview.measure_split_sizes(data),
        pictures=overview.count_images(data),
        classes={} if len(data) else overview.count_top_classes(data),
        history=overview.summarise_history(full_data),
        **results,
    )
    examples = collect_examples(context.data, findings)
    findings = msgspec.structs.replace(findings, verdict=build_verdict(findings, sections), examples=examples)
    return Audit(*redact_report(data, findings, make_thumbnails(data, findings, other) if thumbnails else {}))


def _measure_sections(
    context: AuditContext,
    sections: list[str],
    debias: list[str],
    models: AuditedModels | None,
    has_questions: bool,
) -> dict[str, Any]:
    results: dict[str, Any] = {}
    labelled = context.select_labelled() if has_questions and context.labelled.any() else None
    has_question_text = has_questions and context.data.select(pl.col("question").is_not_null().any()).item()
    if "priors" in sections and labelled:
        results["priors"] = measure_priors(labelled)
    if "priors" in sections and has_question_text:
        results["openings"] = build_prefix_tree(context.token_index)
    if "leakage" in sections:
        keys = DuplicateKeys(context)
        results["leakage"] = find_leakage(context, keys)
        if labelled:
            results["defects"] = find_defects(
                labelled, keys if labelled is context else DuplicateKeys(labelled)
            )
    if "shortcuts" in sections and labelled and has_question_text:
        results["shortcuts"], _ = mine_shortcuts(labelled)
    if "baselines" in sections and labelled:
        results["baselines"] = score_baselines(labelled, debias, models)
    return results


def _select_split(data: Dataset, split: str) -> Dataset:
    if len(data):
        return data.where(data.in_split(split))
    pool = create_row_per_image(data)
    selected = pool.where(pool.in_split(split)).questions
    return replace(data, images=data.images.join(selected, on="image_id", how="semi", maintain_order="left"))


def _load_source(source: Source, default_split: str | None = None) -> Dataset:
    is_path_list = isinstance(source, list | tuple) and all(isinstance(s, str | os.PathLike) for s in source)
    return load(*(source if is_path_list else [source]), default_split=default_split)


def _parse_names(names: str | Iterable[str]) -> list[str]:
    entries = [names] if isinstance(names, str) else names
    return list(dict.fromkeys(name.strip() for entry in entries for name in entry.split(",") if name.strip()))


def _parse_sections(only: str | Iterable[str] | None) -> list[str]:
    sections = _parse_names(only or SECTIONS)
    for section in sections:
        if section not in SECTIONS:
            raise InputError(f"--only: {format_unknown_name('section', section, SECTIONS)}")
    return sections
