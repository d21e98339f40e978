"""One Kafka broker and one Redis server, each with a folder of its own."""

import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from adbandit.services.jars import java_command
from adbandit.services.process import (
    Child,
    find_program,
    free_port,
    is_listening,
    require_process_groups,
)
from schemas.errors import UserError

_CLUSTER_ID = "YWRiYW5kaXQtbG9jYWwtMQ"


class LocalServer:
    name: str

    def __init__(self, folder: Path, port: int) -> None:
        require_process_groups()
        self.folder, self.port = folder.resolve(), port
        self.child: Child | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def launch(self) -> None:
        if is_listening(self.port):
            raise UserError(f"port {self.port} is in use: give {self.name} another")
        self.child = Child(self._command(), self.folder / "server.log")

    def wait_until_ready(self) -> None:
        assert self.child
        self.child.wait_until(self._is_ready, self.name)

    def require_running(self) -> None:
        assert self.child
        self.child.require_running(self.name)

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def stop(self, patience: float = 30) -> None:
        if self.child:
            self.child.stop(patience)

    def _command(self) -> list[str]:
        raise NotImplementedError

    def _is_ready(self) -> bool:
        raise NotImplementedError


class LocalRedis(LocalServer):
    name = "Redis"

    def __init__(
        self, folder: Path, port: int, options: Sequence[str] = (), program: str = ""
    ) -> None:
        super().__init__(folder, port)
        self.url = f"redis://127.0.0.1:{port}"
        self.options = list(options)
        self._program = program or find_program("redis-server")

    def _command(self) -> list[str]:
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder)]
        return [self._program, *place, "--save", "", "--appendonly", "yes", *self.options]

    def _is_ready(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1) as link:
            link.sendall(b"PING\r\n")
            return not link.recv(64).startswith(b"-LOADING")
        return False


class LocalKafka(LocalServer):
    name = "Kafka"

    def __init__(
        self,
        folder: Path,
        port: int,
        overrides: Mapping[str, object] = {},
        controller_port: int = 0,
    ) -> None:
        super().__init__(folder, port)
        self.address = f"127.0.0.1:{port}"
        controller = f"127.0.0.1:{controller_port or free_port()}"
        # The optimising compiler costs a short-lived broker more than it gives back.
        self.java_options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        self.format_options = ["--standalone"]
        self.properties: dict[str, object] = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.bootstrap.servers": controller,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "log.dirs": self.folder / "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "broker.heartbeat.interval.ms": 500,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            **overrides,
        }

    def _command(self) -> list[str]:
        config = self.folder / "server.properties"
        lines = "".join(f"{key}={value}\n" for key, value in self.properties.items())
        # Java reads this file as Latin-1, with \u escapes for the rest.
        config.write_text("".join(c if c.isascii() else f"\\u{ord(c):04x}" for c in lines))
        if not (self.folder / "data" / "meta.properties").exists():
            tool = java_command("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format")
            arguments = [*self.format_options, "-t", _CLUSTER_ID, "-c", str(config)]
            done = subprocess.run([*tool, *arguments], capture_output=True, text=True)
            if done.returncode:
                raise UserError(f"Kafka could not format its folder: {done.stderr[:400]}")
        self._log_start = self._log_size()
        return java_command(
            "-Xmx1g", "-Dlog4j2.level=INFO", *self.java_options, "kafka.Kafka", str(config)
        )

    def _log_size(self) -> int:
        log = self.folder / "server.log"
        return log.stat().st_size if log.exists() else 0

    def _is_ready(self) -> bool:
        # The port opens well before the broker answers on it.
        with (self.folder / "server.log").open("rb") as log:
            log.seek(self._log_start)
            return b"Kafka Server started" in log.read()


@contextmanager
def running(servers: Sequence[LocalServer], keep_data: bool) -> Iterator[None]:
    with ExitStack() as stack:
        for server in servers:
            stack.callback(server.stop, 30 if keep_data else 0)
            server.launch()
        for server in servers:
            server.wait_until_ready()
        yield
