"""Maps, sets and counters."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, overload

from .. import _native
from .._native import Transaction
from .._types import ABSENT, Absent, Change, Commit, K, Seconds, T, V
from ._style import MapOperators, SetOperators, wait


class Map(MapOperators[K, V]):
    """Keys and values, in the order of the keys. A read sees every write that came before it.

    A value is a copy: changing what `get` gave changes nothing until you `put` it.
    """

    def __init__(self, name: str, native: _native.Map) -> None:
        self.name = name
        self._native = native

    def __repr__(self) -> str:
        return f"<milonga.Map {self.name!r}>"

    def __aiter__(self) -> AsyncIterator[K]:
        return self.keys()

    @overload
    async def get(self, key: K, *, tx: Transaction | None = None) -> V | None: ...
    @overload
    async def get(self, key: K, default: T, *, tx: Transaction | None = None) -> V | T: ...
    async def get(self, key: K, default: Any = None, *, tx: Transaction | None = None) -> Any:
        """The key's value, or else `default`."""
        found = await wait(self._native.get(key, tx))
        return default if found is None else found[0]

    async def contains(self, key: K, *, tx: Transaction | None = None) -> bool:
        """Whether the key has a value."""
        return await wait(self._native.get(key, tx)) is not None

    async def size(self, *, tx: Transaction | None = None) -> int:
        """How many keys there are. In a transaction, that conflicts with any write."""
        return await wait(self._native.size(tx))

    async def put(self, key: K, value: V, *, tx: Transaction | None = None) -> None:
        """Sets the key's value. Raises `EncodeError` for one that cannot be stored."""
        await wait(self._native.put(key, value, tx))

    async def update(
        self, entries: Mapping[K, V] | Iterable[tuple[K, V]], *, tx: Transaction | None = None
    ) -> None:
        """Sets many keys, all or none, with one append of up to about 4 MiB."""
        pairs = entries.items() if isinstance(entries, Mapping) else entries
        await wait(self._native.update([(key, value) for key, value in pairs], tx))

    @overload
    async def delete(self, key: K, *, tx: None = None) -> bool: ...
    @overload
    async def delete(self, key: K, *, tx: Transaction) -> None: ...
    async def delete(self, key: K, *, tx: Transaction | None = None) -> bool | None:
        """Removes the key. Outside a transaction, it says whether the key was there."""
        return await wait(self._native.delete(key, tx))

    async def clear(self, *, tx: Transaction | None = None) -> None:
        """Removes every key."""
        await wait(self._native.clear(tx))

    async def compare_and_swap(self, key: K, expected: V | Absent, value: V | Absent) -> bool:
        """Sets the key if its value is `expected`, and says if it was. Either can be `ABSENT`."""
        old, new = (None if it is ABSENT else (it,) for it in (expected, value))
        return await wait(self._native.compare_and_swap(key, old, new))

    async def items(
        self,
        *,
        start: object = None,
        stop: object = None,
        prefix: object = None,
        reverse: bool = False,
        limit: int | None = None,
        tx: Transaction | None = None,
    ) -> AsyncIterator[tuple[K, V]]:
        """The keys and their values, in order, as they were when the loop began.

        Give a range, from `start` up to but not including `stop`, or a `prefix`: the start of a
        string or of bytes, or a tuple of the first fields.
        """
        for item in await wait(self._native.items((start, stop, prefix, reverse), limit, tx)):
            yield item

    async def keys(self, *, tx: Transaction | None = None) -> AsyncIterator[K]:
        """Every key, in order. For some of them, use `items`."""
        async for item in self.items(tx=tx):
            yield item[0]

    async def values(self, *, tx: Transaction | None = None) -> AsyncIterator[V]:
        """Every value, in the order of the keys."""
        async for item in self.items(tx=tx):
            yield item[1]

    async def feed(self, start: str | int | None = None, *, prefix: object = None) -> Feed:
        """The commits that change the map, or its keys that have a prefix.

        It starts now, at an offset, or at the `resume` of a commit that any feed gave.
        """
        position = None if start is None else str(start)
        return Feed(await wait(self._native.feed(position, (None, None, prefix, False))))

    async def keep_history(self, duration: Seconds) -> None:
        """Has the map keep its past for this long, for feeds that resume and views of the past."""
        await wait(self._native.keep_history(duration))


