"""Measures the package beside valkey-py and beside Rust, in turns, on this machine.

    cargo build --release && cargo build --release -p milonga-python --example append_times
    pip install . 'valkey[libvalkey]' && python python/tests/bench.py

Both systems keep two copies, and sync both before an append returns. Valkey is set up as by
`milonga bench peers`, and valkey-server must be on the PATH. Its client gets the best of several
ways to do each job.
"""

import argparse
import asyncio
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import libvalkey  # noqa: F401  Without it, valkey-py would quietly parse in Python.
import valkey
import valkey.asyncio
from cluster import ROOT, free_ports, next_line, start, wait_until

import milonga
import milonga.aio

PAYLOAD = b"x" * 100
TASKS = 256
BATCHES = 100, 1000, 10_000
READ_ENTRIES = 200_000
VALKEY_SETTINGS = (
    "--bind 127.0.0.1 --appendonly yes --appendfsync always --save "
    "--auto-aof-rewrite-percentage 0 --repl-diskless-sync-delay 0"
)

Trial = Callable[[], float]


@contextmanager
def valkey_pair(directory: Path) -> Iterator[int]:
    """Starts a primary and its replica, and gives the primary's port."""
    primary = free_ports(2)
    with ExitStack() as servers:
        for port, role in (primary, ""), (primary + 1, f"--replicaof 127.0.0.1 {primary}"):
            (home := directory / str(port)).mkdir()
            command = f"valkey-server --port {port} {VALKEY_SETTINGS} {role}".split()
            server = subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL)
            servers.enter_context(server)
            servers.callback(server.kill)

        def is_replicating() -> bool:
            with suppress(valkey.ConnectionError), valkey.Valkey("127.0.0.1", primary) as peer:
                return "online" in str(peer.info("replication"))
            return False

        wait_until(is_replicating)
        yield primary


def durable_appends(peer: Any, count: int) -> Any:
    """A pipeline. A replica answers WAIT before it has synced, and WAITAOF then asks it again."""
    pipeline = peer.pipeline(transaction=False)
    for _ in range(count):
        # The trim keeps its memory small and warm. Its log still takes every entry.
        pipeline.execute_command("XADD", "log", "MAXLEN", "~", "10000", "*", "v", PAYLOAD)
    return pipeline.wait(1, 10_000).waitaof(1, 1, 10_000)


def synced(replies: list[Any]) -> int:
    assert replies[-1] == [1, 1], "the primary and its replica did not both sync"
    return len(replies) - 2


def rate(seconds: float, step: Callable[[], int]) -> float:
    count, began = 0, time.perf_counter()
    while time.perf_counter() < began + seconds:
        count += step()
    return count / (time.perf_counter() - began)


async def rate_of_tasks(seconds: float, append: Callable[[], Awaitable[object]]) -> float:
    async def task(until: float) -> int:
        count = 0
        while not count or time.perf_counter() < until:
            await append()
            count += 1
        return count

    await asyncio.gather(*(task(0) for _ in range(TASKS)))  # Connections are made here.
    began = time.perf_counter()
    counts = await asyncio.gather(*(task(began + seconds) for _ in range(TASKS)))
    return sum(counts) / (time.perf_counter() - began)


async def milonga_tasks(seconds: float, cluster: Path) -> float:
    async with milonga.aio.connect(cluster) as client:
        return await rate_of_tasks(seconds, lambda: client.append(PAYLOAD, "tasks"))


async def valkey_tasks(seconds: float, port: int) -> float:
    """Each task has a connection of the client's pool."""
    async with valkey.asyncio.Valkey(host="127.0.0.1", port=port) as peer:

        async def append() -> None:
            synced(await durable_appends(peer, 1).execute())

        return await rate_of_tasks(seconds, append)


async def valkey_tasks_gathered(seconds: float, port: int) -> float:
    """The tasks that wait share one pipeline, which valkey-py does not do by itself."""
    waiting: asyncio.Queue[asyncio.Future[None]] = asyncio.Queue()

    async def append() -> None:
        waiting.put_nowait(done := asyncio.get_running_loop().create_future())
        await done

    async def send(peer: Any) -> None:
        while True:
            batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
            synced(await durable_appends(peer, len(batch)).execute())
            for done in batch:
                done.set_result(None)

    async with valkey.asyncio.Valkey(host="127.0.0.1", port=port) as peer:
        sender = asyncio.create_task(send(peer))
        try:
            return await rate_of_tasks(seconds, append)
        finally:
            sender.cancel()


