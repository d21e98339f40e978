"""Runs scripts and commands where their keys are, and sorts errors into "wait" and "fix"."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from redis import exceptions as errors

from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from worker.store.keys import campaign_key
from worker.store.scripts import Argument, script
from worker.store.server import Link, Server, Words, checked, is_forbidden
from worker.store.server import pairs as pairs
from worker.store.topology import Routes, Topology

_Command = tuple[str | bytes, Words, str | None]
"""The key that picks the server, the words, and the name of the script if they run one."""

# Enough to follow a redirection and then load the script there.
_TRIES_WITHOUT_PAUSE = 2
_PAUSE_SECONDS = 0.02
# Enough for a key on each primary that holds more than a sliver of the slots.
_KEYS_TO_TRY = 256
_ASKING = ("ASKING",)


class RedisFullError(UnavailableError):
    """Redis has reached its `maxmemory`."""


class ShardDownError(UnavailableError):
    """Part of a Cluster does not answer. The campaigns on its other shards can go on."""


class Call(NamedTuple):
    script: str
    keys: Sequence[str | bytes]
    arguments: Sequence[Argument] = ()


class Connection:
    """It connects when it is first used, and again after `close`. Threads may share it.

    No method waits for Redis for more than about five seconds. Nothing is sent again that may have
    been applied: the caller retries, and can look after its consumer group meanwhile.
    """

    def __init__(self, settings: Settings) -> None:
        self.namespace = settings.namespace
        self._where = f"Redis at {settings.redis_address}"
        self._topology = Topology(settings)

    @property
    def is_sharded(self) -> bool:
        """If so, one script call can reach the keys of only one campaign."""
        with self._classify_errors():
            return self._topology.routes(self._deadline()).is_sharded

    @property
    def shard_outage(self) -> ShardDownError | None:
        """From a call's failure until the shard is back. Calls to it fail at once meanwhile."""
        if addresses := sorted(server.address for server in self._topology.down):
            return ShardDownError(f"{self._where} has a shard down: {', '.join(addresses)}")
        return None

    def is_on_a_shard_down(self, campaign: str) -> bool:
        with self._classify_errors():
            routes = self._topology.routes(self._deadline())
        key = campaign_key(self.namespace, campaign, "campaign")
        return routes.server(key) in self._topology.down

    def close(self) -> None:
        self._topology.close()

    def call(self, name: str, keys: Sequence[str], *arguments: Argument) -> Any:
        return self.call_all([Call(name, keys, arguments)])[0]

    def call_all(self, calls: Sequence[Call]) -> list[Any]:
        with self.calling(calls) as replies:
            return replies

    def calling(self, calls: Sequence[Call]) -> AbstractContextManager[list[Any]]:
        """One round trip per server. The block runs while they work, and then the list is filled.

        The calls may run in any order. After an error, any of them may have been applied.
        """
        return self._running(
            [
                (keys[0], ("EVALSHA", script(name).sha, len(keys), *keys, *arguments), name)
                for name, keys, arguments in calls
            ]
        )

    def command(self, name: str, key: str, *arguments: Argument) -> Any:
        return self.command_all([(name, key, *arguments)])[0]

    def command_all(self, commands: Sequence[Words]) -> list[Any]:
        """Plain commands, each with its key second. Replies come as Redis sent them."""
        with self._running([(words[1], words, None) for words in commands]) as replies:
            return replies

    def server_info(self) -> list[dict[str, Any]]:
        """INFO of each primary. Any field may be missing, and all are where INFO is refused."""
        with self._classify_errors():
            replies = self._ask_primaries([("INFO",)])
            texts = checked([b"" if is_forbidden(reply) else reply for [reply] in replies])
            return list(map(_parse_info, texts))

    def load_scripts(self, names: Iterable[str]) -> None:
        """On each primary. A call does this by itself where it is needed."""
        with self._classify_errors():
            for replies in self._ask_primaries(list(map(_load, names))):
                checked(replies)

    def call_on_primaries(self, name: str) -> list[Any]:
        """With a key that it must not use: ElastiCache Serverless refuses a script with none."""
        keys = [campaign_key(self.namespace, str(n), "campaign") for n in range(_KEYS_TO_TRY)]
        with self._classify_errors():
            routes = self._topology.routes(self._deadline())
        one_each = {routes.server(key): key for key in keys}
        return self.call_all([Call(name, [key]) for key in one_each.values()])

    def _deadline(self) -> float:
        return time.monotonic() + self._topology.patience

    def _ask_primaries(self, commands: Sequence[Words]) -> list[list[Any]]:
        deadline = self._deadline()
        routes = self._topology.routes(deadline)
        if routes.by_slot:
            # No redirection tells of a primary that has joined or left.
            routes = self._topology.routes(deadline, instead_of=routes)
        return [server.ask(commands, deadline) for server in routes.primaries]

    @contextmanager
    def _running(self, commands: Sequence[_Command]) -> Iterator[list[Any]]:
        replies: list[Any] = [None] * len(commands)
        links: dict[Server, Link] = {}
        deadline = self._deadline()
        try:
            try:
                routes = self._topology.routes(deadline)
                if self._topology.down:
                    self._require_shards_up(routes, commands)
                try:
                    by_server = _link(routes, commands, links, deadline)
                except (errors.ConnectionError, errors.TimeoutError):
                    # Nothing has been sent, and the server may have handed its keys over and left.
                    routes = self._topology.routes(deadline, instead_of=routes)
                    by_server = _link(routes, commands, links, deadline)
                for server, indexes in by_server.items():
                    links[server].send([commands[i][1] for i in indexes], deadline)
                time_left = deadline - time.monotonic()
                yield replies
                deadline = time.monotonic() + time_left
                refused = {}
                for server, indexes in by_server.items():
                    for index, reply in zip(indexes, links[server].read(deadline), strict=True):
                        replies[index] = reply
                        if isinstance(reply, Exception):
                            refused[index] = server
            finally:
                for link in links.values():
                    link.close()
            if refused:
                self._try_again(routes, commands, replies, refused, deadline)
        except errors.RedisError as error:
            raise self._classify(error) from None

    def _require_shards_up(self, routes: Routes, commands: Sequence[_Command]) -> None:
        needed = {routes.server(key) for key, _, _ in commands}
        if needed & self._topology.down and (outage := self.shard_outage):
            raise outage

    def _try_again(
        self,
        routes: Routes,
        commands: Sequence[_Command],
        replies: list[Any],
        refused: dict[int, Server],
        deadline: float,
    ) -> None:
        """Sends the refused commands as their refusals ask, until `replies` holds no error."""
        asking: set[int] = set()
        tries = 0
        while refused:
            if (tries := tries + 1) > _TRIES_WITHOUT_PAUSE:
                time.sleep(_PAUSE_SECONDS)
            batches: dict[Server, list[tuple[int | None, Words]]] = defaultdict(list)
            loaded = set()
            for index, server in refused.items():
                (key, words, name), refusal = commands[index], replies[index]
                if isinstance(refusal, errors.NoScriptError) and name:
                    if (server, name) not in loaded:
                        loaded.add((server, name))
                        batches[server].append((None, _load(name)))
                elif isinstance(refusal, errors.AskError | errors.TryAgainError):
                    server = self._redirect(routes, refusal, server, key)
                    (asking.add if type(refusal) is errors.AskError else asking.discard)(index)
                else:
                    raise refusal
                if time.monotonic() > deadline:
                    raise refusal
                batches[server] += [(None, _ASKING)] * (index in asking) + [(index, words)]
            refused = {}
            for server, batch in batches.items():
                answers = server.ask([words for _, words in batch], deadline)
                for (answered, words), reply in zip(batch, answers, strict=True):
                    if answered is not None:
                        replies[answered] = reply
                        if isinstance(reply, Exception):
                            refused[answered] = server
                    elif words is not _ASKING:
                        # A user who may not run ASKING is sent back and forth, and so waits
                        # until the slot has moved.
                        checked([reply])

    def _redirect(self, routes: Routes, refusal: Any, sender: Server, key: str | bytes) -> Server:
        """Where to go after MOVED, ASK or TRYAGAIN."""
        if isinstance(refusal, errors.TryAgainError):
            return routes.server(key)
        if not routes.is_sharded:
            raise errors.ConnectionError("it has become a Cluster")
        if not routes.by_slot:
            self.close()
            raise UserError(f"{self._where} is a Cluster: allow this user CLUSTER SLOTS")
        server = self._topology.server(refusal.host or sender.host, refusal.port)
        if isinstance(refusal, errors.MovedError):
            routes.by_slot[refusal.slot_id] = server
        return server

    @contextmanager
    def _classify_errors(self) -> Iterator[None]:
        try:
            yield
        except errors.RedisError as error:
            raise self._classify(error) from None

    def _classify(self, error: errors.RedisError) -> Exception:
        # Redis repeats the arguments of a command that it does not know, which may be AUTH.
        where, words = self._where, str(error).partition(", with args beginning")[0]
        if isinstance(error, errors.AuthenticationError):
            return UserError(f"{where} refused the user name or password")
        if isinstance(error, errors.NoPermissionError):
            return UserError(f"{where} denies a permission: {words}")
        if isinstance(error, errors.OutOfMemoryError):
            return RedisFullError(f"{where} is full, so impressions wait")
        if is_forbidden(error):
            return UserError(f"{where} refused a command: {words}")
        if isinstance(error, errors.ConnectionError | errors.TimeoutError):
            self._topology.look_for_shards_down()
            if outage := self.shard_outage:
                return outage
        # A name may point at another server by now, which only a new connection finds.
        self.close()
        if isinstance(error, errors.ReadOnlyError):
            return UnavailableError(f"{where} is read-only, as a replica is")
        if isinstance(error, errors.AskError | errors.TryAgainError):
            return UnavailableError(f"{where} is still moving a slot to another node")
        return UnavailableError(f"{where} is unavailable: {words}")


def _link(
    routes: Routes, commands: Sequence[_Command], links: dict[Server, Link], deadline: float
) -> dict[Server, list[int]]:
    """Each server's commands, by their indexes. `links` gains a link to each of these servers."""
    by_server: dict[Server, list[int]] = defaultdict(list)
    for index, (key, _, _) in enumerate(commands):
        by_server[routes.server(key)].append(index)
    for server in by_server:
        if server not in links:
            links[server] = server.link(deadline)
    return by_server


def _load(name: str) -> Words:
    return "SCRIPT", "LOAD", script(name).source


def _parse_info(text: bytes) -> dict[str, Any]:
    fields = (line.partition(":") for line in text.decode(errors="replace").splitlines())
    return {name: int(v) if v.isdecimal() else v for name, colon, v in fields if colon}
