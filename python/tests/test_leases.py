import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import PATIENCE, Cluster, next_line, wait_until_stopped

import milonga
from milonga import Client, Transaction


def test_a_lock_is_released_however_its_block_ends(
    cluster: Cluster, client: Client, name: str
) -> None:
    def holders() -> list[str]:
        lines = cluster.command("lock", "list", "--table", name).splitlines()
        return [line.split("\t")[0] for line in lines]

    with client.lock("a", "b", table=name, ttl=PATIENCE) as first:
        assert first.is_held and holders() == ["a", "b"]
    assert not first.is_held
    with pytest.raises(LookupError), client.lock("a", table=name, ttl=PATIENCE) as second:
        raise LookupError
    assert holders() == [] and second.token > first.token
    with client.lock(name, shared=True), client.lock(name, shared=True, timeout=0) as sharer:
        client.transact(sharer.require)


def test_a_lock_is_renewed_while_its_holder_has_the_gil(
    cluster: Cluster, client: Client, name: str
) -> None:
    holder = """
        import ctypes, milonga, sys
        with milonga.connect() as client, client.lock(sys.argv[1], ttl=9):
            print("held")
            ctypes.PyDLL(None).getchar()
    """
    with cluster.python(holder, name) as process:
        assert next_line(process) == "held"
        # Only the sight of a renewal refuses it.
        with pytest.raises(milonga.TimedOutError, match="busy"), client.lock(name, timeout=0.01):
            pass
        assert process.communicate("\n", PATIENCE)[0] == ""


def test_a_paused_holder_hears_at_the_end_of_its_block(
    cluster: Cluster, client: Client, name: str
) -> None:
    holder = """
        import milonga, sys
        with milonga.connect() as client, client.lock(sys.argv[1], ttl=0.5):
            print("held")
            input()
    """
    with cluster.python(holder, name) as process:
        assert next_line(process) == "held"
        process.send_signal(signal.SIGSTOP)
        wait_until_stopped(process.pid)
        with client.lock(name, ttl=PATIENCE):
            process.send_signal(signal.SIGCONT)
            assert "LockLostError: the lock has been lost" in process.communicate("\n", PATIENCE)[0]


def test_a_lost_lock_lets_no_transaction_commit(client: Client, name: str) -> None:
    total = client.counter(name)

    def guarded(tx: Transaction) -> None:
        total.add(tx=tx)
        with pytest.raises(milonga.LockLostError):
            lock.require(tx)

    with (
        pytest.raises(milonga.LockLostError) as raised,
        client.lock(name, ttl=0.5, longest_hold=0.01) as lock,
    ):
        lock.wait_lost()
        with client.lock(name, ttl=PATIENCE), pytest.raises(milonga.NotDoneError):
            client.transact(guarded)
    assert raised.value.__context__ is None and total.get() == 0


def test_workers_keep_each_group_in_order(client: Client, name: str) -> None:
    jobs: milonga.Queue[int] = client.queue(name)
    ids = [jobs.push(n, group=str(n % 2), key=str(n)) for n in range(20)]
    assert jobs.push(0, key="0") == ids[0]
    worker, done = jobs.worker(ttl=PATIENCE, until_empty=True), []

    def work(_: int) -> None:
        for delivery in worker:
            with delivery:
                done.append(delivery.body)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    assert sorted(done, key=lambda n: n % 2) == [*range(0, 20, 2), *range(1, 20, 2)]
    assert jobs.status() == milonga.QueueStatus(depth=0, ready=0, claimed=0, retrying=0, dead=0)


def test_a_block_answers_by_how_it_ends(client: Client, name: str) -> None:
    jobs = client.queue(name)
    jobs.configure(attempts=2, backoff=0.001)
    id = jobs.push({"to": "ana"}, group="g")
    errors, attempts = [KeyboardInterrupt(), OSError("once"), OSError("twice")], []
    for delivery in jobs.worker(ttl=PATIENCE, until_empty=True):
        attempts.append(delivery.attempt)
        with pytest.raises(type(errors[0])), delivery:
            raise errors.pop(0)
    assert attempts == [1, 1, 2]
    [dead] = jobs.dead_letters()
    assert (dead.id, dead.group, dead.body) == (id, "g", {"to": "ana"})
    assert (dead.failures, dead.cause) == (2, "OSError('twice')")
    assert jobs.requeue(id) == id
    with pytest.raises(milonga.NotFoundError):
        jobs.discard(id)


def test_an_ack_goes_with_its_transaction(client: Client, name: str) -> None:
    jobs, total = client.queue(name), client.counter(name + "n")
    client.transact(lambda tx: jobs.push(5, tx=tx))
    delivery = next(jobs.worker(ttl=PATIENCE))

    def work(tx: Transaction, share: int) -> None:
        delivery.ack(tx=tx)
        total.add(delivery.body // share, tx=tx)

    with delivery:
        with pytest.raises(ZeroDivisionError):
            client.transact(work, 0)
        assert delivery.is_held
        client.transact(work, 1)
    assert (total.get(), jobs.status().depth) == (5, 0)
    with pytest.raises(milonga.ClosedError):
        delivery.ack()


def test_a_timeout_or_a_stop_costs_no_message_an_attempt(client: Client, name: str) -> None:
    jobs = client.queue(name)
    worker = jobs.worker(ttl=PATIENCE)
    assert worker.claim(timeout=0) is None
    jobs.push("job")
    delivery = worker.claim(timeout=0)
    assert delivery is not None and delivery.attempt == 1
    with ThreadPoolExecutor(2) as threads:
        waiting = [threads.submit(worker.claim, timeout=it) for it in (None, 3600)]
        worker.stop()
        assert [claim.result(PATIENCE) for claim in waiting] == [None, None]
