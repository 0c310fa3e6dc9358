"""A real cluster from `milonga dev`, and other processes to use it from."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
PATIENCE = 120


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def free_ports(count: int) -> int:
    """The first of some that are consecutive, and below those of outgoing connections."""
    while True:
        first = random.randrange(10_000, 32_000)
        with suppress(OSError), ExitStack() as sockets:
            for port in range(first, first + count):
                sockets.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


@dataclass
class Server:
    role: str
    address: str
    pid: int


@dataclass
class Cluster:
    binary: Path
    file: Path
    servers: list[Server]

    @property
    def addresses(self) -> str:
        return ",".join(server.address for server in self.servers)

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, "MILONGA_CLUSTER": str(self.file)}

    def command(self, *arguments: str) -> str:
        command = [str(self.binary), *arguments]
        return subprocess.check_output(command, env=self.environment, text=True, timeout=PATIENCE)

    @contextmanager
    def paused(self, *roles: str) -> Iterator[None]:
        pids = [server.pid for server in self.servers if server.role in roles]
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            for pid in pids:
                wait_until_stopped(pid)
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    @contextmanager
    def python(self, script: str, *arguments: str) -> Iterator["subprocess.Popen[str]"]:
        """Runs a script beside the test, with its standard error among its output."""
        with subprocess.Popen(
            [sys.executable, "-u", "-c", textwrap.dedent(script), *arguments],
            env=self.environment,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run_python(self, script: str, *arguments: str) -> str:
        with self.python(script, *arguments) as process:
            output, _ = process.communicate(timeout=PATIENCE)
            assert process.returncode == 0, output
            return output


def wait_until_stopped(pid: int) -> None:
    threads = Path(f"/proc/{pid}/task")
    wait_until(lambda: all(") T " in stat.read_text() for stat in threads.glob("*/stat")))


def next_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout is not None
    return process.stdout.readline().strip()


@contextmanager
def start(directory: Path, *flags: str, binary: Path = BUILD / "milonga") -> Iterator[Cluster]:
    """Two sequencers, a chain of two nodes and a spare, unless the flags say otherwise."""
    # It ends with this process, however that ends.
    command = ["setpriv", "--pdeathsig", "TERM", str(binary), "dev", "--dir", str(directory)]
    command += ["--port", str(free_ports(6)), *flags]
    if "--drive-size" not in flags:
        command += ["--drive-size", "256MiB"]
    log = directory / "dev.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as dev,
    ):
        try:
            assert next_line(dev).startswith("ready"), log.read_text()
            listed = re.findall(r"^  (\w+) +(\S+)  pid (\d+)$", log.read_text(), re.MULTILINE)
            servers = [Server(role, address, int(pid)) for role, address, pid in listed]
            yield Cluster(binary, directory / "cluster.toml", servers)
        finally:
            dev.terminate()
