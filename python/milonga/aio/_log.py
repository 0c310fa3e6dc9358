"""Producers, readers and consumers."""

from __future__ import annotations

from collections.abc import AsyncIterator

from .. import _native
from .._native import Entry, Transaction
from .._producers import unclosed
from .._types import Payload, Seconds
from ._ending import finish
from ._style import iterator_of, wait


class Producer:
    """Appends entries once each, in the order sent, through any failover.

    When one fails, so do all after it, and the producer takes no more. Close it, or use it in an
    `async with` statement. One that is left open is closed with its client, or as the program ends.
    """

    def __init__(self, native: _native.Producer) -> None:
        self._native = native

    async def send(self, payload: Payload) -> Receipt:
        """Queues an entry. It waits only while 16 MiB of earlier ones are in flight."""
        return Receipt(await wait(self._native.send(payload)))

    async def flush(self) -> None:
        """Waits until every entry that was sent is durable, or raises the first failure."""
        await wait(self._native.flush(False))

    async def close(self) -> None:
        """Flushes, and takes no more entries."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Producer:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        unclosed.pop(self._native, None)
        await finish(self._native.flush(True), error)


class Receipt:
    """Stands for an entry that a producer has sent. It is appended whether or not you ask."""

    __slots__ = ("_native",)

    def __init__(self, native: _native.Receipt) -> None:
        self._native = native

    async def result(self) -> int:
        """Waits until the entry is durable and gives its offset, or raises its own failure."""
        return await wait(self._native.result())


class Reader:
    """An iterator of entries, in log order.

    Unless it follows, it ends at the tail, and another loop over it gives what has been appended
    since. It skips no entry, whatever was interrupted or raised.
    """

    def __init__(self, native: _native.Reader) -> None:
        self._native = native

    def __aiter__(self) -> AsyncIterator[Entry]:
        return iterator_of(self, self._native)

    async def __anext__(self) -> Entry:
        while (entry := self._native.take_one()) is None:
            if not await wait(self._native.fetch(False)):
                raise StopAsyncIteration
        return entry

    async def next_many(self, *, timeout: Seconds | None = None) -> list[Entry]:
        """The next entries, up to a few MiB of them. At the tail there are none, unless it follows.

        Raises `TimedOutError` if `timeout` passes first.
        """
        await wait(self._native.fetch(True).within(timeout))
        return self._native.take_all()


class ConsumerReader(Reader):
    """A reader from a consumer's position. After `TrimmedError`, it goes on from what was kept."""

    async def commit(self) -> None:
        """Moves the consumer past every entry that this has given.

        Raises `MovedError` if anything else has moved it. After any failure, make a new reader.
        """
        await wait(self._native.commit())


class Consumer:
    """A named position in a stream, which the cluster keeps."""

    def __init__(self, native: _native.Consumer) -> None:
        self._native = native

    def reader(self, *, follow: bool = False) -> ConsumerReader:
        """A reader of the entries after its position, for work that is done at least once."""
        return ConsumerReader(self._native.reader(follow))

    async def take(self, limit: int, *, tx: Transaction) -> list[Entry]:
        """Gives up to `limit` entries, and moves past them if the transaction commits.

        So work on objects is done exactly once. After `TrimmedError`, call `skip_to`.
        """
        return await wait(self._native.take(limit, tx))

    async def wait_readable(self, *, timeout: Seconds | None = None) -> None:
        """Waits until there is something to take, or raises `TimedOutError`."""
        await wait(self._native.readable().within(timeout))

    async def position(self) -> int | None:
        """The last offset that it is done with, or `None` at the very start of the log."""
        return await wait(self._native.position())

    async def lag(self) -> int:
        """How many entries its stream has after its position."""
        return await wait(self._native.lag())

    async def skip_to(self, offset: int) -> None:
        """Has it read on from an offset, unless it is further already."""
        await wait(self._native.skip_to(offset))

    async def reset(self, start: int | None = None) -> None:
        """Has it read from an offset, or else from the oldest entry that is kept."""
        await wait(self._native.reset(start))

    async def delete(self) -> None:
        """Has the cluster forget it."""
        await wait(self._native.delete())