class Feed:
    """An endless iterator of a map's commits. It skips none, whatever was interrupted.

    It raises `ForgottenError` if the map's history no longer has the next.
    """

    def __init__(self, native: _native.Feed) -> None:
        self._native = native

    def __aiter__(self) -> Feed:
        return self

    async def __anext__(self) -> Commit:
        return await self.next()

    async def next(self, *, timeout: Seconds | None = None) -> Commit:
        """Waits for the next commit, or raises `TimedOutError`."""
        while (taken := self._native.take()) is None:
            await wait(self._native.fetch().within(timeout))
        changes, offset, resume = taken
        return Commit([Change(*change) for change in changes], offset, resume)

    async def position(self) -> str:
        """Where to resume: past what it has given, and past the changes to other keys since."""
        return await wait(self._native.position())


class Set(SetOperators[K]):
    """Keys, in order. A read sees every write that came before it."""

    def __init__(self, name: str, native: _native.Set) -> None:
        self.name = name
        self._native = native

    def __repr__(self) -> str:
        return f"<milonga.Set {self.name!r}>"

    def __aiter__(self) -> AsyncIterator[K]:
        return self.members()

    async def contains(self, key: K, *, tx: Transaction | None = None) -> bool:
        """Whether the key is a member."""
        return await wait(self._native.contains(key, tx))

    async def size(self, *, tx: Transaction | None = None) -> int:
        """How many members there are. In a transaction, that conflicts with any write."""
        return await wait(self._native.size(tx))

    @overload
    async def add(self, key: K, *, tx: None = None) -> bool: ...
    @overload
    async def add(self, key: K, *, tx: Transaction) -> None: ...
    async def add(self, key: K, *, tx: Transaction | None = None) -> bool | None:
        """Adds the key. Outside a transaction, it says whether the key is new."""
        return await wait(self._native.add(key, tx))

    @overload
    async def discard(self, key: K, *, tx: None = None) -> bool: ...
    @overload
    async def discard(self, key: K, *, tx: Transaction) -> None: ...
    async def discard(self, key: K, *, tx: Transaction | None = None) -> bool | None:
        """Removes the key. Outside a transaction, it says whether the key was there."""
        return await wait(self._native.discard(key, tx))

    async def members(
        self,
        *,
        start: object = None,
        stop: object = None,
        prefix: object = None,
        reverse: bool = False,
        limit: int | None = None,
        tx: Transaction | None = None,
    ) -> AsyncIterator[K]:
        """The members, in order, as they were when the loop began. See `Map.items`."""
        for key in await wait(self._native.members((start, stop, prefix, reverse), limit, tx)):
            yield key


class Counter:
    """A sum that starts at zero."""

    def __init__(self, name: str, native: _native.Counter) -> None:
        self.name = name
        self._native = native

    def __repr__(self) -> str:
        return f"<milonga.Counter {self.name!r}>"

    async def get(self, *, tx: Transaction | None = None) -> int:
        """The sum."""
        return await wait(self._native.get(tx))

    @overload
    async def add(self, amount: int = 1, *, tx: None = None) -> int: ...
    @overload
    async def add(self, amount: int = 1, *, tx: Transaction) -> None: ...
    async def add(self, amount: int = 1, *, tx: Transaction | None = None) -> int | None:
        """Adds a signed amount of 64 bits. Outside a transaction, it gives the sum just after.

        Transactions that only add to it do not conflict.
        """
        return await wait(self._native.add(amount, tx))
