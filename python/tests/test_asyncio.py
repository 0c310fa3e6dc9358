import asyncio
import functools
import gc
import inspect
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

import pytest
from cluster import PATIENCE, Cluster

import milonga
import milonga.aio
from milonga import Transaction
from milonga.aio import Client


def in_a_loop(test: Callable[[Client, str], Awaitable[None]]) -> Callable[[Cluster, str], None]:
    def run(cluster: Cluster, name: str) -> None:
        async def main() -> None:
            connect = functools.partial(milonga.aio.connect, timeout=PATIENCE, retry_for=PATIENCE)
            async with connect(cluster.file) as client:
                await test(client, name)

        asyncio.run(main())

    return run


def test_it_has_every_call_with_the_same_parameters() -> None:
    def calls(kind: type) -> dict[str, list[str]]:
        functions = inspect.getmembers(kind, inspect.isfunction)
        return {n: list(inspect.signature(it).parameters) for n, it in functions if n[0] != "_"}

    for kind in set(milonga.aio.__all__) - {"connect"}:
        assert calls(getattr(milonga.aio, kind)) == calls(getattr(milonga, kind)) != {}


@in_a_loop
async def test_tasks_append_while_another_follows(client: Client, name: str) -> None:
    async def follow() -> list[int]:
        offsets = []
        async for entry in client.reader(name, follow=True):
            offsets.append(entry.offset)
            if len(offsets) == 2560:
                break
        return offsets

    async def append() -> list[int]:
        return [await client.append(b"x", name) for _ in range(10)]

    followed, *appended = await asyncio.gather(follow(), *(append() for _ in range(256)))
    assert followed == sorted(offset for offsets in appended for offset in offsets)


@in_a_loop
async def test_a_producer_keeps_the_order_of_tasks_calls(client: Client, name: str) -> None:
    async with client.producer(name) as producer:
        receipts = await asyncio.gather(*(producer.send(str(n)) for n in range(300)))
    entries = [entry async for entry in client.reader(name)]
    assert [int(entry.payload) for entry in entries] == list(range(300))
    assert await receipts[-1].result() == entries[-1].offset


async def cancelled_after(turns: int, call: Awaitable[object]) -> list[object]:
    """Its result, if it has one within so many turns of the loop."""
    task = asyncio.ensure_future(call)
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    with suppress(asyncio.CancelledError):
        return [await task]
    return []


@in_a_loop
async def test_cancelled_reads_skip_nothing(client: Client, name: str) -> None:
    stock = await client.map(name)
    consumer = await client.consumer(name, "c")
    readers = client.reader(name, follow=True), consumer.reader(follow=True)
    feed = await stock.feed()
    for n in range(30):
        offset = await client.append(str(n), name)
        await stock.put("k", n)
        for reader in readers:
            [entry] = await cancelled_after(n * n, anext(reader)) or [await anext(reader)]
            assert isinstance(entry, milonga.Entry) and entry.offset == offset
        [commit] = await cancelled_after(n * n, anext(feed)) or [await anext(feed)]
        assert isinstance(commit, milonga.Commit) and commit.changes[0].value == n


@in_a_loop
async def test_cancelled_writes_leave_the_client_usable(client: Client, name: str) -> None:
    stock = await client.map(name)

    async def increment(tx: Transaction) -> None:
        n = await stock.get("a", 0, tx=tx) + 1
        await asyncio.gather(stock.put("a", n, tx=tx), stock.put("b", n, tx=tx))

    for turns in range(30):
        await cancelled_after(turns, client.append(str(turns), name))
        await cancelled_after(turns * turns, client.transact(increment))
    await asyncio.gather(*(client.transact(increment) for _ in range(20)))
    [(_, a), (_, b)] = [item async for item in stock.items()]
    assert 20 <= a == b <= 50
    await client.append("last", name)
    payloads = [entry.payload async for entry in client.reader(name)]
    assert b"last" in payloads and len(set(payloads)) == len(payloads)


@in_a_loop
async def test_cancelling_gives_up_a_lock_and_a_message(client: Client, name: str) -> None:
    jobs, working = await client.queue(name), asyncio.Event()
    await jobs.push("job")
    worker = jobs.worker(ttl=3600)

    async def work() -> None:
        async with client.lock(name, ttl=3600), await anext(worker):
            working.set()
            await asyncio.Future()

    task = asyncio.create_task(work())
    await working.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    async with client.lock(name), await anext(worker) as delivery:
        assert delivery.attempt == 1


@in_a_loop
async def test_closing_ends_the_calls_that_wait(client: Client, name: str) -> None:
    feed, jobs = await (await client.map(name)).feed(), await client.queue(name + "q")
    calls = anext(client.reader(name, follow=True)), anext(feed), jobs.worker().claim()
    waiting = asyncio.gather(*calls, return_exceptions=True)
    await client.tail()
    await client.close()
    assert [type(error) for error in await waiting] == [milonga.ClosedError] * 3
    with pytest.raises(milonga.ClosedError):
        await client.append("late")


def test_a_client_outlives_its_loops_which_leak_nothing(cluster: Cluster, name: str) -> None:
    client = asyncio.run(milonga.aio.connect(cluster.file, timeout=PATIENCE))

    def descriptors_after(loops: int) -> int:
        for _ in range(loops):
            asyncio.run(client.append("x", name))
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors_after(1) + 50 > descriptors_after(100)
    asyncio.run(client.close())
