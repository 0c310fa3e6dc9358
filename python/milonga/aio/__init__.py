"""The calls of `milonga`, for `asyncio`. The exceptions and the plain data are that package's.

    async with milonga.aio.connect() as client:
        await client.append("two coffees", "orders")
        async for entry in client.reader("orders"):
            print(entry.offset, entry.payload)

Any call can be cancelled, and the client stays usable. A write that is cancelled may still be done.
"""

from ._client import Client, connect
from ._leases import Delivery, Lock, Queue, Worker
from ._log import Consumer, ConsumerReader, Producer, Reader, Receipt
from ._objects import Counter, Feed, Map, Set

__all__ = [
    "Client",
    "Consumer",
    "ConsumerReader",
    "Counter",
    "Delivery",
    "Feed",
    "Lock",
    "Map",
    "Producer",
    "Queue",
    "Reader",
    "Receipt",
    "Set",
    "Worker",
    "connect",
]
