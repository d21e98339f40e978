"""The sockets to one Redis server. Nothing here waits past its deadline, a time.monotonic()."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import redis
from hiredis import pack_command
from redis import exceptions as errors

from schemas.errors import UserError

Words = tuple[Any, ...]
"""A command and its arguments."""

T = TypeVar("T")

# A server that is still sending replies does not hang, so it gets this long for each next one.
_SHORTEST_WAIT_SECONDS = 0.25
_TRANSIENT_REPLIES = ("MISCONF", "BUSY", "NOREPLICAS", "UNBLOCKED")


class Server:
    """A pool of links for any number of threads. redis-py's own costs more than a short script."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.host: str = options.get("host", "localhost")
        self.address = f"{self.host}:{options.get('port', 6379)}"
        self._options = dict(options)
        self._kind = self._options.pop("connection_class", redis.Connection)
        self._lock = threading.Lock()
        self._idle: list[Link] = []
        self._generation = 0

    def link(self, deadline: float) -> "Link":
        """It is the caller's alone, until the caller closes it."""
        with self._lock:
            link = self._idle.pop() if self._idle else None
            generation = self._generation
        if link and link.is_usable():
            return link
        # No socket timeout covers the name lookup, or all the steps of a handshake together.
        connected = next(outcomes([self._connect], deadline))
        if isinstance(connected, Exception):
            raise connected
        return Link(self, generation, connected)

    def ask(self, commands: Sequence[Words], deadline: float) -> list[Any]:
        with closing(self.link(deadline)) as link:
            link.send(commands, deadline)
            return link.read(deadline)

    def close(self) -> None:
        """A link that is in use finishes its work, and is then not used again."""
        with self._lock:
            idle, self._idle = self._idle, []
            self._generation += 1
        for link in idle:
            link.disconnect()

    def take_back(self, link: "Link") -> None:
        with self._lock:
            if link.generation == self._generation:
                self._idle.append(link)
                return
        link.disconnect()

    def _connect(self) -> Any:
        with url_errors():
            connection = self._kind(**self._options)
            connection.connect()
        return connection


class Link:
    def __init__(self, server: Server, generation: int, connection: Any) -> None:
        self.generation = generation
        self._server = server
        self._connection = connection
        self._socket = connection._sock
        self._unread = 0

    def is_usable(self) -> bool:
        """An idle socket has something to read only if the server has closed it."""
        with suppress(errors.RedisError):
            if not self._connection.can_read():
                return True
        self.disconnect()
        return False

    def send(self, commands: Sequence[Words], deadline: float) -> None:
        self._unread = len(commands)
        self._wait_until(deadline)
        # redis-py's own packing checks each argument in Python, which adds up.
        self._connection.send_packed_command([b"".join(map(pack_command, commands))])

    def read(self, deadline: float) -> list[Any]:
        """A reply for each command that was sent. A refusal is among them, and is not raised."""
        replies = []
        while self._unread:
            self._wait_until(deadline)
            try:
                replies.append(self._connection.read_response())
            except errors.ResponseError as refusal:
                replies.append(refusal)
            self._unread -= 1
        return replies

    def close(self) -> None:
        if self._unread:
            # Those replies would be taken for the next command's.
            self.disconnect()
        else:
            self._server.take_back(self)

    def disconnect(self) -> None:
        self._connection.disconnect()

    def _wait_until(self, deadline: float) -> None:
        seconds = max(deadline - time.monotonic(), _SHORTEST_WAIT_SECONDS)
        # Setting it is a system call, which a prompt server never needs.
        if abs(self._socket.gettimeout() - seconds) > _SHORTEST_WAIT_SECONDS / 2:
            self._socket.settimeout(seconds)


def outcomes(
    tasks: Sequence[Callable[[], T]], deadline: float, head_start: float = 0
) -> Iterator[T | Exception]:
    """What each task returns or raises, soonest first. Those that miss the deadline time out.

    Each gets a thread, once the one before it has ended or had its head start.
    """
    ended: SimpleQueue[T | Exception] = SimpleQueue()

    def run(task: Callable[[], T]) -> None:
        try:
            ended.put(task())
        except Exception as error:
            ended.put(error)

    unstarted, unended = list(reversed(tasks)), len(tasks)
    while unended and (left := deadline - time.monotonic()) > 0:
        if unstarted:
            threading.Thread(target=run, args=[unstarted.pop()], daemon=True).start()
        try:
            outcome = ended.get(timeout=min(head_start, left) if unstarted else left)
        except Empty:
            continue
        unended -= 1
        yield outcome
    for _ in range(unended):
        yield errors.TimeoutError("no answer in time")


def checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def is_forbidden(reply: object) -> bool:
    """Whether it is a refusal that waiting will not change."""
    if type(reply) is errors.ResponseError:
        # A service may have been sharded since it was asked, and will be asked again.
        return not (str(reply).startswith(_TRANSIENT_REPLIES) or is_cross_slot(reply))
    return isinstance(reply, errors.NoPermissionError)


def is_cross_slot(reply: object) -> bool:
    """Proxies do not all begin this refusal with CROSSSLOT."""
    return isinstance(reply, errors.ClusterCrossSlotError) or "same slot" in str(reply)


def pairs(flat: Sequence[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


@contextmanager
def url_errors() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OSError) as error:
        raise UserError(f"ADBANDIT_REDIS_URL has an option that is wrong: {error}") from None
