"""Cached, resumable HTTP downloads."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from vqadata.errors import InputError
from vqadata.progress import report_progress
from vqadata.storage.checksums import compute_file_sha256
from vqadata.storage.paths import lock_cache_entry

#: A download fails after this many consecutive attempts that add no bytes.
MAX_STALLED_ATTEMPTS = 4
TIMEOUT_SECONDS = 60
#: A download fails at once if `Retry-After` asks for a longer wait.
MAX_RETRY_AFTER_SECONDS = 300
_PERMANENT_ERROR_STATUSES = (400, 401, 403, 404, 410)
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-\d+/(\d{1,18})")
_MARKUP_START = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)")


def redact_url(url: str) -> str:
    """Return `url` without its credentials and query string, which may contain a token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def download_file(source: str) -> Path:
    """Return the cached copy of the URL `source`, downloading it first. Verify a `#sha256=...` fragment."""
    url, _, expected_sha256 = source.partition("#sha256=")
    name = re.sub(r"[^\w.-]", "_", PurePosixPath(unquote(urlsplit(url).path)).name).strip(".")[-150:]
    with lock_cache_entry("downloads", source) as directory:
        target, partial_file = directory / (name or "download"), directory / ".partial"
        if not target.exists():
            _download_with_retries(url, partial_file)
            if error := _find_content_error(partial_file, expected_sha256):
                partial_file.unlink()
                raise InputError(f"{redact_url(url)} {error}. Check the URL, or pass a local file.")
            partial_file.rename(target)
    return target


def _find_content_error(file: Path, expected_sha256: str) -> str | None:
    with file.open("rb") as stream:
        if _MARKUP_START.match(stream.read(1024)):
            return "returned a web page, not data"
    if expected_sha256 and (actual_sha256 := compute_file_sha256(file)) != expected_sha256.lower():
        return f"has SHA-256 {actual_sha256}, not the expected {expected_sha256}"
    return None


def _download_with_retries(url: str, partial_file: Path) -> None:
    import httpx2

    partial_file.touch()
    stalled_count, max_size = 0, partial_file.stat().st_size
    while True:
        try:
            return _resume_download(url, partial_file)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            status, retry_after = None, 0.0
            if isinstance(error, httpx2.HTTPStatusError):
                status = error.response.status_code
                retry_after = _parse_retry_after(error.response.headers.get("Retry-After", ""))
            if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                partial_file.write_bytes(b"")
            stalled_count = 0 if partial_file.stat().st_size > max_size else stalled_count + 1
            max_size = max(max_size, partial_file.stat().st_size)
            is_permanent = status in _PERMANENT_ERROR_STATUSES or retry_after > MAX_RETRY_AFTER_SECONDS
            if stalled_count >= MAX_STALLED_ATTEMPTS or is_permanent:
                # The text of an HTTPStatusError contains the unredacted URL.
                cause = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}" if status else str(error)
                cause += f" (retry after {retry_after:,.0f} seconds)" if retry_after else ""
                raise InputError(
                    f"{redact_url(url)} could not be downloaded: {cause.rstrip('. ')}. "
                    "Run the command again to resume, or pass a local file."
                ) from None
            time.sleep(max(retry_after, 0.2 * stalled_count**2))


def _parse_retry_after(header: str) -> float:
    """Return the seconds to wait, from a number of seconds or an HTTP date. An invalid `header` gives 0."""
    with suppress(ValueError):
        is_delay = header.isdecimal()
        return float(header) if is_delay else max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0


def _resume_download(url: str, partial_file: Path) -> None:
    """Request the bytes that `partial_file` lacks. If the server sends the whole file, start over."""
    import httpx2

    validator_file = partial_file.with_name(".version")
    headers = {"User-Agent": "vqadata", "Accept-Encoding": "identity"}
    if offset := partial_file.stat().st_size:
        headers["Range"] = f"bytes={offset}-"
        if validator_file.exists() and (validator := validator_file.read_text()):
            headers["If-Range"] = validator  # so that two versions of a file are never spliced
    with httpx2.stream(
        "GET", url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True
    ) as response:
        start, total_size = 0, None
        if response.raise_for_status().status_code == HTTPStatus.PARTIAL_CONTENT:
            match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if not match or int(match[1]) > offset:
                partial_file.write_bytes(b"")
                raise httpx2.RemoteProtocolError("a partial response lacks the requested Content-Range")
            start, total_size = int(match[1]), int(match[2])
        byte_count = int(response.headers.get("Content-Length", 0)) or None
        with partial_file.open("r+b") as file, report_progress("Downloading", byte_count, "B") as advance:
            file.truncate(file.seek(start))
            validator_file.write_text(
                response.headers.get("ETag") or response.headers.get("Last-Modified", "")
            )
            for block in response.iter_raw():
                advance(file.write(block))
    if total_size is not None and (size := partial_file.stat().st_size) != total_size:
        raise httpx2.RemoteProtocolError(f"the server sent {size:,} of {total_size:,} bytes")
