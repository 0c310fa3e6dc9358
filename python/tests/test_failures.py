"""Failovers and outages, each on a cluster of its own."""

import asyncio
import json
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import pytest
from cluster import PATIENCE, Cluster, wait_until

import milonga
import milonga.aio

T = TypeVar("T")


def test_every_call_goes_on_through_the_loss_of_a_sequencer_and_a_node(
    own_cluster: Cluster,
) -> None:
    stop = threading.Event()
    sent: list[object] = []
    appended: list[int] = []
    commits: list[None] = []
    client = milonga.connect(own_cluster.file, timeout=PATIENCE, retry_for=PATIENCE)
    stock = client.map("stock")

    def produce() -> None:
        with client.producer("ordered") as producer:
            while not stop.wait(0.001):
                sent.append(producer.send(str(len(sent))))
            producer.send("end")

    def follow() -> list[bytes]:
        reader = client.reader("ordered", follow=True)
        return list(iter(lambda: next(reader).payload, b"end"))

    def increment(tx: milonga.Transaction) -> None:
        lock.require(tx)
        stock.put("n", stock.get("n", 0, tx=tx) + 1, tx=tx)

    def transact() -> None:
        while not stop.is_set():
            client.transact(increment)
            commits.append(None)

    async def append_from_tasks() -> None:
        async def append() -> None:
            while not stop.is_set():
                appended.append(await other.append(b"x", "tasks"))

        async with milonga.aio.connect(own_cluster.file, timeout=PATIENCE) as other:
            await asyncio.gather(*(append() for _ in range(8)))

    def wait_for_progress() -> None:
        goals = [(done, len(done) + 20) for done in (sent, appended, commits)]
        wait_until(lambda: all(len(done) >= goal for done, goal in goals))

    def kill_an_active(role: str) -> None:
        members = json.loads(own_cluster.command("status", "--json"))["members"]
        active = (it for it in members if (it["role"], it["state"]) == (role, "active"))
        os.kill(next(active)["pid"], signal.SIGKILL)

    with ThreadPoolExecutor(4) as threads, client, client.lock("leader", ttl=PATIENCE) as lock:
        followed = threads.submit(follow)
        writers = [threads.submit(it) for it in (produce, transact)]
        writers.append(threads.submit(asyncio.run, append_from_tasks()))
        try:
            for role in "sequencer", "node":
                wait_for_progress()
                kill_an_active(role)
            wait_for_progress()
        finally:
            stop.set()
            for writer in writers:
                writer.result(PATIENCE)
        assert [int(payload) for payload in followed.result(PATIENCE)] == list(range(len(sent)))
        assert [entry.offset for entry in client.reader("tasks")] == sorted(appended)
        assert stock["n"] == len(commits)


def at_last(call: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(milonga.UnavailableError):
            return call()
        time.sleep(0.05)
    return call()


def test_an_exception_says_whether_a_write_may_have_been_done(own_cluster: Cluster) -> None:
    hasty = at_last(lambda: milonga.connect(own_cluster.file, timeout=2))
    patient = milonga.connect(own_cluster.file, timeout=PATIENCE)
    total = at_last(lambda: hasty.counter("total"))

    def unknown_id(write: Callable[[], object]) -> str:
        """On a slow machine, the cluster may stop giving out offsets before the write has one."""
        while True:
            at_last(lambda: patient.append("it takes writes"))
            with own_cluster.paused("node"), suppress(milonga.NotDoneError):
                with pytest.raises(milonga.OutcomeUnknownError) as raised:
                    write()
                assert raised.value.id is not None
                assert not isinstance(raised.value, milonga.NotDoneError)
                return raised.value.id

    with hasty, patient:
        offset = patient.settle(unknown_id(lambda: hasty.append("maybe", "unknown")))
        found = [entry.offset for entry in patient.reader("unknown")]
        assert found == ([] if offset is None else [offset])

        offset = patient.settle(unknown_id(total.add))
        assert patient.counter("total").get() == (offset is not None)

        with own_cluster.paused("sequencer"), pytest.raises(milonga.UnavailableError):
            hasty.append("never", "refused")
        assert list(patient.reader("refused")) == []
