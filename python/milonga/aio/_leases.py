"""Locks and queues, whose holders renew a lease in the background."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import Generic, cast, overload

from .. import _native
from .._errors import Error, LockLostError, OutcomeUnknownError, UnavailableError
from .._native import Transaction
from .._types import DeadLetter, QueueStatus, Seconds, T
from ._ending import finish
from ._style import wait


class Lock:
    """A lock that was granted. Its holder can lose it at any time, as when it is paused."""

    def __init__(self, native: _native.Lock) -> None:
        self._native = native

    @property
    def token(self) -> int:
        """The fencing token, which is higher than that of every earlier grant in its table."""
        return self._native.token

    @property
    def is_held(self) -> bool:
        """False once the holder must stop, which is before another can be granted the lock."""
        return self._native.is_held()

    async def wait_lost(self) -> None:
        """Waits until `is_held` is false."""
        await wait(self._native.lapsed())

    async def require(self, tx: Transaction) -> None:
        """Lets the transaction commit only while the lock is held, or raises `LockLostError`."""
        await wait(self._native.require(tx))

    async def _release(self, error: BaseException | None) -> None:
        was_held = self.is_held
        try:
            await finish(self._native.release(), error)
        except LockLostError:
            raise
        except Error as failure:
            if not (was_held and isinstance(failure, UnavailableError | OutcomeUnknownError)):
                raise LockLostError(f"the lock may have been lost: {failure}") from failure
            # The whole block ran under the lock, and an exception would say that it had not.
            logging.getLogger("milonga").warning("a lock is left to run out: %s", failure)


class Queue(Generic[T]):
    """Messages for workers. Those of one group run one at a time, in order, across processes."""

    def __init__(self, name: str, native: _native.Queue) -> None:
        self.name = name
        self._native = native

    def __repr__(self) -> str:
        return f"<milonga.Queue {self.name!r}>"

    @overload
    async def push(
        self, body: T, *, group: str | None = None, key: str | None = None, tx: None = None
    ) -> int: ...
    @overload
    async def push(
        self, body: T, *, group: str | None = None, key: str | None = None, tx: Transaction
    ) -> None: ...
    async def push(
        self,
        body: T,
        *,
        group: str | None = None,
        key: str | None = None,
        tx: Transaction | None = None,
    ) -> int | None:
        """Adds a message. Outside a transaction, it gives the message's id.

        A `key` makes the push safe to repeat: another with that key adds nothing.
        """
        return await wait(self._native.push(body, group, key, tx))

    def worker(self, *, ttl: Seconds = 10, until_empty: bool = False) -> Worker[T]:
        """A worker, whose claims run out `ttl` after its process dies.

        With `until_empty`, it ends once no message is ready, claimed or due for a retry.
        """
        return Worker(self._native.worker(ttl), until_empty)

    async def status(self) -> QueueStatus:
        """Counts its messages."""
        return QueueStatus(*await wait(self._native.status()))

    async def dead_letters(
        self, *, start: int = 0, limit: int | None = None
    ) -> list[DeadLetter[T]]:
        """The messages whose every attempt has failed, from the id `start` on."""
        return [DeadLetter(*it) for it in await wait(self._native.dead_letters(start, limit))]

    async def requeue(self, id: int) -> int:
        """Gives a dead letter its attempts again, and returns the id that it then has."""
        return await wait(self._native.requeue(id))

    async def discard(self, id: int) -> None:
        """Drops a dead letter, and lets its group go on."""
        await wait(self._native.discard(id))

    async def configure(
        self,
        *,
        attempts: int | None = None,
        backoff: Seconds | None = None,
        longest_backoff: Seconds | None = None,
        wait_for_dead: bool | None = None,
        keys_kept: int | None = None,
    ) -> None:
        """Changes the settings that are given, for all its workers.

        Args:
            attempts: The deliveries after which a message is a dead letter.
            backoff: The first pause before a retry, which doubles up to `longest_backoff`.
            wait_for_dead: Whether a group waits until its dead letter is requeued or discarded.
            keys_kept: How many of the latest pushes' keys are remembered.
        """
        settings = attempts, backoff, longest_backoff, wait_for_dead, keys_kept
        await wait(self._native.configure(*settings))


class Worker(Generic[T]):
    """An iterator of the messages that it claims. Threads and tasks can share one."""

    def __init__(self, native: _native.Worker, until_empty: bool) -> None:
        self._native = native
        self._until_empty = until_empty

    def __aiter__(self) -> Worker[T]:
        return self

    async def __anext__(self) -> Delivery[T]:
        if (delivery := await self.claim()) is None:
            raise StopAsyncIteration
        return delivery

    async def claim(self, *, timeout: Seconds | None = None) -> Delivery[T] | None:
        """Waits for a message. Gives `None` if the worker has ended, or after `timeout`.

        If this is interrupted just as it gets one, that is delivered again when its claim runs out.
        """
        native = await wait(self._native.claim(timeout, self._until_empty))
        return None if native is None else Delivery(native)

    def stop(self) -> None:
        """Ends every loop over it, from any thread or a signal's handler, and loses no message."""
        self._native.stop()


class Delivery(Generic[T]):
    """A message that is claimed. With no answer, it is delivered again once this is dropped.

    An `async with` statement answers, unless its block has: with `ack` if that ends normally, with
    `fail` if it raises, and with `put_back` if it is interrupted. The exception goes on.
    """

    def __init__(self, native: _native.Delivery) -> None:
        self._native = native

    def __repr__(self) -> str:
        return f"<milonga.Delivery of message {self.id}, attempt {self.attempt}>"

    @property
    def id(self) -> int:
        """What its push returned."""
        return self._native.id

    @property
    def group(self) -> str | None:
        """The group that it was pushed with."""
        return self._native.group

    @property
    def attempt(self) -> int:
        """Which delivery of the message this is, from 1."""
        return self._native.attempt

    @property
    def body(self) -> T:
        """A copy of what was pushed."""
        return cast(T, self._native.body())

    @property
    def is_held(self) -> bool:
        """False once the worker must stop, which is before another can get the message."""
        return self._native.is_held()

    async def ack(self, *, tx: Transaction | None = None) -> None:
        """Says that the message is done, or raises `ClaimLostError`.

        In a transaction, the rest of that happens exactly once.
        """
        await wait(self._native.ack(tx))

    async def fail(self, cause: str) -> None:
        """Has it retried after a pause, or makes it a dead letter if this was its last attempt."""
        await wait(self._native.fail(cause))

    async def put_back(self) -> None:
        """Makes it ready again, and counts no attempt."""
        await wait(self._native.put_back())

    async def __aenter__(self) -> Delivery[T]:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._native.is_answered():
            return
        if error is None:
            return await self.ack()
        is_failure = isinstance(error, Exception)
        answer = self._native.fail(repr(error)) if is_failure else self._native.put_back()
        # Without an answer the claim runs out, which also has the message delivered again.
        with suppress(Error):
            await finish(answer, error)
