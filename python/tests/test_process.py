"""Signals, forks, the end of the program, and finding the cluster."""

import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from cluster import PATIENCE, Cluster, start

import milonga
from milonga import Client


def test_ctrl_c_ends_a_call_that_waits_for_ever(client: Client, name: str) -> None:
    reader, feed = client.reader(name, follow=True), client.map(name).feed()
    worker = client.queue(name + "q").worker()

    def wait_for_the_lock() -> None:
        with client.lock(name, ttl=3600):
            pass

    calls: list[Callable[[], object]] = [lambda: list(reader), feed.next, worker.claim]
    with client.lock(name, ttl=3600):
        for call in *calls, wait_for_the_lock:
            # The timer needs the GIL.
            timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                call()
            timer.join()
    client.append("still usable", name)
    assert next(reader).payload == b"still usable"


def test_ctrl_c_skips_nothing_that_comes_with_it(client: Client, name: str) -> None:
    stock = client.map(name)
    feed, reader = stock.feed(), iter(client.reader(name, follow=True))

    def interrupted(read: Callable[[], object], write: Callable[[], object]) -> None:
        def signal_and_write() -> None:
            os.kill(os.getpid(), signal.SIGINT)
            write()

        timer = threading.Timer(0.21, signal_and_write)
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            read()
        timer.join()

    interrupted(feed.next, lambda: stock.put("k", "first"))
    stock["k"] = "second"
    assert next(stock.feed(feed.position())).changes[0].value == "first"
    assert next(feed).changes[0].value == "first"

    interrupted(lambda: next(reader), lambda: client.append("first", name))
    client.append("second", name)
    assert next(reader).payload == b"first"


def test_a_child_must_connect_for_itself(cluster: Cluster, name: str) -> None:
    script = """
        import gc, multiprocessing, sys, warnings
        import milonga
        warnings.simplefilter("ignore", DeprecationWarning)
        name, fork = sys.argv[1], multiprocessing.get_context("fork")
        client = milonga.connect(timeout=120)
        total, together, sums = client.counter(name), fork.Barrier(2), fork.SimpleQueue()
        client.append_many(["read", "fetched"], name)
        reader = iter(client.reader(name))
        next(reader)

        def child():
            global client, total, reader
            for call in total.get, client.tail, client.close, client.producer, reader.__next__:
                try:
                    call()
                    sys.exit(f"{call} did not fail")
                except milonga.ForkError:
                    pass
            client = total = reader = call = None
            gc.collect()
            with milonga.connect(timeout=120) as own:
                counter = own.counter(name)
                together.wait()
                sums.put([counter.add() for _ in range(100)])

        with client.lock(name, ttl=120):
            children = [fork.Process(target=child) for _ in range(2)]
            for process in children:
                process.start()
            for process in children:
                process.join()
                assert process.exitcode == 0
        # Children that had one id would take each other's sums.
        assert sorted(sums.get() + sums.get()) == list(range(1, 201))
        assert total.get() == 200
    """
    assert cluster.run_python(script, name) == ""


def test_a_program_ends_cleanly_with_everything_open(
    cluster: Cluster, client: Client, name: str
) -> None:
    script = """
        import asyncio, contextlib, sys, threading
        import milonga, milonga.aio
        name, client = sys.argv[1], milonga.connect(timeout=120)
        total = client.counter(name)

        def add_for_ever():
            while True:
                total.add()

        async def follow():
            await anext((await milonga.aio.connect()).reader(name + "idle", follow=True))

        idle = client.reader(name + "idle", follow=True)
        for work in add_for_ever, lambda: next(idle), lambda: asyncio.run(follow()):
            threading.Thread(target=work, daemon=True).start()
        producer = client.producer(name)
        for n in range(20_000):
            producer.send(str(n))
        del producer

        async def leave_a_flush_pending():
            producer = (await milonga.aio.connect(timeout=120)).producer(name + "async")
            await producer.send("sent")
            flush = producer.flush()
            with contextlib.suppress(StopIteration):
                flush.send(None)
            return flush

        pending = asyncio.new_event_loop().run_until_complete(leave_a_flush_pending())
    """
    assert cluster.run_python(script, name) == ""
    assert [int(entry.payload) for entry in client.reader(name)] == list(range(20_000))
    assert [entry.payload for entry in client.reader(name + "async")] == [b"sent"]


def test_closing_a_client_flushes_its_producers(
    cluster: Cluster, client: Client, name: str
) -> None:
    with milonga.connect(cluster.addresses, timeout=PATIENCE) as other:
        producer = other.producer(name)
        for n in range(20_000):
            producer.send(str(n))
    assert len(list(client.reader(name))) == 20_000
    with pytest.raises(milonga.ClosedError):
        producer.send("late")


def test_a_wrong_cluster_is_explained(cluster: Cluster, tmp_path: Path) -> None:
    file = tmp_path / "cluster.toml"
    with pytest.raises(milonga.InvalidError, match="there is no cluster file"):
        milonga.connect(file)
    file.write_text("name = \n")
    with pytest.raises(milonga.InvalidError, match="cluster.toml, line 1"):
        milonga.connect(file)
    file.write_text(cluster.file.read_text().replace('name = "', 'name = "another-', 1))
    with pytest.raises(milonga.NotDoneError, match="cluster"):
        milonga.connect(file, timeout=1)
    # As Windows saves it.
    file.write_text(cluster.file.read_text(), encoding="utf-8-sig", newline="\r\n")
    with milonga.connect(file, read_only=True) as client, pytest.raises(milonga.DeniedError):
        client.append("x")


def test_tls_comes_from_an_argument_a_variable_or_the_file(monkeypatch: pytest.MonkeyPatch) -> None:
    with TemporaryDirectory() as directory, start(Path(directory), "--secure") as cluster:
        certs = Path(directory, "certs")
        monkeypatch.setenv("MILONGA_CLUSTER", str(cluster.file))
        with milonga.connect() as client:
            offset = client.append("secret")
        with pytest.raises(milonga.NotDoneError):
            milonga.connect(cluster.addresses, timeout=1)
        with pytest.raises(milonga.DeniedError, match="nowhere"):
            milonga.connect(tls=certs / "nowhere")

        monkeypatch.setenv("MILONGA_TLS", str(certs / "reader"))
        with milonga.connect() as client:
            assert client.read(offset) == b"secret"
            with pytest.raises(milonga.DeniedError):
                client.append("refused")
        with milonga.connect(cluster.addresses, tls=certs / "client") as client:
            assert client.append("allowed") > offset
