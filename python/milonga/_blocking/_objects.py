# Do not edit: python/unasync.py writes this from ../aio/_objects.py.
"""Maps, sets and counters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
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

    def __iter__(self) -> Iterator[K]:
        return self.keys()

    @overload
    def get(self, key: K, *, tx: Transaction | None = None) -> V | None: ...
    @overload
    def get(self, key: K, default: T, *, tx: Transaction | None = None) -> V | T: ...
    def get(self, key: K, default: Any = None, *, tx: Transaction | None = None) -> Any:
        """The key's value, or else `default`."""
        found = wait(self._native.get(key, tx))
        return default if found is None else found[0]

    def contains(self, key: K, *, tx: Transaction | None = None) -> bool:
        """Whether the key has a value."""
        return wait(self._native.get(key, tx)) is not None

    def size(self, *, tx: Transaction | None = None) -> int:
        """How many keys there are. In a transaction, that conflicts with any write."""
        return wait(self._native.size(tx))

    def put(self, key: K, value: V, *, tx: Transaction | None = None) -> None:
        """Sets the key's value. Raises `EncodeError` for one that cannot be stored."""
        wait(self._native.put(key, value, tx))

    def update(
        self, entries: Mapping[K, V] | Iterable[tuple[K, V]], *, tx: Transaction | None = None
    ) -> None:
        """Sets many keys, all or none, with one append of up to about 4 MiB."""
        pairs = entries.items() if isinstance(entries, Mapping) else entries
        wait(self._native.update([(key, value) for key, value in pairs], tx))

    @overload
    def delete(self, key: K, *, tx: None = None) -> bool: ...
    @overload
    def delete(self, key: K, *, tx: Transaction) -> None: ...
    def delete(self, key: K, *, tx: Transaction | None = None) -> bool | None:
        """Removes the key. Outside a transaction, it says whether the key was there."""
        return wait(self._native.delete(key, tx))

    def clear(self, *, tx: Transaction | None = None) -> None:
        """Removes every key."""
        wait(self._native.clear(tx))

    def compare_and_swap(self, key: K, expected: V | Absent, value: V | Absent) -> bool:
        """Sets the key if its value is `expected`, and says if it was. Either can be `ABSENT`."""
        old, new = (None if it is ABSENT else (it,) for it in (expected, value))
        return wait(self._native.compare_and_swap(key, old, new))

    def items(
        self,
        *,
        start: object = None,
        stop: object = None,
        prefix: object = None,
        reverse: bool = False,
        limit: int | None = None,
        tx: Transaction | None = None,
    ) -> Iterator[tuple[K, V]]:
        """The keys and their values, in order, as they were when the loop began.

        Give a range, from `start` up to but not including `stop`, or a `prefix`: the start of a
        string or of bytes, or a tuple of the first fields.
        """
        for item in wait(self._native.items((start, stop, prefix, reverse), limit, tx)):
            yield item

    def keys(self, *, tx: Transaction | None = None) -> Iterator[K]:
        """Every key, in order. For some of them, use `items`."""
        for item in self.items(tx=tx):
            yield item[0]

    def values(self, *, tx: Transaction | None = None) -> Iterator[V]:
        """Every value, in the order of the keys."""
        for item in self.items(tx=tx):
            yield item[1]

    def feed(self, start: str | int | None = None, *, prefix: object = None) -> Feed:
        """The commits that change the map, or its keys that have a prefix.

        It starts now, at an offset, or at the `resume` of a commit that any feed gave.
        """
        position = None if start is None else str(start)
        return Feed(wait(self._native.feed(position, (None, None, prefix, False))))

    def keep_history(self, duration: Seconds) -> None:
        """Has the map keep its past for this long, for feeds that resume and views of the past."""
        wait(self._native.keep_history(duration))


class Feed:
    """An endless iterator of a map's commits. It skips none, whatever was interrupted.

    It raises `ForgottenError` if the map's history no longer has the next.
    """

    def __init__(self, native: _native.Feed) -> None:
        self._native = native

    def __iter__(self) -> Feed:
        return self

    def __next__(self) -> Commit:
        return self.next()

    def next(self, *, timeout: Seconds | None = None) -> Commit:
        """Waits for the next commit, or raises `TimedOutError`."""
        while (taken := self._native.take()) is None:
            wait(self._native.fetch().within(timeout))
        changes, offset, resume = taken
        return Commit([Change(*change) for change in changes], offset, resume)

    def position(self) -> str:
        """Where to resume: past what it has given, and past the changes to other keys since."""
        return wait(self._native.position())


class Set(SetOperators[K]):
    """Keys, in order. A read sees every write that came before it."""

    def __init__(self, name: str, native: _native.Set) -> None:
        self.name = name
        self._native = native

    def __repr__(self) -> str:
        return f"<milonga.Set {self.name!r}>"

    def __iter__(self) -> Iterator[K]:
        return self.members()

    def contains(self, key: K, *, tx: Transaction | None = None) -> bool:
        """Whether the key is a member."""
        return wait(self._native.contains(key, tx))

    def size(self, *, tx: Transaction | None = None) -> int:
        """How many members there are. In a transaction, that conflicts with any write."""
        return wait(self._native.size(tx))

    @overload
    def add(self, key: K, *, tx: None = None) -> bool: ...
    @overload
    def add(self, key: K, *, tx: Transaction) -> None: ...
    def add(self, key: K, *, tx: Transaction | None = None) -> bool | None:
        """Adds the key. Outside a transaction, it says whether the key is new."""
        return wait(self._native.add(key, tx))

    @overload
    def discard(self, key: K, *, tx: None = None) -> bool: ...
    @overload
    def discard(self, key: K, *, tx: Transaction) -> None: ...
    def discard(self, key: K, *, tx: Transaction | None = None) -> bool | None:
        """Removes the key. Outside a transaction, it says whether the key was there."""
        return wait(self._native.discard(key, tx))

    def members(
        self,
        *,
        start: object = None,
        stop: object = None,
        prefix: object = None,
        reverse: bool = False,
        limit: int | None = None,
        tx: Transaction | None = None,
    ) -> Iterator[K]:
        """The members, in order, as they were when the loop began. See `Map.items`."""
        for key in wait(self._native.members((start, stop, prefix, reverse), limit, tx)):
            yield key


class Counter:
    """A sum that starts at zero."""

    def __init__(self, name: str, native: _native.Counter) -> None:
        self.name = name
        self._native = native

    def __repr__(self) -> str:
        return f"<milonga.Counter {self.name!r}>"

    def get(self, *, tx: Transaction | None = None) -> int:
        """The sum."""
        return wait(self._native.get(tx))

    @overload
    def add(self, amount: int = 1, *, tx: None = None) -> int: ...
    @overload
    def add(self, amount: int = 1, *, tx: Transaction) -> None: ...
    def add(self, amount: int = 1, *, tx: Transaction | None = None) -> int | None:
        """Adds a signed amount of 64 bits. Outside a transaction, it gives the sum just after.

        Transactions that only add to it do not conflict.
        """
        return wait(self._native.add(amount, tx))
