import json
import pickle
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone

import pytest
from cluster import Cluster, wait_until

import milonga
from milonga import Client


def payloads(entries: Iterable[milonga.Entry]) -> list[bytes]:
    return [entry.payload for entry in entries]


def test_an_entry_is_on_each_of_its_streams(client: Client, name: str) -> None:
    both = client.append("café", [name, name + "2"])
    alone = client.append(bytearray(b"\0\xff"))
    last = client.append(memoryview(b"a view")[2:], name)
    assert [entry.offset for entry in client.reader(name)] == [both, last]
    assert payloads(client.reader(name + "2")) == ["café".encode()]
    assert payloads(client.reader(start=alone))[:2] == [b"\0\xff", b"view"]
    assert client.read(alone) == b"\0\xff"
    assert client.tail() > last
    assert client.read(last + 10**9) is None


def test_many_give_their_offsets_in_order(client: Client, name: str) -> None:
    offsets = client.append_many((str(n) for n in range(10_000)), name)
    read = {entry.offset: int(entry.payload) for entry in client.reader(name)}
    assert [read[offset] for offset in offsets] == list(range(10_000))
    assert client.append_many([]) == []


def test_a_batch_says_which_entries_failed(client: Client, name: str) -> None:
    large = bytes(5 << 20)
    with pytest.raises(milonga.BatchError) as raised:
        client.append_many([b"fits", large], name)
    offset, failure = raised.value.results
    assert [entry.offset for entry in client.reader(name)] == [offset]
    assert isinstance(failure, milonga.InvalidError)
    with pytest.raises(milonga.NotDoneError, match="over the limit"):
        client.append_many([large], name)


def test_bad_arguments_are_refused_by_name(client: Client, name: str) -> None:
    with pytest.raises(TypeError, match="not int"):
        client.append(5)  # type: ignore[arg-type]
    with pytest.raises(TypeError, match="for one, call append"):
        client.append_many("one", name)
    with pytest.raises(ValueError, match="cannot be empty"):
        client.append("x", "")
    with pytest.raises(ValueError, match="-1 is not an offset"):
        client.reader(start=-1)
    with pytest.raises(ValueError, match="not both"):
        client.reader(start=0, since=timedelta(0))
    with pytest.raises(TypeError, match="not float"):
        client.offset_at(1.5)  # type: ignore[arg-type]
    with pytest.raises(ValueError, match="duration"):
        client.reader().next_many(timeout=float("nan"))
    with pytest.raises(ValueError, match="not the id"):
        client.settle("nonsense")
    assert list(client.reader(name)) == []


def test_a_producer_keeps_order_and_stops_at_a_failure(client: Client, name: str) -> None:
    with client.producer(name) as producer:
        receipts = [producer.send(str(n)) for n in range(5000)]
    entries = list(client.reader(name))
    assert [int(entry.payload) for entry in entries] == list(range(5000))
    assert [receipt.result() for receipt in receipts] == [entry.offset for entry in entries]
    with pytest.raises(milonga.ClosedError):
        producer.send("late")

    producer = client.producer(name)
    with pytest.raises(milonga.InvalidError):
        producer.send(bytes(5 << 20))
    with pytest.raises(milonga.NotDoneError, match="an earlier entry failed"):
        producer.send("after a gap")
    with pytest.raises(milonga.InvalidError):
        producer.close()


def test_a_condition_names_the_last_entry(client: Client, name: str) -> None:
    first = client.append_after("ana", name, last=None)
    with pytest.raises(milonga.ConditionFailedError) as raised:
        client.append_after("bo", name, last=None)
    assert pickle.loads(pickle.dumps(raised.value)).last == first
    client.append_after("refund", [name, name + "2"], last=first)
    assert payloads(client.reader(name)) == [b"ana", b"refund"]


def test_a_reader_goes_on_where_it_stopped(client: Client, name: str) -> None:
    for payload in "abc":
        client.append(payload, name)
    reader = client.reader(name)
    first = next(reader)
    assert pickle.loads(pickle.dumps(first)) == first
    assert repr(first) == f"Entry(offset={first.offset}, payload=b'a')"
    assert payloads(reader) == [b"b", b"c"]
    client.append("d", name)
    assert payloads(reader.next_many()) == [b"d"]

    follower = client.reader(name, start=client.tail(), follow=True)
    with pytest.raises(TimeoutError):
        follower.next_many(timeout=0.01)
    client.append("e", name)
    assert next(follower).payload == b"e"


def test_seeking_by_time(client: Client, name: str) -> None:
    client.append("old", name)
    offset = client.append("new", name)
    time = list(client.reader(name))[1].time
    assert time is not None and abs(datetime.now(timezone.utc) - time) < timedelta(hours=1)
    assert client.offset_at(time) == offset
    assert payloads(client.reader(name, since=time.astimezone().replace(tzinfo=None))) == [b"new"]
    for long_ago in timedelta(days=1), datetime(1900, 1, 1, tzinfo=timezone.utc):
        assert payloads(client.reader(name, since=long_ago)) == [b"old", b"new"]


def test_retention_overtakes_a_reader(client: Client, name: str) -> None:
    first, last = client.append("old", name), client.append("new", name)
    client.retain(name, size=1)
    wait_until(lambda: client.read(first) is None)
    with pytest.raises(milonga.TrimmedError) as raised:
        next(client.reader(name, start=first))
    assert first < raised.value.below <= last


def test_a_consumer_commits_only_what_was_given(client: Client, name: str) -> None:
    offsets = [client.append(payload, name) for payload in "abc"]
    consumer = client.consumer(name, "billing")
    reader, rival = consumer.reader(), consumer.reader()
    for _ in reader:
        break
    assert next(rival).payload == b"a"
    reader.commit()
    assert (consumer.position(), consumer.lag()) == (offsets[0], 2)
    with pytest.raises(milonga.MovedError):
        rival.commit()
    assert payloads(client.consumer(name, "billing").reader().next_many()) == [b"b", b"c"]
    consumer.reset()
    assert consumer.lag() == 3
    consumer.delete()
    with pytest.raises(milonga.NotFoundError):
        consumer.position()


def test_a_consumer_moves_with_its_transaction(client: Client, name: str) -> None:
    offsets = [client.append(payload, name) for payload in "abc"]
    consumer = client.consumer(name, "billing")
    with pytest.raises(ZeroDivisionError):
        client.transact(lambda tx: len(consumer.take(1, tx=tx)) / 0)
    assert payloads(client.transact(lambda tx: consumer.take(1, tx=tx))) == [b"a"]

    client.trim(name, below=offsets[2])
    with pytest.raises(milonga.TrimmedError) as raised:
        client.transact(lambda tx: consumer.take(5, tx=tx))
    consumer.skip_to(raised.value.below)
    consumer.wait_readable()
    assert payloads(client.transact(lambda tx: consumer.take(5, tx=tx))) == [b"c"]
    with pytest.raises(milonga.TimedOutError):
        consumer.wait_readable(timeout=0.01)


def test_the_commands_know_the_streams_names(cluster: Cluster, client: Client, name: str) -> None:
    client.append("one", name + "a")
    with client.producer(name + "p") as producer:
        producer.send("two")

    def names() -> set[str]:
        lines = cluster.command("log", "streams", "--json").splitlines()
        return {json.loads(line)["name"] for line in lines}

    wait_until(lambda: names() >= {name + "a", name + "p"})
    assert cluster.command("log", "cat", "--stream", name + "p") == "two\n"
