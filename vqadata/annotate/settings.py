"""The contents of round.json: a round's fixed setup, and its acceptance rules, which may change."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec

from vqadata.annotate.annotations import MODEL_PREFIX, Annotation
from vqadata.errors import InputError, format_unknown_name

WORKSPACE_FORMAT_VERSION = 1
_MAX_WORKERS_PER_TASK = 100


class AcceptanceRules(msgspec.Struct, frozen=True):
    #: The number of workers per task, by stage name.
    workers: dict[str, Annotated[int, msgspec.Meta(ge=1, le=_MAX_WORKERS_PER_TASK)]]
    #: A task is accepted when more than this fraction of its workers accept it.
    agreement: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.5
    #: The fraction of gold tasks that a worker must answer correctly.
    min_known: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.7
    min_seconds: Annotated[float, msgspec.Meta(ge=0)] = 0
    #: Pseudonyms of excluded workers.
    excluded: tuple[str, ...] = ()
    #: A subject is finished with the texts that it has once models have done this many of its write tasks.
    model_attempts: Annotated[int, msgspec.Meta(ge=1)] = 5

    def with_overrides(
        self, workers: Mapping[str, int | str] | None = None, **overrides: Any
    ) -> AcceptanceRules:
        """Return a validated copy with `workers` merged in, and each override that is not None applied."""
        for stage in (workers or {}).keys() - self.workers.keys():
            raise InputError(f"--workers: {format_unknown_name('stage', stage, self.workers)}")
        rules = self
        for name, value in {"workers": self.workers | dict(workers or {}), **overrides}.items():
            try:
                if value is not None:
                    fields = msgspec.structs.asdict(rules) | {name: value}
                    rules = msgspec.convert(fields, AcceptanceRules, strict=False)
            except msgspec.ValidationError as error:
                expected = str(error).partition(" - at ")[0]
                raise InputError(f"--{name.replace('_', '-')} cannot be {value!r}. {expected}.") from error
        return rules


class GoldTask(msgspec.Struct, frozen=True, rename={"inputs": "shown"}):
    """A task with a known answer, used to screen workers."""

    stage: str
    inputs: dict[str, Any]
    #: The correct values of one or more of the stage's fields, by field name.
    expected: dict[str, list[str]]


class RoundSetup(msgspec.Struct, frozen=True, rename={"gold_tasks": "known"}):
    """The parameters that determine a round's tasks. `start` with an equal setup resumes the round."""

    workflow: str
    source_digest: str
    split: str | None
    limit: int | None
    seed: int
    gold_tasks: tuple[GoldTask, ...]
    drafts_digest: str | None
    drafts_by: str | None


class RoundSettings(msgspec.Struct, frozen=True):
    setup: RoundSetup
    rules: AcceptanceRules
    #: A secret hash key, so that workers cannot map task keys, filenames or pseudonyms to their sources.
    salt: str
    picture_url: str | None = None
    #: True if the round was started with --offline, in which case LABEL_STUDIO_URL is ignored.
    offline: bool = False
    format_version: int = WORKSPACE_FORMAT_VERSION

    def hash_with_salt(self, parts: Iterable[str], length: int) -> str:
        """Return a keyed hash of `parts`, as `length` hexadecimal digits."""
        message = "\x1f".join(parts).encode()
        return hashlib.blake2b(message, key=self.salt.encode(), digest_size=length // 2).hexdigest()

    def make_pseudonym(self, annotation: Annotation) -> str:
        """Return the published name of the author of `annotation`. A model keeps its own name."""
        if annotation.model is not None:
            return MODEL_PREFIX + annotation.model
        return "worker-" + self.hash_with_salt(("account", annotation.account), 10)

    @property
    def round_id(self) -> str:
        """Distinguishes this round's projects and task keys from those of other rounds."""
        return self.hash_with_salt(("round",), 10)
