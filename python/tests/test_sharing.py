"""Keys and values are those of Rust's types, in examples/typed_peer.rs, and of the commands."""

import json
import subprocess

import pytest
from cluster import BUILD, PATIENCE, Cluster

import milonga
from milonga import Client

HOST = {
    "cores": 32,
    "offset": -(2**63),
    "load": 0.5,
    "is_up": True,
    "name": "café",
    "secret": b"\0\xff",
    "rack": "a",
    "spare": None,
    "place": [3, "x"],
    "ports": {22: "ssh"},
    "drives": ["Missing", {"File": "/d"}, {"Nvme": {"size": 2**64 - 1}}],
}
SOLD = {(1, None, (0, None)): 7, (1, "ana", (1, -2)): 2**100}
JOB = {"Nvme": {"size": 1}}


def rust(cluster: Cluster, prefix: str, action: str) -> None:
    peer = BUILD / "examples" / "typed_peer"
    subprocess.run([peer, cluster.addresses, prefix, action], check=True, timeout=PATIENCE)


def test_rust_gets_what_python_puts(cluster: Cluster, client: Client, name: str) -> None:
    # Rust finds these as Python has made them, and has recorded its type for the seats.
    client.map(name + "hosts")["db1"] = HOST
    client.set(name + "ids").add(2**32 - 1)
    client.counter(name + "total").add(-3)
    client.queue(name + "jobs").push(JOB, group="g")
    rust(cluster, name, "open")
    client.map(name + "seats").update(SOLD)
    rust(cluster, name, "check")


def test_python_gets_what_rust_puts(cluster: Cluster, client: Client, name: str) -> None:
    rust(cluster, name, "write")
    assert dict(client.map(name + "hosts").items()) == {"db1": HOST}
    seats = client.map(name + "seats")
    assert list(seats) == list(SOLD)
    assert [int.from_bytes(seats[seat], "big", signed=True) for seat in SOLD] == [7, 2**100]
    assert [seat for seat, _ in seats.items(prefix=(1, "ana"))] == [(1, "ana", (1, -2))]
    assert list(client.set(name + "ids")) == [2**32 - 1]
    assert client.counter(name + "total").get() == -3
    assert next(client.queue(name + "jobs").worker()).body == JOB


def test_a_key_that_rust_could_not_read_is_refused(
    cluster: Cluster, client: Client, name: str
) -> None:
    rust(cluster, name, "open")
    ids, seats = client.set(name + "ids"), client.map(name + "seats")
    for id in -1, 2**32, "1", 1.0:
        with pytest.raises(milonga.EncodeError, match="keys are of the type u32"):
            ids.add(id)
    for seat in (1, None), (1, 2, (0, None)), (1, None, (1, "x")):
        with pytest.raises(milonga.EncodeError, match="Seat"):
            seats[seat] = 1
    assert len(ids) == len(seats) == 0


def test_the_commands_share_them(cluster: Cluster, client: Client, name: str) -> None:
    stock = client.map(name)
    stock.update({"text": "plain", "dict": {"n": [1, None]}})
    cluster.command("map", "put", name, "coffee", "10")
    assert stock["coffee"] == "10"
    assert cluster.command("map", "get", name, "text") == "plain\n"
    assert json.loads(cluster.command("map", "get", name, "dict")) == {"n": [1, None]}
    client.objects()  # It hears of the type that the command has recorded.
    with pytest.raises(milonga.EncodeError, match="String"):
        stock[1] = "not a string"
