"""The client of Milonga: a durable shared log, and transactional objects on it.

    with milonga.connect() as client:
        client.append("two coffees", "orders")
        for entry in client.reader("orders"):
            print(entry.offset, entry.payload)

Its calls block, without the GIL. `milonga.aio` has the same ones for `asyncio`.

A call that raises `NotDoneError` had no effect. After `OutcomeUnknownError`, it may have had.
"""

from ._blocking._client import Client, connect
from ._blocking._leases import Delivery, Lock, Queue, Worker
from ._blocking._log import Consumer, ConsumerReader, Producer, Reader, Receipt
from ._blocking._objects import Counter, Feed, Map, Set
from ._errors import (
    BatchError,
    ClaimLostError,
    ClosedError,
    ConditionFailedError,
    ConflictError,
    DecodeError,
    DeniedError,
    EncodeError,
    Error,
    ForgottenError,
    ForkError,
    FullError,
    InvalidError,
    LockLostError,
    MovedError,
    NotDoneError,
    NotFoundError,
    OutcomeUnknownError,
    TimedOutError,
    TrimmedError,
    UnavailableError,
)
from ._native import VERSION as _VERSION
from ._native import Entry, Transaction
from ._types import ABSENT, Absent, Change, Commit, DeadLetter, QueueStatus

__version__ = _VERSION

__all__ = [
    "ABSENT",
    "Absent",
    "BatchError",
    "Change",
    "ClaimLostError",
    "Client",
    "ClosedError",
    "Commit",
    "ConditionFailedError",
    "ConflictError",
    "Consumer",
    "ConsumerReader",
    "Counter",
    "DeadLetter",
    "DecodeError",
    "Delivery",
    "DeniedError",
    "EncodeError",
    "Entry",
    "Error",
    "Feed",
    "ForgottenError",
    "ForkError",
    "FullError",
    "InvalidError",
    "Lock",
    "LockLostError",
    "Map",
    "MovedError",
    "NotDoneError",
    "NotFoundError",
    "OutcomeUnknownError",
    "Producer",
    "Queue",
    "QueueStatus",
    "Reader",
    "Receipt",
    "Set",
    "TimedOutError",
    "Transaction",
    "TrimmedError",
    "UnavailableError",
    "Worker",
    "connect",
]
