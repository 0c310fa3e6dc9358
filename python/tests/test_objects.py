from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pytest
from cluster import PATIENCE, Cluster

import milonga
from milonga import ABSENT, Change, Client, Transaction


def test_a_map_is_like_a_dict(client: Client, name: str) -> None:
    stock: milonga.Map[str, int | None] = client.map(name)
    stock["tea"] = None
    stock.update({"coffee": 2, "milk": 3})
    assert (stock["tea"], stock.get("tea", 1), stock.get("rum", 1)) == (None, None, 1)
    assert "tea" in stock and "rum" not in stock and len(stock) == 3
    assert list(stock) == ["coffee", "milk", "tea"] and list(stock.values()) == [2, 3, None]
    del stock["tea"]
    with pytest.raises(KeyError):
        stock["tea"]
    with pytest.raises(KeyError):
        del stock["tea"]
    stock.clear()
    assert not stock


def test_compare_and_swap_tells_none_from_absent(client: Client, name: str) -> None:
    owners = client.map(name)
    assert not owners.compare_and_swap("k", None, 1)
    assert owners.compare_and_swap("k", ABSENT, {"a": 1, "b": 2})
    assert owners.compare_and_swap("k", {"b": 2, "a": 1}, None)
    assert owners.compare_and_swap("k", None, ABSENT) and "k" not in owners


def test_scans(client: Client, name: str) -> None:
    files, keys = client.map(name), [("ana", -1), ("ana", 2), ("ana", 300), ("bo", 1)]
    files.update((key, None) for key in reversed(keys))

    def scan(**which: Any) -> list[Any]:
        found = [key for key, _ in files.items(**which)]
        assert client.transact(lambda tx: [key for key, _ in files.items(tx=tx, **which)]) == found
        return found

    assert scan() == keys
    assert scan(prefix=("ana",), reverse=True, limit=2) == [("ana", 300), ("ana", 2)]
    assert scan(start=("ana", 2), stop=("bo",)) == keys[1:3]
    with pytest.raises(ValueError, match="not both"):
        scan(start=("a",), prefix=("a",))


@pytest.mark.parametrize(
    "value",
    [None, True, -(2**127), 2**128 - 1, 2**64, -0.5, "é\0", b"\xff", [[], {}], {(1, "a"): [None]}],
)
def test_a_value_reads_back_the_same(client: Client, name: str, value: object) -> None:
    values = client.map(name)
    values["k"] = value
    assert repr(values["k"]) == repr(value)


def test_what_cannot_be_stored_is_refused_at_the_write(client: Client, name: str) -> None:
    @dataclass
    class Host:
        cores: int

    cycle: list[object] = []
    cycle.append(cycle)
    doubling: list[object] = ["x" * 1000]
    for _ in range(100):
        doubling = [doubling, doubling]
    refused: list[tuple[object, object, str]] = [
        ("k", {"host": Host(1)}, "the type Host"),
        ("k", {1}, "the type set"),
        ("k", 2**128, "128 bits"),
        ("k", "\ud800", "surrogates"),
        ("k", cycle, "nest 128 levels"),
        ("k", doubling, "over the limit"),
        ({"a": 1}, 1, "cannot hold a map"),
    ]
    values = client.map(name)
    for key, value, cause in refused:
        with pytest.raises(milonga.InvalidError, match=cause):
            values[key] = value
    with pytest.raises(milonga.EncodeError):
        values.update([("fits", 1), ({}, 2)])
    assert len(values) == 0


def test_sets_and_counters(client: Client, name: str) -> None:
    seen, total = client.set(name), client.counter(name + "n")
    assert [seen.add(key) for key in ("b", "a", "b")] == [True, True, False]
    assert list(seen) == ["a", "b"] and "a" in seen and len(seen) == 2
    assert list(seen.members(prefix="b")) == ["b"]
    assert seen.discard("a") and not seen.discard("a")
    assert (total.add(), total.add(-3), total.get()) == (1, -2, -2)


def test_opening_listing_and_deleting(client: Client, name: str) -> None:
    with pytest.raises(milonga.NotFoundError):
        client.map(name, create=False)
    stock = client.map(name)
    assert client.objects()[name] == "map"
    with pytest.raises(milonga.InvalidError, match="is a map"):
        client.counter(name)
    stock["k"] = "old"
    then = client.tail()
    client.map(name, version=2)["k"] = "new"
    assert client.map(name, at=then)["k"] == "old"
    with pytest.raises(milonga.NotDoneError, match="later version"):
        stock["k"] = "older"
    client.delete(name)
    with pytest.raises(milonga.NotFoundError):
        stock.get("k")


