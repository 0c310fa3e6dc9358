# Do not edit: python/unasync.py writes this from ../aio/_client.py.
"""The connection to a cluster."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta, timezone
from typing import Any, Concatenate, ParamSpec, cast

from .. import _native
from .._errors import BatchError, Error, NotDoneError
from .._native import Transaction
from .._producers import unclosed
from .._types import Payload, Seconds, Streams, T
from ._ending import finish
from ._leases import Lock, Queue
from ._log import Consumer, Producer, Reader
from ._objects import Counter, Map, Set
from ._style import opener, result_of, wait

P = ParamSpec("P")

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


@opener
def connect(
    cluster: str | os.PathLike[str] | None = None,
    *,
    tls: str | os.PathLike[str] | None = None,
    timeout: Seconds = 10,
    retry_for: Seconds = 10,
    read_only: bool = False,
) -> Client:
    """Connects to a cluster. Use it in a `with` statement, or close the client.

    Args:
        cluster: A cluster file, or some servers as `HOST:PORT,...`. The default is
            `MILONGA_CLUSTER`, or else `127.0.0.1:7400`.
        tls: A folder from `milonga certs`. The default is `MILONGA_TLS`, or the cluster file's.
        timeout: How long each call keeps trying, as through a failover.
        retry_for: How long `Client.transact` retries conflicts.
        read_only: Makes every write raise `DeniedError`.
    """
    location, folder = (None if it is None else os.fspath(it) for it in (cluster, tls))
    return Client(wait(_native.connect(location, folder, timeout, retry_for, read_only)))


def _moment(time: datetime | timedelta) -> datetime:
    if isinstance(time, timedelta):
        time = datetime.now(timezone.utc) - time
    elif not isinstance(time, datetime):
        raise TypeError(f"a time must be a datetime or a timedelta, not {type(time).__name__}")
    return max(time.astimezone(timezone.utc), _EPOCH)


class Client:
    """A connection to a cluster's log and its objects, from `connect`.

    Use one in a process. Threads and tasks can share it, and their appends then share round trips.
    """

    def __init__(self, native: _native.Client) -> None:
        self._native = native

    def close(self) -> None:
        """Flushes its producers, writes the checkpoints that are due, and ends its objects."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with ExitStack() as stack:
            stack.callback(finish, self._native.close(), error)
            for producer, client in unclosed.copy().items():
                if client is self._native:
                    stack.callback(Producer(producer).__exit__, kind, error, traceback)

    # The log

    def append(self, payload: Payload, stream: Streams = None) -> int:
        """Appends an entry to no stream, one or several, and gives its offset once it is durable.

        A `str` is appended as UTF-8.
        """
        return wait(self._native.append(payload, stream))

    def append_many(self, payloads: Iterable[Payload], stream: Streams = None) -> list[int]:
        """Appends an entry for each payload, and gives their offsets. For order, use a `producer`.

        They are not atomic. Unless none was appended, a failure is raised as `BatchError`.
        """
        if isinstance(payloads, str | bytes | bytearray | memoryview):
            raise TypeError("append_many takes many payloads; for one, call append")
        results, failures = wait(self._native.append_many(payloads, stream))
        if not failures:
            return cast("list[int]", results)
        first = next(it for it in results if isinstance(it, Error))
        if all(isinstance(it, NotDoneError) for it in results):
            raise first
        error = BatchError(f"{failures} of {len(results)} appends failed, the first as: {first}")
        error.results = results
        raise error from first

    def append_after(
        self, payload: Payload, stream: str | Iterable[str], *, last: int | None
    ) -> int:
        """Appends only if the stream's last entry is at `last`, or with `None` if it has none.

        Otherwise it raises `ConditionFailedError`. Of several streams, the first has the condition.
        """
        return wait(self._native.append_after(last, payload, stream))

    def producer(self, stream: Streams = None) -> Producer:
        """A producer, which appends in order without waiting for each entry."""
        native = self._native.producer(stream)
        unclosed[native] = self._native
        return Producer(native)

    def settle(self, id: str) -> int | None:
        """Finds out what came of a write that raised `OutcomeUnknownError`, by that error's `id`.

        Gives its offset if it was done, and `None` if it was not and never will be.
        """
        return wait(self._native.settle(id))

    def read(self, offset: int) -> bytes | None:
        """The payload at an offset, or `None` if that is unwritten, junk or trimmed."""
        return wait(self._native.read(offset))

    def reader(
        self,
        stream: str | None = None,
        *,
        start: int | None = None,
        since: datetime | timedelta | None = None,
        follow: bool = False,
    ) -> Reader:
        """An iterator of a stream's entries, or of the whole log's.

        It begins at the offset `start`, at the time `since` as for `offset_at`, or else at the
        oldest entry that is kept. With `follow` it waits for more at the tail.
        """
        moment = None if since is None else _moment(since)
        return Reader(self._native.reader(stream, start, moment, follow))

    def tail(self) -> int:
        """An offset that is above every write so far, and at or below every later one."""
        return wait(self._native.tail())

    def offset_at(self, time: datetime | timedelta) -> int:
        """The offset to read from, for the entries at or after a time.

        A `timedelta` means that long ago, and a naive `datetime` is in local time.
        """
        return wait(self._native.offset_at(_moment(time)))

    def consumer(self, stream: str, name: str) -> Consumer:
        """A stream's consumer. A new one starts before the oldest entry that is kept."""
        return Consumer(wait(self._native.consumer(stream, name)))

    def trim(self, stream: str, *, below: int) -> None:
        """Drops a stream's entries below an offset."""
        wait(self._native.trim(stream, below))

    def retain(self, stream: str, *, age: Seconds | None = None, size: int | None = None) -> None:
        """Limits a stream by age, by size in bytes or both. With neither, it keeps everything."""
        wait(self._native.retain(stream, age, size))

    # Objects

    def map(
        self, name: str, *, create: bool = True, at: int | None = None, version: int = 0
    ) -> Map[Any, Any]:
        """Opens a map, whose entries this process then keeps in memory.

        Args:
            create: If false, a missing object raises `NotFoundError`.
            at: An offset from `tail`, for a read-only view of the map as it was then.
            version: That of this program's values. Programs with a lower one can then only read.
        """
        return Map(name, wait(self._native.map(name, create, at, version)))

    def set(self, name: str, *, create: bool = True) -> Set[Any]:
        """Opens a set. See `map`."""
        return Set(name, wait(self._native.set(name, create)))

    def counter(self, name: str, *, create: bool = True) -> Counter:
        """Opens a counter. See `map`."""
        return Counter(name, wait(self._native.counter(name, create)))

    def queue(self, name: str, *, create: bool = True) -> Queue[Any]:
        """Opens a queue. See `map`."""
        return Queue(name, wait(self._native.queue(name, create)))

    def objects(self) -> dict[str, str]:
        """The kind of every object, by its name."""
        return dict(wait(self._native.objects()))

    def delete(self, name: str) -> None:
        """Deletes an object of any kind. It then raises `NotFoundError` in every process."""
        wait(self._native.delete(name))

    def transact(
        self,
        function: Callable[Concatenate[Transaction, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Calls `function(tx, *args, **kwargs)`, commits, and gives what it returned.

        After a conflict it calls the function again, which should thus write only through `tx`.
        If the function raises, nothing is written. `ConflictError` means that `retry_for` is up.
        """
        attempts = self._native.attempts()
        try:
            while (tx := wait(attempts.next())) is not None:
                try:
                    result = result_of(function(tx, *args, **kwargs))
                except BaseException as error:
                    # The function may have wrapped a conflict in an exception of its own.
                    if not (isinstance(error, Exception) and wait(_native.has_conflict(tx))):
                        _native.abandon(tx)
                        raise
            return result
        finally:
            attempts.close()

    @contextmanager
    def transaction(
        self, *, snapshot: Iterable[Map[Any, Any] | Set[Any] | Counter] = ()
    ) -> Iterator[Transaction]:
        """A single attempt, which commits when its block ends, or raises `ConflictError`.

        The objects in `snapshot` are read as they were at its start, and never conflict unless it
        writes or reads others.
        """
        tx = wait(self._native.begin([it._native for it in snapshot]))
        try:
            yield tx
            wait(_native.commit(tx))
        finally:
            _native.abandon(tx)

    @contextmanager
    def lock(
        self,
        *names: str,
        shared: bool = False,
        timeout: Seconds | None = None,
        ttl: Seconds = 10,
        longest_hold: Seconds | None = None,
        table: str = "locks",
    ) -> Iterator[Lock]:
        """Holds one or more locks for a block. If it loses them, its end raises `LockLostError`.

        Args:
            shared: Holds them beside others who share them.
            timeout: How long to wait before `TimedOutError`, which can be 0. Making sure that the
                holder lives takes up to a third of its `ttl` more.
            ttl: How long they outlast a process that dies.
            longest_hold: Stops renewing them after this long, for a holder that may hang.
            table: The object that has the locks.
        """
        request = names, shared, f"{os.uname().nodename}:{os.getpid()}", ttl, longest_hold, timeout
        lock = Lock(wait(self._native.lock(table, request)))
        try:
            yield lock
        except BaseException as error:
            lock._release(error)
            raise
        lock._release(None)
