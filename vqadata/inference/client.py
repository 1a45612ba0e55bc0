"""Completing many requests concurrently, each distinct one at most once."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vqadata.errors import InputError
from vqadata.inference.cache import ReplyCache, open_reply_cache
from vqadata.inference.endpoint import Endpoint
from vqadata.inference.messages import ChatReply, ChatRequest, Usage
from vqadata.progress import report_progress


def fetch_replies[Item](
    endpoint: Endpoint, items: Sequence[Item], build_request: Callable[[Item], ChatRequest], usage: Usage
) -> list[ChatReply]:
    """Return one reply per item, in order, and add them to `usage`.

    A request is built only when it can be sent, so at most `endpoint.concurrency` are in memory. If
    `build_request` raises `InputError`, that item's reply is `failed`. Failed replies are not cached.
    """
    with (
        open_reply_cache(endpoint) as cache,
        report_progress(endpoint.model, len(items), " replies") as advance,
    ):
        batch = _RequestBatch(endpoint, items, build_request, cache, usage, advance)
        _run_coroutine(batch.fetch_replies())
    return [batch.replies[index] for index in range(len(items))]


def count_uncached_requests[Item](
    endpoint: Endpoint, items: Iterable[Item], build_request: Callable[[Item], ChatRequest]
) -> int:
    """Return the number of requests that `fetch_replies` would send."""
    keys = set()
    for item in items:
        try:
            keys.add(build_request(item).encode_body(endpoint)[0])
        except InputError:
            continue
    with open_reply_cache(endpoint) as cache:
        return sum(cache.get_reply(key) is None for key in keys)


class _RequestBatch[Item]:
    def __init__(
        self,
        endpoint: Endpoint,
        items: Sequence[Item],
        build_request: Callable[[Item], ChatRequest],
        cache: ReplyCache,
        usage: Usage,
        advance: Callable[[int], object],
    ) -> None:
        self.replies: dict[int, ChatReply] = {}
        self._endpoint, self._build_request = endpoint, build_request
        self._cache, self._usage, self._advance = cache, usage, advance
        self._remaining_items = enumerate(items)
        #: The indices of the items that wait for each request in flight, by cache key.
        self._waiting_indices: dict[bytes, list[int]] = {}

    async def fetch_replies(self) -> None:
        from vqadata.inference.transport import Transport  # aiohttp is slow to import

        async with Transport(self._endpoint) as transport:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(self._endpoint.concurrency):
                        group.create_task(self._consume_items(transport.fetch_reply))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    async def _consume_items(self, fetch_reply: Callable[[bytes], Coroutine[Any, Any, ChatReply]]) -> None:
        for index, item in self._remaining_items:
            try:
                key, body = self._build_request(item).encode_body(self._endpoint)
            except InputError as error:
                self._record_reply([index], ChatReply("failed", error=str(error)))
                continue
            if key in self._waiting_indices:
                self._usage.cached_count += 1
                self._waiting_indices[key].append(index)
            elif reply := self._cache.get_reply(key):
                self._usage.cached_count += 1
                self._record_reply([index], reply)
                await asyncio.sleep(0)  # lets responses and cancellation through during a long run of hits
            else:
                self._waiting_indices[key] = [index]
                reply = await fetch_reply(body)
                if reply.status != "failed":
                    self._cache.add_reply(key, reply)
                self._usage.sent_count += 1
                self._usage.prompt_tokens += reply.prompt_tokens or 0
                self._usage.completion_tokens += reply.completion_tokens or 0
                self._record_reply(self._waiting_indices.pop(key), reply)

    def _record_reply(self, indices: list[int], reply: ChatReply) -> None:
        self.replies.update(dict.fromkeys(indices, reply))
        self._usage.status_counts[reply.status] += len(indices)
        if reply.status == "failed":
            self._usage.first_error = self._usage.first_error or reply.error
        self._advance(len(indices))


def _run_coroutine(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run `coroutine` in a new thread, as a notebook's has an event loop. An interrupt cancels it."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    try:
        with ThreadPoolExecutor(1) as executor:
            try:
                executor.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    finally:
        loop.close()
