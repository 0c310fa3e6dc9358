"""All that the blocking interface does differently from the one for `asyncio`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, ParamSpec, cast

from .. import _native
from .._types import ABSENT, K, T, V

P = ParamSpec("P")

INTERRUPTS = (KeyboardInterrupt,)


def wait(call: _native.Call[T]) -> T:
    """Runs a call on this thread."""
    return call.wait()


def result_of(returned: T) -> T:
    """The result of a user's function."""
    if isinstance(returned, Coroutine):
        returned.close()
        raise TypeError("an async function needs a client of milonga.aio")
    return returned


def iterator_of(_reader: Iterator[T], blocking: Iterator[T]) -> Iterator[T]:
    """The quickest iterator of a reader."""
    return blocking


def opener(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function whose result can be used in a `with` statement."""
    return function


class MapOperators(ABC, Generic[K, V]):
    """Those of a `dict`. Each is a call of its own, outside any transaction."""

    @abstractmethod
    def get(self, key: K, default: Any) -> Any: ...
    @abstractmethod
    def put(self, key: K, value: V) -> None: ...
    @abstractmethod
    def delete(self, key: K) -> bool: ...
    @abstractmethod
    def contains(self, key: K) -> bool: ...
    @abstractmethod
    def size(self) -> int: ...

    def __getitem__(self, key: K) -> V:
        if (value := self.get(key, ABSENT)) is ABSENT:
            raise KeyError(key)
        return cast(V, value)

    def __setitem__(self, key: K, value: V) -> None:
        self.put(key, value)

    def __delitem__(self, key: K) -> None:
        if not self.delete(key):
            raise KeyError(key)

    def __contains__(self, key: K) -> bool:
        return self.contains(key)

    def __len__(self) -> int:
        return self.size()


class SetOperators(ABC, Generic[K]):
    """Those of a `set` that read it. Each is a call of its own, outside any transaction."""

    @abstractmethod
    def contains(self, key: K) -> bool: ...
    @abstractmethod
    def size(self) -> int: ...

    def __contains__(self, key: K) -> bool:
        return self.contains(key)

    def __len__(self) -> int:
        return self.size()
