"""Logs in once for each line of input. clients.rs runs this, and says what it prints."""

import json
import logging
import sys
import threading
from typing import Any

from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import InvalidACLError, NoAuthError
from kazoo.security import CREATOR_ALL_ACL

PATIENCE = 60
logging.disable(logging.WARNING)


def describe(client: KazooClient) -> str:
    try:
        path = client.create("/own-", acl=CREATOR_ALL_ACL, sequence=True)
        creator = " ".join(f"{it.id.scheme}:{it.id.id}" for it in client.get_acls(path)[0])
    except InvalidACLError:
        creator = "nobody"
    try:
        client.get("/guarded")
    except NoAuthError:
        return f"{creator} cannot read"
    return f"{creator} reads"


def log_in(settings: dict[str, Any]) -> str:
    client = KazooClient(timeout=120, **settings)
    states: list[str] = []
    client.add_listener(states.append)
    # `start` would itself close a client that is refused before it returns.
    connected, stopped = threading.Event(), client._connection.connection_stopped
    client.add_listener(lambda _: connected.set())
    client.start_async()
    assert connected.wait(PATIENCE)
    # A request that is made just as the client gives up is never answered.
    first = client.exists_async("/")
    while not first.successful() and not stopped.is_set():
        stopped.wait(0.01)
    connections = states.count(KazooState.CONNECTED)
    outcome = f"refused after {connections} connection" if stopped.is_set() else describe(client)
    client.stop()
    client.close()
    return outcome


for line in sys.stdin:
    print(log_in(json.loads(line)), flush=True)
