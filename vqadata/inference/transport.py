"""Posting one request body, with retries."""

import asyncio
import io
import ipaddress
import math
import random
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit

import aiohttp

from vqadata.core.version import __version__
from vqadata.errors import VqadataError
from vqadata.inference.endpoint import KEY_VARIABLES, Endpoint
from vqadata.inference.messages import ChatReply, parse_completion

INITIAL_BACKOFF_SECONDS = 0.5
MAX_RESPONSE_BYTES = 2**24
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 3600
_CONNECT_TIMEOUT_SECONDS = 30
_MAX_ERROR_LENGTH = 300
# aiohttp warns about a larger body unless it is a stream.
_MAX_UNSTREAMED_BYTES = 2**20
# The run stops after this many consecutive requests, beyond those in flight, find the endpoint unavailable.
_MAX_UNAVAILABLE_COUNT = 8

_UNAVAILABLE_STATUSES = (408, 429, 502, 503, 504, 529)
_REFUSAL_CODES = ("content_filter", "content_policy_violation")
_KEY_REMEDY = f"Set {' or '.join(KEY_VARIABLES)} to a key that may use this model."
_URL_REMEDY = "Check the model name and the URL, which usually ends in /v1."
# Statuses that every request would get.
_FATAL_REMEDIES = {401: _KEY_REMEDY, 402: _KEY_REMEDY, 403: _KEY_REMEDY, 404: _URL_REMEDY, 405: _URL_REMEDY}


class _TransientError(Exception):
    def __init__(self, message: str, *, is_unavailable: bool = False, is_rate_limit: bool = False) -> None:
        super().__init__(message)
        #: Whether the cause is the endpoint's state, and not this request's content.
        self.is_unavailable = is_unavailable
        self.is_rate_limit = is_rate_limit


class Transport:
    """An HTTP session for one endpoint. Redirects are not followed, so data reaches no other URL."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        headers = {"Content-Type": "application/json", "User-Agent": f"vqadata/{__version__}"}
        if endpoint.api_key:
            headers["Authorization"] = f"Bearer {endpoint.api_key}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=endpoint.timeout, sock_connect=_CONNECT_TIMEOUT_SECONDS),
            proxy=_find_proxy(endpoint.url),
        )
        self._has_connected = False
        self._reply_count = self._unavailable_count = 0
        #: The monotonic time before which `Retry-After` forbids any request.
        self._resume_time = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self._session.close()

    async def fetch_reply(self, body: bytes) -> ChatReply:
        """Return the reply to `body`, which may be `failed`. Raise `VqadataError` if none can succeed."""
        retry_count = 0
        while True:
            previous_reply_count = self._reply_count
            if retry_count:
                backoff = min(INITIAL_BACKOFF_SECONDS * 2 ** min(retry_count - 1, 20), _MAX_BACKOFF_SECONDS)
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
            while (delay := self._resume_time - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            try:
                reply = await self._post_body(body)
            except _TransientError as error:
                # While other requests succeed, a rate limit is contention, and it uses no further retry.
                if retry_count and error.is_rate_limit and self._reply_count > previous_reply_count:
                    continue
                if (retry_count := retry_count + 1) <= self._endpoint.retries:
                    continue
                self._unavailable_count += error.is_unavailable
                if self._unavailable_count >= self._endpoint.concurrency + _MAX_UNAVAILABLE_COUNT:
                    remedy = "The replies so far are cached. Run the command again to resume."
                    raise self._make_fatal_error(f"is unavailable: {error}", remedy) from None
                return ChatReply("failed", error=str(error))
            self._reply_count += 1
            self._unavailable_count = 0
            return reply

    async def _post_body(self, body: bytes) -> ChatReply:
        url, content = self._endpoint.completions_url, bytearray()
        payload = body if len(body) <= _MAX_UNSTREAMED_BYTES else io.BytesIO(body)
        try:
            async with self._session.post(url, data=payload, allow_redirects=False) as response:
                self._has_connected = True
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        return ChatReply("failed", error=f"the response exceeds {MAX_RESPONSE_BYTES:,} bytes")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            cause = self._format_error(str(error))
            if not self._has_connected:
                remedy = "Check the URL, and that the server is running."
                raise self._make_fatal_error(f"cannot be reached: {cause}", remedy) from None
            raise _TransientError(cause, is_unavailable=True) from None
        except TimeoutError:
            message = f"no reply within --timeout, {self._endpoint.timeout:g} s"
            raise _TransientError(message, is_unavailable=True) from None
        except aiohttp.ClientError as error:
            self._has_connected = True
            raise _TransientError(
                self._format_error(f"connection lost: {error}"), is_unavailable=True
            ) from None
        if response.status != HTTPStatus.OK:
            return self._handle_error_response(response.status, response.headers, content)
        try:
            return parse_completion(bytes(content), self._endpoint)
        except ValueError as error:
            message = f"malformed response ({error}): {content.decode(errors='replace')}"
            raise _TransientError(self._format_error(message)) from None

    def _handle_error_response(
        self, status: int, headers: Mapping[str, str], content: bytearray
    ) -> ChatReply:
        text = content.decode(errors="replace")
        message = self._format_error(f"HTTP {status}: {text}")
        if status in (400, 403) and any(code in text for code in _REFUSAL_CODES):
            return ChatReply("refused", error=message)
        if status in _FATAL_REMEDIES or 300 <= status < 400:
            remedy = _FATAL_REMEDIES.get(status, "Redirects are not followed. Pass the final URL.")
            raise self._make_fatal_error(f"returned {message}", remedy)
        if status < 500 and status not in _UNAVAILABLE_STATUSES:
            return ChatReply("failed", error=message)
        if (delay := parse_retry_after(headers.get("Retry-After"))) > _MAX_RETRY_AFTER_SECONDS:
            remedy = f"It asks for a delay of {delay:,.0f} s. Run the command again after that to resume."
            raise self._make_fatal_error(f"returned {message}", remedy)
        self._resume_time = max(self._resume_time, time.monotonic() + delay)
        raise _TransientError(
            message, is_unavailable=status in _UNAVAILABLE_STATUSES, is_rate_limit=status == 429
        )

    def _format_error(self, text: str) -> str:
        return " ".join(self._endpoint.redact_secrets(text)[:_MAX_ERROR_LENGTH].split())

    def _make_fatal_error(self, problem: str, remedy: str) -> VqadataError:
        return VqadataError(f"{self._endpoint.display_url} {problem.rstrip('.:')}. {remedy}")


def parse_retry_after(value: str | None) -> float:
    """Return the delay in seconds of a `Retry-After` number or date, or 0 if `value` is invalid."""
    with suppress(ValueError, OverflowError):
        return seconds if 0 < (seconds := float(value or 0)) < math.inf else 0
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(value or "").timestamp() - time.time())
    return 0


def _find_proxy(url: str) -> str | None:
    """Return the environment's proxy for `url`. aiohttp's `trust_env` would look it up for every request."""
    parts = urlsplit(url)
    host, is_loopback = parts.hostname or "", parts.hostname == "localhost"
    with suppress(ValueError):
        is_loopback = ipaddress.ip_address(host).is_loopback
    if is_loopback or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(parts.scheme)