def test_a_feed_gives_whole_transactions_and_resumes(client: Client, name: str) -> None:
    stock = client.map(name)
    stock.keep_history(3600)
    stock["a0"] = 0
    feed = stock.feed(prefix="a")
    stock.update({"a1": 1, "a2": 2, "b": 3})
    del stock["a1"]
    stock.clear()
    first = next(feed)
    assert first.changes == [Change("put", "a1", 1), Change("put", "a2", 2)]
    assert feed.position() == first.resume
    resumed = stock.feed(first.resume)
    assert [next(resumed).changes for _ in "12"] == [[Change("delete", "a1")], [Change("clear")]]
    with pytest.raises(milonga.TimedOutError):
        resumed.next(timeout=0.01)
    assert next(stock.feed(0)).changes == [Change("put", "a0", 0)]


def test_a_transaction_sees_its_own_writes(client: Client, name: str) -> None:
    stock, seen, total = client.map(name), client.set(name + "s"), client.counter(name + "n")

    def work(tx: Transaction, key: str, *, amount: int) -> tuple[object, ...]:
        stock.update({key: 1, "gone": 2}, tx=tx)
        stock.delete("gone", tx=tx)
        seen.add(key, tx=tx)
        total.add(amount, tx=tx)
        assert len(stock) == 0
        return stock.size(tx=tx), seen.contains(key, tx=tx), total.get(tx=tx)

    assert client.transact(work, "k", amount=5) == (1, True, 5)
    assert (dict(stock.items()), list(seen), total.get()) == ({"k": 1}, ["k"], 5)


def test_a_conflict_is_retried_even_if_it_is_wrapped(client: Client, name: str) -> None:
    stock, attempts = client.map(name), []
    stock.update({"a": 0, "b": 0})

    def work(tx: Transaction) -> None:
        attempts.append(tx)
        a = stock.get("a", tx=tx)
        if len(attempts) == 1:
            client.transact(lambda inner: stock.update({"a": 1, "b": 1}, tx=inner))
        try:
            stock.put("both", [a, stock.get("b", tx=tx)], tx=tx)
        except milonga.ConflictError as error:
            raise RuntimeError("wrapped") from error

    client.transact(work)
    assert len(attempts) == 2 and stock["both"] == [1, 1]
    for ended in attempts:
        with pytest.raises(milonga.ClosedError):
            stock.put("late", 1, tx=ended)


def test_retries_end(cluster: Cluster, name: str) -> None:
    with milonga.connect(cluster.file, timeout=PATIENCE, retry_for=0.05) as client:
        total = client.counter(name)

        def always_loses(tx: Transaction) -> None:
            total.add(1000 * total.get(tx=tx), tx=tx)
            total.add(0)

        with pytest.raises(milonga.ConflictError, match=name):
            client.transact(always_loses)


def test_a_function_that_raises_writes_nothing(client: Client, name: str) -> None:
    stock, kept = client.map(name), []

    def work(tx: Transaction) -> None:
        kept.append(tx)
        stock.put("k", 1, tx=tx)
        raise LookupError("mine")

    async def not_blocking(tx: Transaction) -> None: ...

    with pytest.raises(LookupError, match="mine"):
        client.transact(work)
    with pytest.raises(milonga.ClosedError):
        stock.put("k", 1, tx=kept[0])
    with pytest.raises(TypeError, match="milonga.aio"):
        client.transact(not_blocking)  # type: ignore[unused-coroutine]
    with pytest.raises(LookupError), client.transaction() as tx:
        work(tx)
    assert len(stock) == 0


def test_a_single_attempt_and_a_snapshot(client: Client, name: str) -> None:
    stock, total = client.map(name), client.counter(name + "n")
    with pytest.raises(milonga.ConflictError), client.transaction() as tx:
        stock.put("k", stock.get("k", 0, tx=tx) + 1, tx=tx)
        stock["k"] = 10
    with client.transaction(snapshot=[stock, total]) as tx:
        stock["k"] = total.add(20)
        assert (stock.get("k", tx=tx), total.get(tx=tx)) == (10, 0)


def test_threads_share_a_client(client: Client, name: str) -> None:
    stock = client.map(name)

    def increment(tx: Transaction) -> None:
        stock.put("n", stock.get("n", 0, tx=tx) + 1, tx=tx)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: client.transact(increment), range(100)))
        offsets = list(threads.map(lambda n: client.append(str(n), name), range(500)))
    assert stock["n"] == 100
    assert sorted(offsets) == [entry.offset for entry in client.reader(name)]
