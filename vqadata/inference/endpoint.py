"""The URL, model and request settings of a chat endpoint."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from vqadata.errors import InputError, format_examples
from vqadata.sources.download import redact_url

URL_VARIABLE = "OPENAI_BASE_URL"
# The first that is set is used, so an empty VQADATA_API_KEY sends no key.
KEY_VARIABLES = ("VQADATA_API_KEY", "OPENAI_API_KEY")
MAX_CONCURRENCY = 512

_COMPLETIONS_PATH = "/chat/completions"
_RESERVED_PARAMETERS = ("model", "messages", "stream")
# Local servers accept placeholder keys such as "EMPTY", which a reply may contain as a word.
_MIN_SECRET_LENGTH = 8


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """A model behind an OpenAI-compatible API. Never construct one from a recipe or a manifest."""

    url: str = field(repr=False)
    model: str
    #: The maximum number of requests in flight.
    concurrency: int = 16
    #: The time limit of one attempt, in seconds.
    timeout: float = 300
    #: The number of further attempts after a transient error.
    retries: int = 6
    max_tokens: int = 1024
    #: Additional fields of the request body. A value of None removes a default field.
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._validate_url()
        for option, value, is_valid, expected in (
            ("--model", self.model, bool(self.model.strip()), "a model name"),
            (
                "--concurrency",
                self.concurrency,
                1 <= self.concurrency <= MAX_CONCURRENCY,
                f"1 to {MAX_CONCURRENCY}",
            ),
            ("--timeout", self.timeout, 0 < self.timeout < float("inf"), "a positive number of seconds"),
            ("--retries", self.retries, self.retries >= 0, "0 or more"),
            ("--max-tokens", self.max_tokens, self.max_tokens >= 1, "1 or more"),
        ):
            if not is_valid:
                raise InputError(f"{option} is {value!r}, but must be {expected}.")
        if reserved := [name for name in _RESERVED_PARAMETERS if name in self.parameters]:
            raise InputError(f"--parameter cannot set {format_examples(reserved)}.")

    def _validate_url(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            shown_url = self.url.rpartition("@")[2].partition("?")[0]
            raise InputError(f"The endpoint is {shown_url!r}, but must be a URL such as http://HOST:8000/v1.")
        if parts.username or parts.password:
            raise InputError(f"The endpoint URL contains credentials. Set {KEY_VARIABLES[0]} instead.")

    @cached_property
    def completions_url(self) -> str:
        parts = urlsplit(self.url)
        base_path = (parts.path.rstrip("/") or "/v1").removesuffix(_COMPLETIONS_PATH)
        return parts._replace(path=base_path + _COMPLETIONS_PATH, fragment="").geturl()

    @property
    def display_url(self) -> str:
        return redact_url(self.completions_url)

    @cached_property
    def api_key(self) -> str:
        variable = next((name for name in KEY_VARIABLES if name in os.environ), KEY_VARIABLES[0])
        key = os.environ.get(variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} contains a line break or a character that is not ASCII.")
        return key

    def build_body(self, messages: object, temperature: float) -> dict[str, Any]:
        """Return the request body for `messages`. `parameters` override `temperature` and `max_tokens`."""
        max_tokens = None if "max_completion_tokens" in self.parameters else self.max_tokens
        fields = {"temperature": temperature, "max_tokens": max_tokens, **self.parameters}
        settings = {name: value for name, value in sorted(fields.items()) if value is not None}
        return {"model": self.model, **settings, "messages": messages}

    def redact_secrets(self, text: str) -> str:
        """Return `text` without the API key and the URL's query string. Servers quote both in errors."""
        for secret in (self.api_key, urlsplit(self.url).query):
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, "[redacted]")
        return text


def resolve_endpoint(
    url: str | None, model: str, url_option: str = "--endpoint", **settings: Any
) -> Endpoint:
    """Return the endpoint at `url`, or else at `URL_VARIABLE`. A setting of None keeps its default."""
    if not (url := url or os.environ.get(URL_VARIABLE)):
        raise InputError(
            f"There is no default endpoint. Pass {url_option} URL, such as http://127.0.0.1:8000/v1, or set "
            f"{URL_VARIABLE}."
        )
    given_settings = {name: value for name, value in settings.items() if value is not None}
    return Endpoint(url=url.strip(), model=model, **given_settings)
