"""The split and the configuration that a source's path implies."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.schema import normalise_split_name
from vqadata.errors import InputError, format_examples
from vqadata.formats.base import ReaderOutput, infer_split_from_name
from vqadata.sources.files import SourceFile

# The endings are listed, so that `testimony`, `value` and `device` name no split.
_COMPOUND_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:mini|sub|full)?(train|val|test|dev)(?:id|idation|ing)?"
    r"(?:s|sets?|data(?:set)?|split|idate|mini|small|full|all|rep|std|standard|qa|questions|val)?(?![a-z])"
)
_EVALUATION_WORD = re.compile(r"(?<![a-z])(?:eval(?:uation)?|hold[-_ ]?out|held[-_ ]?out)(?:set)?(?![a-z])")
# Visual Genome has no splits, and is used as training data beside the splits of other datasets.
_TRAINING_FORMATS = ("visual-genome",)
_CACHE_DIRECTORY = re.compile(r".*[0-9a-f]{16}.*")


def infer_split_from_path(file: SourceFile | str) -> str | None:
    """Like `infer_split_from_name`, but also for words such as `testset`, `minival` and `holdout`."""
    components = [file] if isinstance(file, str) else list(reversed(file.path.parts))
    for component in components:
        if split := infer_split_from_name(component):
            return split
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", component).lower()
        if splits := set(_COMPOUND_SPLIT_WORD.findall(words)):
            if len(splits) > 1:
                return None
            return "testmini" if "testmini" in words else normalise_split_name(splits.pop())
    return "test" if _EVALUATION_WORD.search(components[0].lower()) else None


def assign_source_splits(outputs: Sequence[ReaderOutput], default_split: str | None) -> list[ReaderOutput]:
    """Set each output's `split` from its path. Raise if some sources have a split and another has none."""
    outputs = [
        replace(output, split=output.split or infer_split_from_path(output.file) or default_split)
        for output in outputs
    ]
    known_splits: set[str] = set()
    unknown_names = []
    for output in outputs:
        if output.questions is None or not len(output.questions):
            continue
        if "split" in output.questions.columns and output.questions["split"].count():
            splits = set(output.questions["split"].drop_nulls().unique().cast(pl.String))
            # A stored dataset may have `train` only because that is the default.
            known_splits |= splits if output.origin is None or splits != {"train"} else set()
        elif output.split:
            known_splits.add(output.split)
        elif output.format not in _TRAINING_FORMATS:
            unknown_names.append(output.name)
    if known_splits and unknown_names:
        raise InputError(
            f"The split of {format_examples(unknown_names)} cannot be told, and the other sources have "
            f"{format_examples(sorted(known_splits))}. Pass --default-split NAME, or put the "
            "split in the file name or in a `split` column."
        )
    return outputs


def add_config_column(outputs: Sequence[ReaderOutput]) -> list[ReaderOutput]:
    """Add the slice `config` if several directories, such as `en/` and `fr/`, have files of one split."""
    directories = {
        index: _list_directories(output.file)
        for index, output in enumerate(outputs)
        if output.questions is not None and not isinstance(output.file, str)
    }
    if len({outputs[index].format for index in directories}) != 1:
        return list(outputs)
    shared_names = set.intersection(*map(set, directories.values()))
    configs = {
        index: "/".join(name for name in names if name not in shared_names)
        for index, names in directories.items()
    }
    # Without a split, equal file names show that the directories are versions of one dataset.
    versions = {
        (outputs[index].default_split or outputs[index].label, name) for index, name in configs.items()
    }
    if max(Counter(key for key, config in versions if config).values(), default=0) < 2:
        return list(outputs)
    return [_set_config(output, configs.get(index)) for index, output in enumerate(outputs)]


def _list_directories(file: SourceFile) -> list[str]:
    """List the directories above `file`, on disk and in its archive, that do not name a split or a cache."""
    names = list(file.container.absolute().parent.parts)
    names += (file.member_path or "").split("/")[:-1]
    return [
        name
        for name in names
        if not _COMPOUND_SPLIT_WORD.fullmatch(re.sub(r"20\d\d$", "", name.lower()))
        and not _CACHE_DIRECTORY.fullmatch(name)
    ]


def _set_config(output: ReaderOutput, config: str | None) -> ReaderOutput:
    if not config or output.questions is None or "config" in output.questions.columns:
        return output
    questions = output.questions.with_columns(config=pl.lit(config))
    return replace(output, questions=questions, slices=(*output.slices, "config"))