def read_milonga(client: milonga.Client) -> int:
    size = 0
    for entry in client.reader("read"):
        size += len(entry.payload)
    assert size == READ_ENTRIES * len(PAYLOAD)
    return READ_ENTRIES


def read_valkey(peer: Any, count: int) -> int:
    size, after = 0, b"-"
    while page := peer.xrange("read", after, "+", count):
        for _, fields in page:
            size += len(fields[b"v"])
        after = b"(" + page[-1][0]
    assert size == READ_ENTRIES * len(PAYLOAD)
    return READ_ENTRIES


def python_latency(client: milonga.Client, count: int) -> float:
    times = []
    for _ in range(count):
        began = time.perf_counter()
        client.append(PAYLOAD, "one")
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def rust_latency(rust: "subprocess.Popen[str]", count: int) -> float:
    print(count, file=rust.stdin, flush=True)
    return statistics.median(map(float, next_line(rust).split())) * 1e6


def compare(title: str, rounds: int, ours: dict[str, Trial], theirs: dict[str, Trial]) -> None:
    """Prints each trial's median, and the ratio of each side's highest."""
    trials = {**ours, **theirs}
    results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    medians = {name: statistics.median(it[name] for it in results) for name in trials}
    ratio = max(medians[name] for name in ours) / max(medians[name] for name in theirs)
    print(
        f"{title}: {ratio:.2f} x",
        *(f"{it:14,.0f}  {name}" for name, it in medians.items()),
        sep="\n",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--milonga", type=Path, default=ROOT / "target/release/milonga")
    parser.add_argument("--rust", type=Path, default=ROOT / "target/release/examples/append_times")
    parser.add_argument("--dir", default="/var/tmp", help="a folder on the disk to measure")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each trial")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    timed, rounds = partial(rate, args.seconds), args.rounds

    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(dir=args.dir)))
        (home := directory / "milonga").mkdir()
        shape = "--spares", "0", "--drive-size", "3GiB"
        cluster = stack.enter_context(start(home, *shape, binary=args.milonga))
        port = stack.enter_context(valkey_pair(directory))
        client = stack.enter_context(milonga.connect(cluster.file))
        peer = stack.enter_context(valkey.Valkey("127.0.0.1", port))
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        rust = stack.enter_context(subprocess.Popen([args.rust, cluster.addresses], **pipes))

        # The turns are short, since a drive's latency drifts.
        compare(
            "One blocking append, median in µs",
            rounds * 10,
            {"Python": partial(python_latency, client, 200)},
            {"Rust": partial(rust_latency, rust, 200)},
        )

        pipeline = peer.pipeline(transaction=False)
        for _ in range(READ_ENTRIES):
            pipeline.xadd("read", {"v": PAYLOAD})
        pipeline.execute()
        client.append_many([PAYLOAD] * READ_ENTRIES, "read")
        compare(
            "Reading a stream in order, entries/s",
            rounds,
            {"for entry in reader": partial(timed, partial(read_milonga, client))},
            {f"XRANGE of {n}": partial(timed, partial(read_valkey, peer, n)) for n in BATCHES},
        )

        tasks = partial(milonga_tasks, args.seconds, cluster.file)
        compare(
            f"Appends from {TASKS} tasks, entries/s",
            rounds,
            {"append": lambda: asyncio.run(tasks())},
            {
                "XADD on a connection each": lambda: asyncio.run(valkey_tasks(args.seconds, port)),
                "XADD gathered into one pipeline": lambda: asyncio.run(
                    valkey_tasks_gathered(args.seconds, port)
                ),
            },
        )

        def append_many(count: int) -> float:
            measured = timed(lambda: len(client.append_many([PAYLOAD] * count, "many")))
            client.trim("many", below=client.tail())
            return measured

        def pipelined(count: int) -> float:
            return timed(lambda: synced(durable_appends(peer, count).execute()))

        compare(
            "Appends, many at a call, entries/s",
            rounds,
            {f"append_many of {n}": partial(append_many, n) for n in BATCHES},
            {f"pipeline of {n}": partial(pipelined, n) for n in BATCHES},
        )


if __name__ == "__main__":
    main()
