"""The plain data that both interfaces take and give."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Final, Generic, Literal, TypeAlias, TypeVar

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")

Payload: TypeAlias = bytes | bytearray | memoryview | str
Streams: TypeAlias = str | Iterable[str] | None
Seconds: TypeAlias = float | timedelta


class Absent(enum.Enum):
    """The type of `ABSENT`."""

    ABSENT = "absent"


ABSENT: Final = Absent.ABSENT
"""Stands for a key that has no value, since `None` is a value like any other."""


@dataclass(frozen=True, slots=True)
class Change:
    """A change to a map. A delete has no value, and a clear has no key either."""

    kind: Literal["put", "delete", "clear"]
    key: Any = None
    value: Any = None


@dataclass(frozen=True, slots=True)
class Commit:
    """What one transaction, or one update outside any, did to a map."""

    changes: list[Change]
    offset: int
    """That of its entry, which other commits may share."""
    resume: str
    """A feed that starts here gives the next commit first."""


@dataclass(frozen=True, slots=True)
class QueueStatus:
    """How many messages a queue has."""

    depth: int
    """Those that are neither done nor dead."""
    ready: int
    claimed: int
    retrying: int
    dead: int


@dataclass(frozen=True)
class DeadLetter(Generic[T]):
    """A message whose every attempt has failed."""

    id: int
    group: str | None
    body: T
    pushed: datetime
    failures: int
    cause: str
    """Why the last attempt failed."""
