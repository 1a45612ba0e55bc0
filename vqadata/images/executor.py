"""Apply a function to every image, on local threads or Ray, with a resumable content-addressed cache."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import MAX_IMAGE_BYTES, ImageFile, ImageTooLargeError, select_available_images
from vqadata.errors import InputError, format_unknown_name
from vqadata.images.cache import ResultCache
from vqadata.images.decode import InvalidImageError
from vqadata.images.ray_executor import map_on_ray
from vqadata.progress import report_progress
from vqadata.threads import map_in_threads

# Not a `type` alias: step options are validated and documented from their evaluated annotations.
Executor = Literal["local", "ray"]
#: Takes the encoded bytes of a batch of images, and returns one row per image.
type BatchFunction = Callable[[Sequence[bytes]], pl.DataFrame]

_DIGEST_SCHEMA = pl.Schema({"image_id": pl.String, "sha256": pl.Binary, "read_error": pl.String})
_RESULT_SCHEMA = pl.Schema({"sha256": pl.Binary, "problem": pl.String})
_PAIR_SCHEMA = pl.Schema({"pair": pl.Binary, "distance": pl.Float64})
_MAX_BATCH_BYTES = 2**26


def map_pictures(
    function: BatchFunction,
    data: Dataset,
    *,
    image_ids: Iterable[str] | None = None,
    cache: str | None = None,
    executor: Executor = "local",
    batch_size: int = 32,
    description: str = "Reading images",
) -> pl.DataFrame:
    """Return `image_id, sha256, problem` and the columns of `function` for each available image, in order.

    An image that cannot be read or decoded has a `problem`, such as "truncated: ...", and null results.
    The columns of `function` are absent if no image could be processed.

    Args:
        function: Takes the bytes of a batch of images and returns one row per image. If it raises
            `InvalidImageError`, as `decode.decoded` does, the batch is retried one image at a time.
            It must be thread-safe and, for Ray, picklable.
        image_ids: Process only these images.
        cache: A name that identifies `function` and all its settings. Results are cached under it by each
            image's SHA-256 and flushed every few seconds, so an interrupted run resumes.
        executor: `local` threads, or `ray`, whose nodes must have the images at the same paths.
        batch_size: The maximum number of images per call of `function`.
        description: The label of the progress bar.
    """
    if executor not in ("local", "ray"):
        raise InputError(format_unknown_name("executor", executor, ("local", "ray")))
    requested = _list_requested_images(data, image_ids, with_stamps=cache is not None)
    digest_frames, result_frames = [_DIGEST_SCHEMA.to_frame()], [_RESULT_SCHEMA.to_frame()]
    with ExitStack() as stack:
        pending, cached_digests = requested, pl.Series("sha256", [], pl.Binary)
        if cache is not None:
            # The file cache maps a stamp to a SHA-256, so that an unchanged file is not read again.
            file_cache = stack.enter_context(ResultCache("files", "stamp"))
            result_cache = stack.enter_context(ResultCache(cache, "sha256"))
            cached_digests = result_cache.read_keys()
            if "sha256" in (stamps := file_cache.get(requested["stamp"])).columns:
                hits = requested.join(stamps, on="stamp").filter(
                    pl.col("sha256").is_in(cached_digests.implode())
                )
                digest_frames.append(hits.drop("stamp"))
                pending = requested.join(hits, on="image_id", how="anti", maintain_order="left")
        advance = stack.enter_context(report_progress(description, len(pending), " images"))
        processor = _BatchProcessor(function, np.sort(np.frombuffer(b"".join(cached_digests), "S32")))
        batches = batched(data.pictures(pending["image_id"]), batch_size, strict=False)
        offset = 0
        for digests, results in map_batches(processor, batches, executor) if len(pending) else ():
            digest_frames.append(digests)
            result_frames.append(results)
            if cache is not None:
                batch_stamps = pending["stamp"].slice(offset, len(digests))
                file_cache.add(digests.select("sha256", stamp=batch_stamps).drop_nulls())
                result_cache.add(results)
            offset += len(digests)
            advance(len(digests))
    digests, results = (
        pl.concat(frames, how="diagonal_relaxed", rechunk=True) for frames in (digest_frames, result_frames)
    )
    if len(cached_digests):
        cached_results = result_cache.get(digests.join(results, on="sha256", how="anti")["sha256"])
        results = pl.concat([results, cached_results], how="diagonal_relaxed")
    return (
        requested.select("image_id")
        .join(digests, on="image_id", how="left", maintain_order="left")
        .join(results.unique("sha256"), on="sha256", how="left", maintain_order="left")
        .with_columns(pl.col("sha256").bin.encode("hex"), problem=pl.coalesce("read_error", "problem"))
        .drop("read_error")
    )


def map_pairs[Item](
    function: Callable[[Item, Item], float | None],
    first_digests: pl.Series,
    second_digests: pl.Series,
    load_pairs: Callable[[pl.Series], Iterable[tuple[Item, Item]]],
    *,
    cache: str,
    executor: Executor,
    description: str,
) -> NDArray[np.float64]:
    """Return the distance that `function` gives each pair of images, with NaN for None.

    Distances are cached by the pair's hexadecimal SHA-256 digests. `load_pairs` takes the indices of the
    pairs that are not cached, and yields the arguments of `function` for them.
    """
    requested = (first_digests + second_digests).str.decode("hex").to_frame("pair")
    with ResultCache(cache, "pair") as result_cache:
        frames = [_PAIR_SCHEMA.to_frame(), result_cache.get(requested["pair"])]
        pending = requested.with_row_index().join(frames[1], on="pair", how="anti", maintain_order="left")
        batches = batched(zip(pending["pair"], load_pairs(pending["index"]), strict=True), 32, strict=False)
        with report_progress(description, len(pending), " pairs") as advance:
            for rows in (
                map_batches(partial(_compare_pairs, function), batches, executor) if len(pending) else ()
            ):
                frames.append(rows)
                result_cache.add(rows)
                advance(len(rows))
    distances = pl.concat(frames, how="diagonal").unique("pair")
    return requested.join(distances, on="pair", how="left", maintain_order="left")["distance"].to_numpy()


def _compare_pairs[Item](
    function: Callable[[Item, Item], float | None], pairs: Sequence[tuple[bytes, tuple[Item, Item]]]
) -> pl.DataFrame:
    rows = []
    for key, (first, second) in pairs:
        with suppress(InputError):  # the file was removed or corrupted after it was first read
            rows.append((key, function(first, second)))
    return pl.DataFrame(rows, _PAIR_SCHEMA, orient="row")


def map_batches[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch], executor: Executor
) -> Iterator[Result]:
    """Yield `function(batch)` for each batch in order, computed on local threads or on Ray."""
    return map_in_threads(function, batches) if executor == "local" else map_on_ray(function, batches)


@dataclass(frozen=True)
class _BatchProcessor:
    """Reads and hashes a batch of images, and applies `function` to the contents that are not cached."""

    function: BatchFunction
    #: Sorted, for binary search.
    cached_digests: NDArray[np.bytes_]

    def __call__(self, images: Sequence[ImageFile]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return a `_DIGEST_SCHEMA` row per image, and a result row per uncached content."""
        digest_rows: list[tuple[str, bytes | None, str | None]] = []
        results = [_RESULT_SCHEMA.to_frame()]
        contents: dict[bytes, bytes] = {}
        for image in images:
            try:
                content = _read_content(image)
            except InvalidImageError as error:
                digest_rows.append((image.image_id, None, str(error)))
                continue
            digest_rows.append((image.image_id, digest := hashlib.sha256(content).digest(), None))
            if self.cached_digests.searchsorted(digest) == self.cached_digests.searchsorted(digest, "right"):
                contents[digest] = content
            if sum(map(len, contents.values())) > _MAX_BATCH_BYTES:
                results += self._apply_function(contents)
                contents = {}
        results += self._apply_function(contents)
        digests = pl.DataFrame(digest_rows, _DIGEST_SCHEMA, orient="row")
        return digests, pl.concat(results, how="diagonal_relaxed")

    def _apply_function(self, contents: dict[bytes, bytes]) -> list[pl.DataFrame]:
        if not contents:
            return []
        digests = pl.Series("sha256", list(contents), pl.Binary)
        try:
            rows = self.function(list(contents.values()))
        except InvalidImageError as error:
            if len(contents) == 1:
                return [pl.DataFrame({"sha256": digests, "problem": [str(error)]})]
            return [row for digest in contents for row in self._apply_function({digest: contents[digest]})]
        if not isinstance(rows, pl.DataFrame) or len(rows) != len(digests):
            raise InputError("`function` must return a polars DataFrame with one row per image.")
        return [rows.insert_column(0, digests)]


