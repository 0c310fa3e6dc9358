"""Uses two gateways through kazoo. tests/cluster/zookeeper/clients.rs runs this."""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor

from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import BadVersionError, NoAuthError, RolledBackError
from kazoo.security import CREATOR_ALL_ACL

PATIENCE = 60


def connect(hosts: str) -> KazooClient:
    client = KazooClient(hosts, timeout=30, randomize_hosts=False)
    client.start(PATIENCE)
    return client


def check_nodes(client: KazooClient, other: KazooClient) -> None:
    assert client.server_version()[:2] == (3, 8)
    assert client.create("/app/n-", None, sequence=True, makepath=True) == "/app/n-0000000000"
    assert client.get("/app/n-0000000000")[0] is None

    transaction = client.transaction()
    transaction.create("/app/never")
    transaction.check("/app", 7)
    assert [type(result) for result in transaction.commit()] == [RolledBackError, BadVersionError]
    assert client.exists("/app/never") is None

    client.add_auth("digest", "ana:secret")
    client.create("/app/private", b"x" * (512 << 10), acl=CREATOR_ALL_ACL)
    other.sync("/")
    assert isinstance(error_of(other, "/app/private"), NoAuthError)


def error_of(client: KazooClient, path: str) -> object:
    result = client.get_async(path)
    result.wait(PATIENCE)
    return result.exception


def check_recipes(clients: list[KazooClient]) -> None:
    def add_under_lock(client: KazooClient) -> None:
        for _ in range(20):
            with client.Lock("/lock"):
                client.set("/sum", b"%d" % (int(client.get("/sum")[0]) + 1))

    clients[0].create("/sum", b"0")
    with ThreadPoolExecutor() as threads:
        list(threads.map(add_under_lock, clients))
    clients[0].sync("/")
    assert clients[0].get("/sum")[0] == b"40"

    clients[0].LockingQueue("/queue").put_all([b"first", b"second"])
    consumer = clients[1].LockingQueue("/queue")
    for item in (b"first", b"second"):
        assert consumer.get(PATIENCE) == item
        assert consumer.consume()


def check_failover(client: KazooClient, other: KazooClient) -> None:
    states: queue.Queue[str] = queue.Queue()
    values: queue.Queue[bytes] = queue.Queue()
    client.add_listener(states.put)
    client.DataWatch("/sum", lambda data, _stat: values.put(data))
    session, lock = client.client_id, client.Lock("/lock")
    assert lock.acquire()

    print("kill", flush=True)
    assert states.get(timeout=PATIENCE) == KazooState.SUSPENDED
    other.set("/sum", b"meanwhile")
    assert states.get(timeout=PATIENCE) == KazooState.CONNECTED
    while values.get(timeout=PATIENCE) != b"meanwhile":
        pass
    assert client.client_id == session
    assert not other.Lock("/lock").acquire(blocking=False)
    client.stop()
    assert other.Lock("/lock").acquire(timeout=PATIENCE)


def main() -> None:
    client, other = connect(",".join(sys.argv[1:])), connect(sys.argv[2])
    check_nodes(client, other)
    check_recipes([client, other])
    check_failover(client, other)
    print("passed", flush=True)


if __name__ == "__main__":
    main()
