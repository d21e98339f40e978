"""Child processes that never outlive their parent."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from schemas.errors import UserError

# The parent holds standard input open. However the parent ends, even by SIGKILL, the read then
# returns, and the child's process group is killed.
_WATCHDOG = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-'

_PACKAGES = {
    "mvn": ("maven", "maven"),
    "redis-server": ("redis-server", "redis"),
}
_given_ports: set[int] = set()


def require_process_groups() -> None:
    if not hasattr(os, "killpg"):
        raise UserError("`demo` and `services` do not run on Windows: use WSL or Docker Compose")


def search_path() -> str:
    """`make` links the programs that it installs beside the Python of the virtual environment."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])


def find_program(name: str) -> str:
    if found := shutil.which(name, path=search_path()):
        return found
    apt, brew = _PACKAGES[name]
    raise UserError(f"{name} is missing: run `sudo apt install {apt}` or `brew install {brew}`")


def free_port() -> int:
    """Never the same one twice, since the system offers a port again until its server starts."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port: int = listener.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port


def is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


class Child:
    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        require_process_groups()
        self.log = log
        with log.open("ab") as output:
            # In a session of its own, Ctrl-C reaches only the parent, which stops things in order.
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )

    def require_running(self, name: str) -> None:
        if self.process.poll() is not None:
            raise UserError(f"{name} has stopped: {self.last_words()}")

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        return " ".join([line for line in lines if not line.startswith("\t")][-3:])

    def wait_until(self, ready: Callable[[], bool], name: str, seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            self.require_running(name)
            if time.monotonic() > deadline:
                raise UserError(f"{name} did not start within {seconds} s: {self.last_words()}")
            time.sleep(0.05)

    def stop(self, patience: float = 30) -> None:
        """With no patience it is killed at once."""
        assert self.process.stdin
        if self.process.stdin.closed:
            return
        try:
            if patience:
                self.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(patience)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.stdin.close()
            self.process.wait()