def _read_content(image: ImageFile) -> bytes:
    try:
        return image.read()
    except ImageTooLargeError as error:
        raise InvalidImageError(
            f"oversized: {image.get_byte_count():,} bytes, and the limit is {MAX_IMAGE_BYTES:,}"
        ) from error
    except (InputError, zlib.error, RuntimeError) as error:
        if isinstance(error.__cause__, FileNotFoundError | KeyError):
            raise InvalidImageError("missing: the file is no longer there") from error
        raise InvalidImageError(f"unreadable: {error.__cause__ or error}") from error


def _list_requested_images(data: Dataset, image_ids: Iterable[str] | None, with_stamps: bool) -> pl.DataFrame:
    """Return `image_id, stamp` for the available images among `image_ids`.

    A stamp is a hash of the file's path, size, mtime and ctime. It is null for embedded images.
    """
    available = select_available_images(data.images, data.metadata.roots, image_ids)
    locations = available.select(
        "image_id", pl.when(pl.col("bytes").is_null()).then("root"), "path"
    ).collect()
    archives = {root for root in locations["root"].drop_nulls().unique() if not Path(root).is_dir()}

    def compute_stamp(root: str, path: str) -> bytes | None:
        try:
            stat = os.stat(root if root in archives else f"{root}/{path}")  # noqa: PTH116 (Path is slower)
        except OSError:
            return None
        key = f"{root}\0{path}\0{stat.st_size}\0{stat.st_mtime_ns}\0{stat.st_ctime_ns}"
        return xxh3_128_digest(os.fsencode(key))

    stamps = [
        compute_stamp(root, path) if with_stamps and root else None
        for root, path in locations.drop("image_id").iter_rows()
    ]
    return locations.select("image_id", stamp=pl.Series(stamps, dtype=pl.Binary))
