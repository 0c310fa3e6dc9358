"""All that the `asyncio` interface does differently from the blocking one."""

import asyncio
import functools
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Generic, ParamSpec, TypeVar

from .. import _native
from .._types import K, T, V

P = ParamSpec("P")
C = TypeVar("C", bound=AbstractAsyncContextManager[Any, None])

INTERRUPTS = (KeyboardInterrupt, asyncio.CancelledError)


class _Waiters:
    """The calls that one event loop waits for."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.wakeups = _native.Wakeups()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.wakeups.fileno(), self.wake)

    def wake(self) -> None:
        for ticket in self.wakeups.take():
            future = self.futures.get(ticket)
            if future is not None and not future.done():
                future.set_result(None)


# A loop keeps its waiters alive, as a reader, until it is closed.
_waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Waiters]]
_waiters = weakref.WeakKeyDictionary()


def _waiters_of(loop: asyncio.AbstractEventLoop) -> _Waiters:
    known = _waiters.get(loop)
    if known is None or (waiters := known()) is None:
        waiters = _Waiters(loop)
        _waiters[loop] = weakref.ref(waiters)
    return waiters


async def wait(call: _native.Call[T]) -> T:
    """Runs a call in this task, so that one which is cancelled has taken nothing that is lost."""
    loop = asyncio.get_running_loop()
    waiters, ticket = _waiters_of(loop), id(call)
    try:
        while (ended := call.poll(waiters.wakeups, ticket)) is None:
            waiters.futures[ticket] = woken = loop.create_future()
            await woken
        return ended[0]
    except BaseException:
        call.cancel()
        raise
    finally:
        waiters.futures.pop(ticket, None)


async def result_of(returned: Awaitable[T]) -> T:
    """The result of a user's function."""
    return await returned


def iterator_of(reader: AsyncIterator[T], _blocking: Iterator[T]) -> AsyncIterator[T]:
    """The quickest iterator of a reader."""
    return reader


class Opening(Coroutine[Any, Any, C]):
    """A coroutine that `async with` takes too, as `with` takes what `open` gives."""

    def __init__(self, coroutine: Coroutine[Any, Any, C]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, C]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> C:
        self._opened = await self._coroutine
        return self._opened

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._opened.__aexit__(kind, error, traceback)


def opener(function: Callable[P, Coroutine[Any, Any, C]]) -> Callable[P, Opening[C]]:
    """Marks a function whose result can be used in a `with` statement."""

    @functools.wraps(function)
    def opening(*args: P.args, **kwargs: P.kwargs) -> Opening[C]:
        return Opening(function(*args, **kwargs))

    return opening


class MapOperators(Generic[K, V]):
    """There are none, since an operator cannot be awaited."""


class SetOperators(Generic[K]):
    """There are none, since an operator cannot be awaited."""
